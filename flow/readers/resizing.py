"""Resizing at any ratio, which NNEF only has for whole factors."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.refusals import Unsupported, check_folding, check_shape
from nnef_fpga.quant import graph as ir

Places = Sequence[Fraction]
"""For each item of a result, its position along the input's axis. It may lie beyond the ends."""
Method = Literal["symmetric", "asymmetric", "aligned"]

_METHODS: tuple[Method, ...] = ("symmetric", "asymmetric", "aligned")
_FINEST_WEIGHT = 1 << 15
_LONGEST_AXIS = 1 << 16
_MOST_REPEATED = 1 << 25


def places(method: Method, before: int, after: int) -> list[Fraction]:
    """Where `after` items sample `before`: by their centres, their starts, or with shared ends."""
    if not 0 < after <= _LONGEST_AXIS:
        raise Unsupported(f"it makes an extent of {after:,}, outside 1 to {_LONGEST_AXIS:,}")
    if method == "symmetric":
        return [Fraction((2 * n + 1) * before - after, 2 * after) for n in range(after)]
    if method == "aligned":
        return [Fraction(n * (before - 1), max(after - 1, 1)) for n in range(after)]
    return [Fraction(n * before, after) for n in range(after)]


def nearest(b: Builder, x: Operand, sources: Mapping[int, Sequence[int]]) -> Operand:
    """Takes these items along each axis. Those beyond the ends are the ends."""
    for axis, wanted in sources.items():
        indices = np.clip(np.array(wanted, np.int64), 0, x.shape[axis] - 1)
        repeated = _repeated(b, x, axis, indices) if len(indices) > x.shape[axis] else None
        x = ops.gather(b, x, indices, axis) if repeated is None else repeated
    return x


def linear(b: Builder, x: Operand, sources: Mapping[int, Places]) -> Operand:
    """Interpolates between the two neighbours of each position. The ends repeat."""
    sources = {
        axis: [
            min(max(Fraction(place), Fraction(0)), Fraction(x.shape[axis] - 1)) for place in each
        ]
        for axis, each in sources.items()
    }
    sources = {a: each for a, each in sources.items() if list(each) != list(range(x.shape[a]))}
    if all(place.denominator == 1 for each in sources.values() for place in each):
        return nearest(b, x, {axis: list(map(int, each)) for axis, each in sources.items()})
    for method in _METHODS:
        if all(_is_standard(method, x.shape[a], each) and a > 1 for a, each in sources.items()):
            shape = [len(sources[a]) if a in sources else n for a, n in enumerate(x.shape)]
            factor = tuple(new // old for new, old in zip(shape[2:], x.shape[2:], strict=True))
            return b.emit(ir.LinearUpsample(factor, method, "replicate"), [x], shape)
    divisor = 1
    for axis, each in sources.items():
        unit = min(math.lcm(*(place.denominator for place in each)), _FINEST_WEIGHT)
        lower, share = np.divmod([round(place * unit) for place in each], unit)
        weights = np.zeros(check_folding([len(each), x.shape[axis] + 1]), np.int64)
        weights[np.arange(len(each)), lower] = unit - share
        weights[np.arange(len(each)), lower + 1] = share
        x, divisor = mix(b, x, axis, weights[:, :-1]), divisor * unit
    return x if divisor == 1 else ops.elementwise(b, "div", x, np.array(divisor))


def mix(b: Builder, x: Operand, axis: int, weights: NDArray[Any]) -> Operand:
    """Each item along `axis` becomes a sum of the old ones, with one row of integer `weights`.

    This is a matrix product. The lowering needs no engine for one that only mixes neighbours.
    """
    bits = int(np.abs(weights).max()).bit_length() + 1
    matrix = b.codes(weights, ops.zero_point(1, 0, 2, 0, max(bits, 2), signed=True))
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    product = ops.matmul(b, ops.transpose(b, x, order), matrix, transpose_y=True)
    return ops.transpose(b, product, np.argsort(order))


def _is_standard(method: Method, extent: int, wanted: Places) -> bool:
    found = places(method, extent, len(wanted)) if len(wanted) % extent == 0 else []
    return [min(max(place, 0), extent - 1) for place in found] == list(wanted)


def _repeated(b: Builder, x: Operand, axis: int, indices: NDArray[Any]) -> Operand | None:
    """The items as every so many of `x` with each item repeated, if they are that."""
    before, after = x.shape[axis], len(indices)
    steps = np.arange(after)
    for ratio in (Fraction(before, after), Fraction(before - 1, max(after - 1, 1))):
        stride, times = ratio.numerator, ratio.denominator
        start = int((indices * times - steps * stride).max())
        fits = stride and np.array_equal((start + steps * stride) // times, indices)
        if fits and x.size * times <= _MOST_REPEATED:
            size = tuple(times if each == axis else 1 for each in range(x.ndim))
            window = ir.Sliding(size, size, (1,) * x.ndim, ((0, 0),) * x.ndim, "constant")
            shape = check_shape([n * each for n, each in zip(x.shape, size, strict=True)])
            repeated = b.emit(ir.Debox(window, False), [x], shape)
            return ops.slice_axis(b, repeated, axis, range(start, start + after * stride, stride))
    return None
