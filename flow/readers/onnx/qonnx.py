"""QONNX's quantizers, which Brevitas and QKeras write. Each gives reals, at any bit width."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.readers import formulas, ops
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.quant.formats import MinMax, ZeroPoint, code_range

_WIDEST = 32

_Rounding = Callable[[Node, Operand], Operand]


def _mirrored(function: str, shift: float) -> _Rounding:
    """A rounding that treats both signs alike."""

    def rounding(n: Node, x: Operand) -> Operand:
        size = n.apply(function, n.apply("add", n.apply("abs", x), shift))
        return n.apply("mul", n.apply("sign", x), size)

    return rounding


_TO_EVEN = ("ROUND", "HALF_EVEN")
_ROUNDINGS: dict[str, _Rounding] = {
    **dict.fromkeys(_TO_EVEN, lambda n, x: formulas.round_even(n.b, x)),
    "FLOOR": lambda n, x: n.apply("floor", x),
    "CEIL": lambda n, x: n.apply("ceil", x),
    "UP": _mirrored("ceil", 0.0),
    "DOWN": _mirrored("floor", 0.0),
    "ROUND_TO_ZERO": _mirrored("floor", 0.0),
    "HALF_UP": _mirrored("floor", 0.5),
    "HALF_DOWN": _mirrored("ceil", -0.5),
}


def _mode(n: Node, default: str) -> str:
    mode = n.text("rounding_mode", default).upper()
    if mode not in _ROUNDINGS:
        raise Unsupported(f"its rounding_mode {mode} is not known")
    return mode


def _parameter(n: Node, index: int, what: str) -> NDArray[Any]:
    """With the rank of the first operand, as float32."""
    values, x = n.constant(index, what).astype(np.float32), n[0]
    if not values.size or not np.isfinite(values).all():
        raise Malformed(f"{what} is not a number")
    if (values == values.flat[0]).all():
        return values.ravel()[:1].reshape((1,) * x.ndim)
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise Malformed(f"{what} does not fit the shape {list(x.shape)}")
    return values.reshape((1,) * (x.ndim - values.ndim) + values.shape)


def _scale(n: Node, index: int) -> NDArray[Any]:
    scale = _parameter(n, index, "its scale")
    if (scale <= 0).any():
        raise Unsupported("it has a scale that is not positive")
    return scale


def _bits(n: Node, index: int) -> int:
    bits = _parameter(n, index, "its bit width")
    if bits.size > 1 or bits.item() not in range(1, _WIDEST + 1):
        raise Unsupported(f"its bit width must be one whole number from 1 to {_WIDEST}")
    return int(bits.item())


def _whole_numbers(rank: int, bits: int, signed: bool, narrow: bool = False) -> ZeroPoint:
    return replace(ops.zero_point(1, 0, rank, 0, bits, signed), symmetric=signed and narrow)


def _rounded(n: Node, x: Operand, mode: str, format: ZeroPoint, narrow: bool = False) -> Operand:
    """`x` as whole numbers in `format`. A narrow unsigned range lacks the greatest."""
    low, high = code_range(format)
    high -= narrow and not format.signed
    if not isinstance(x, Handle):
        return np.clip(np.asarray(_ROUNDINGS[mode](n, x)), low, high)
    x = n.apply("min", x, high) if high < code_range(format)[1] else x
    # Where the format's own rounding can do it, this stays a line, which needs no table.
    if mode in _TO_EVEN:
        return ops.quantize(n.b, x, replace(format, ties="even"))
    ready = n.apply("sub", x, 0.5) if mode == "FLOOR" else _ROUNDINGS[mode](n, x)
    return ops.quantize(n.b, ready, format)


def _steps(n: Node, scale: NDArray[Any], zero: NDArray[Any]) -> Operand:
    """The operand in steps. Weights are computed in float32, as the executor does."""
    if (reals := n.b.known(n[0])) is not None:
        return np.asarray(reals.astype(np.float32) / scale + zero)
    return n.apply("add", n.apply("div", n[0], scale), zero)


def _reals(
    n: Node, codes: Operand, scale: NDArray[Any], zero: NDArray[Any], whole: ZeroPoint
) -> Operand:
    """`(codes - zero) * scale`, in a format if the zero point is a whole number."""
    if (zero % 1).any():
        return n.apply("mul", n.apply("sub", codes, zero), scale)
    format = replace(whole, scale=scale.astype(np.float64), zero_point=zero.astype(np.int64))
    if not isinstance(codes, Handle):
        return n.b.codes(codes.astype(np.int64), format)
    return ops.quantize(n.b, n.apply("mul", n.apply("sub", codes, zero), scale), format)


def _bipolar(n: Node, x: Operand, scale: NDArray[Any]) -> Operand:
    """`scale` from zero up, and `-scale` below."""
    ends = scale.astype(np.float64)
    format = MinMax(-ends, ends, 1, signed=False, symmetric=False)
    if (reals := n.b.known(x)) is not None:
        return n.b.codes((reals >= 0).astype(np.int64), format)
    return ops.quantize(n.b, x, format)


def _quant(n: Node) -> Operand:
    x, scale, zero = n[0], _scale(n, 1), _parameter(n, 2, "its zero point")
    bits, mode = _bits(n, 3), _mode(n, "ROUND")
    signed, narrow = bool(n.integer("signed", 1)), bool(n.integer("narrow", 1))
    if bits == 1 and signed:
        if not zero.any():
            return _bipolar(n, x, scale)
        signs = _bipolar(n, _steps(n, scale, zero), np.ones_like(scale))
        return n.apply("mul", n.apply("sub", signs, zero), scale)
    whole = _whole_numbers(x.ndim, bits, signed, narrow)
    parities = set((zero % 2).flat)
    plain = mode in _TO_EVEN and parities in ({0}, {1}) and (signed or not narrow)
    if plain and not n.b.is_constant(x):
        # QONNX makes the code even, and so the steps from an odd zero point odd.
        format = replace(whole, scale=scale.astype(np.float64), zero_point=zero.astype(np.int64))
        return ops.quantize(n.b, x, replace(format, ties="odd" if 1 in parities else "even"))
    return _reals(n, _rounded(n, _steps(n, scale, zero), mode, whole, narrow), scale, zero, whole)


def _trunc(n: Node) -> Operand:
    """The first version has five operands. The second also has the result's scale, and clamps."""
    rank, scale, zero = n[0].ndim, _scale(n, 1), _parameter(n, 2, "its zero point")
    signed, narrow = bool(n.integer("signed", 1)), bool(n.integer("narrow", 0))
    sums = _rounded(n, _steps(n, scale, zero), "ROUND", _whole_numbers(rank, _WIDEST, True))
    if len(n.operands) == 5:
        divisor = np.exp2(_bits(n, 3) - _bits(n, 4))
        # It does not say whether its codes have a sign.
        whole = _whole_numbers(rank, _bits(n, 4) + 1, True)
    else:
        divisor = np.exp2(np.rint(np.log2(_scale(n, 4) / scale)))
        whole = _whole_numbers(rank, _bits(n, 5), signed, narrow)
        scale, zero = _scale(n, 4), zero / divisor
    codes = _rounded(n, n.apply("div", sums, divisor), _mode(n, "FLOOR"), whole, narrow)
    return _reals(n, codes, scale, zero, whole)


RULES: dict[str, Rule] = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": lambda n: _bipolar(n, n[0], _scale(n, 1)),
    "Trunc": _trunc,
}
