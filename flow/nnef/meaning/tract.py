"""The operations that tract and torch-to-nnef add to NNEF."""

import re

import numpy as np

from nnef_fpga.flow.nnef.meaning.arithmetic import convert
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.layout import external, gather
from nnef_fpga.flow.nnef.meaning.quantizers import format_of
from nnef_fpga.flow.nnef.meaning.values import Draft, Value, builtin
from nnef_fpga.flow.nnef.syntax import tree as syntax
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.graph import Shape

FRAGMENTS = """
fragment tract_core_external(shape: integer[], datum_type: string = 'f32') -> (y: tensor<?>);
fragment tract_core_cast(input: tensor<?>, to: string = '') -> (y: tensor<?>);
fragment tract_core_shape_of(input: tensor<?>) -> (y: tensor<integer>);
fragment tract_core_gather(input: tensor<?>, indices: tensor<integer>, axis: integer,
    datum_type: string = '') -> (y: tensor<?>);
fragment tract_core_broadcast(input: tensor<?>, shape: integer[]) -> (y: tensor<?>);
fragment tract_core_resize(input: tensor<scalar>, scales: tensor<scalar> = [],
    sizes: tensor<integer> = [], coord_transformer: string = 'half_pixel',
    interpolator: string = 'nearest', nearest_mode: string = 'floor') -> (y: tensor<scalar>);
fragment tract_core_hard_swish(x: tensor<scalar>) -> (y: tensor<scalar>)
    { y = x * clamp(x + 3.0, 0.0, 6.0) / 6.0; }
fragment tract_core_softmax(x: tensor<scalar>, axes: integer[], exp: string = '')
    -> (y: tensor<scalar>) { y = softmax(x, axes = axes); }
fragment tract_core_downsample(input: tensor<?>, axis: integer, stride: integer,
    modulo: integer = 0) -> (y: tensor<?>)
{
    begin = modulo if stride > 0 else -1 - modulo;
    end = 0 if stride > 0 else -1 - shape_of(input)[axis];
    y = slice(input, axes = [axis], begin = [begin], end = [end], stride = [stride]);
}
fragment tract_onnx_resize(input: tensor<scalar>, scales: tensor<scalar>,
    coord_transformer: string, interpolator: string, nearest_mode: string,
    cubic_coeff_a: scalar = -0.75, exclude_outside: logical = false, antialias: logical = false,
    extrapolation_value: scalar = 0.0) -> (y: tensor<scalar>);
fragment recip(x: tensor<scalar>) -> (y: tensor<scalar>) { y = rcp(x); }
fragment square(x: tensor<scalar>) -> (y: tensor<scalar>) { y = sqr(x); }
fragment tract_core_silu(x: tensor<scalar>) -> (y: tensor<scalar>) { y = silu(x); }
fragment tract_core_pow_const(x: tensor<scalar>, exponent: scalar) -> (y: tensor<scalar>)
    { y = x ^ exponent; }
fragment tract_core_xor(x: tensor<logical>, y: tensor<logical>) -> (z: tensor<logical>)
    { z = x != y; }
fragment tract_core_round_even(x: tensor<scalar>) -> (y: tensor<scalar>)
    { y = select(x - floor(x) == 0.5, 2.0 * round(x / 2.0), round(x)); }
fragment tract_core_log_softmax(x: tensor<scalar>, axes: integer[]) -> (y: tensor<scalar>)
    { y = log(softmax(x, axes = axes)); }
fragment tract_core_rms_norm(x: tensor<scalar>, axis: integer, eps: scalar) -> (y: tensor<scalar>)
    { y = x * rsqrt(mean_reduce(sqr(x), axes = [axis]) + eps); }
fragment tract_core_gelu_approx(x: tensor<scalar>, fast_impl: logical = false)
    -> (y: tensor<scalar>)
{
    power = x * x if fast_impl else x * x * x;
    y = 0.5 * x * (1.0 + tanh(0.7978845608 * (x + 0.044715 * power)));
}
# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
fragment tract_core_erf(x: tensor<scalar>) -> (y: tensor<scalar>)
{
    t = rcp(1.0 + 0.3275911 * abs(x));
    tail = t * (1.421413741 + t * (t * 1.061405429 - 1.453152027));
    y = sign(x) * (1.0 - t * (0.254829592 + t * (tail - 0.284496736)) * exp(-sqr(x)));
}
"""

_QUANTIZED_TYPE = re.compile(r"Q?([IU])(8|16|32)\(Z:(-?\d{1,10}) S:([-+.\de]+)\)", re.IGNORECASE)
_LINEAR: dict[str, ir.LinearUpsample] = {
    "half_pixel": ir.LinearUpsample((), "symmetric", "replicate"),
    "pytorch_half_pixel": ir.LinearUpsample((), "symmetric", "replicate"),
    "asymmetric": ir.LinearUpsample((), "asymmetric", "replicate"),
    "align_corners": ir.LinearUpsample((), "aligned", "replicate"),
}


def wrote(document: syntax.Document) -> bool:
    """Whether the document is in tract's dialect, where some standard operations differ."""
    return any(words[:1] == ("tract_registry",) for words in document.extensions) or any(
        fragment.name == "tract_core_properties" for fragment in document.fragments
    )


def symbols(document: syntax.Document) -> dict[str, int | None]:
    """Each symbolic extent: 1 if it is an input's first, since a frame is a batch of 1."""
    declarations = (words for words in document.extensions if words[:1] == ("tract_symbol",))
    found: dict[str, int | None] = {name: None for words in declarations for name in words[1:]}
    for statement in document.graph.body:
        match statement.value:
            case syntax.Invocation("external" | "tract_core_external", _, arguments):
                match dict(arguments).get("shape"):
                    case syntax.Items(_, (syntax.Name(symbol), *_)) if symbol in found:
                        found[symbol] = 1
    return found


def _with_type(call: Call, draft: Draft, parameter: str) -> Draft:
    """Gives `draft` the format in a type such as `QU8(Z:128 S:0.01)`."""
    if match := _QUANTIZED_TYPE.fullmatch(call.string(parameter)):
        arguments = {
            "x": draft,
            "zero_point": int(match[3]),
            "scale": builtin("scalar", match[4]),
            "bits": int(match[2]),
            "signed": match[1] in "Ii",
            "symmetric": False,
        }
        draft.format = format_of(Call(call.builder, "zero_point_linear_quantize", None, arguments))
    return draft


def _cast(call: Call) -> Value:
    builder, given, to = call.builder, call.arguments["input"], call.string("to").lower()
    whole = re.fullmatch(r"[iu]\d+", to)
    if to == "tdim":
        return given
    x = call.tensor("input")
    if whole and x is not given and x.reals is not None:
        x.reals, x.integer = np.trunc(x.reals), True
        return x
    if _QUANTIZED_TYPE.fullmatch(to):
        return _with_type(call, builder.cast(x), "to")
    return convert(builder, x, "integer" if whole else "logical" if to == "bool" else None)


def _broadcast(call: Call) -> Draft:
    x, shape = call.tensor("input"), call.integers("shape")
    x = call.builder.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    pairs = list(zip(x.shape, shape, strict=False))
    if len(shape) != len(x.shape) or any(own not in (1, new) for own, new in pairs):
        raise call.wrong("shape", f"a shape that {list(x.shape)} broadcasts to")
    return call.builder.emit(ir.Tile(tuple(new // own for own, new in pairs)), [x], shape)


def _nearest(call: Call, before: int, after: int) -> np.ndarray | None:
    """For each position on an axis, the one that it copies, as ONNX's Resize defines it."""
    call.builder.budget.spend(after // 16)
    index = np.arange(after)
    centred = ((2 * index + 1) * before - after) / (2 * after)
    source = {
        "asymmetric": index * before / after,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (after > 1),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": index * (before - 1) / max(after - 1, 1),
    }.get(call.string("coord_transformer"))
    if source is None:
        return None
    chosen = {
        "floor": np.floor(source),
        "ceil": np.ceil(source),
        "round_prefer_floor": np.ceil(source - 0.5),
        "round_prefer_ceil": np.floor(source + 0.5),
    }.get(call.string("nearest_mode"))
    return None if chosen is None else chosen.clip(0, before - 1).astype(np.int64)


def _resize_nearest(call: Call, x: Draft, shape: Shape) -> Draft | None:
    """Repeats items or keeps every n-th, which is all that whole factors do."""
    repeats, kept = [], []
    for before, after in zip(x.shape, shape, strict=True):
        chosen = _nearest(call, before, after)
        if chosen is None:
            return None
        times, step = max(after // before, 1), max(before // after, 1)
        indices = range(int(chosen[0]), before, step)
        if not np.array_equal(chosen, np.repeat(indices, times)):
            return None
        repeats.append(times)
        kept.append(indices)
    if tuple(map(len, kept)) != x.shape:
        x = call.builder.emit(ir.Slice(tuple(kept)), [x], tuple(map(len, kept)))
    if x.shape == shape:
        return x
    size, rank = tuple(repeats), len(shape)
    window = ir.Sliding(size, size, (1,) * rank, ((0, 0),) * rank, "constant")
    return call.builder.emit(ir.Debox(window, normalize=False), [x], shape)


def _resize_linear(call: Call, x: Draft, shape: Shape) -> Draft | None:
    pairs = list(zip(x.shape, shape, strict=True))
    kind = _LINEAR.get(call.string("coord_transformer"))
    if kind is None or len(shape) < 3 or shape[:2] != x.shape[:2] or any(b % a for a, b in pairs):
        return None
    factor = tuple(after // before for before, after in pairs[2:])
    return call.builder.emit(ir.LinearUpsample(factor, kind.method, kind.border), [x], shape)


def _resize(call: Call) -> Draft:
    builder, x = call.builder, call.tensor("input")
    parameter = "sizes" if call.arguments.get("sizes", []) != [] else "scales"
    given = builder.known(call.arguments[parameter])
    if given is None:
        reason = f"its {parameter} are computed, or their .dat file is absent"
        return builder.unsupported(reason, [x])
    if given.size != len(x.shape) or not ((given > 0) & (given < 2**31)).all():
        raise call.wrong(parameter, f"{len(x.shape)} positive numbers")
    extents = given.ravel() * (x.shape if parameter == "scales" else 1)
    shape = tuple(int(extent) for extent in extents)
    resize = {"nearest": _resize_nearest, "linear": _resize_linear}.get(call.string("interpolator"))
    exact = min(shape, default=1) > 0 and np.allclose(extents, shape, rtol=1e-6)
    result = resize(call, x, shape) if resize and exact else None
    reason = "only nearest and linear resizing by whole factors is supported"
    return result or builder.unsupported(reason, [x], shape)


PRIMITIVES: dict[str, Primitive] = {
    "tract_core_external": lambda call: _with_type(call, external(call), "datum_type"),
    "tract_core_cast": _cast,
    "tract_core_shape_of": lambda call: list(call.tensor("input").shape),
    "tract_core_gather": gather,
    "tract_core_broadcast": _broadcast,
    "tract_core_resize": _resize,
    "tract_onnx_resize": _resize,
}
