"""NNEF's standard operations: the signatures of our primitives, and formulas for the rest."""

from functools import cache

from nnef_fpga.flow.nnef.meaning import (
    arithmetic,
    layout,
    loops,
    quantizers,
    tract,
    tract_loops,
    windows,
)
from nnef_fpga.flow.nnef.meaning.call import Primitive
from nnef_fpga.flow.nnef.meaning.einsum import einsum
from nnef_fpga.flow.nnef.syntax.parser import parse_fragments
from nnef_fpga.flow.nnef.syntax.tree import Fragment

PRIMITIVES: dict[str, Primitive] = {
    **layout.PRIMITIVES,
    **arithmetic.PRIMITIVES,
    **windows.PRIMITIVES,
    **quantizers.PRIMITIVES,
    **loops.PRIMITIVES,
    **tract.PRIMITIVES,
    "tract_core_einsum": einsum,
}

_WINDOW = """border: string = 'constant', padding: (integer, integer)[] = [],
    stride: integer[] = [], dilation: integer[] = []"""
_SAME_WINDOW = "border = border, padding = padding, stride = stride, dilation = dilation"
_REGION = "input: tensor, rois: tensor, batch_index: tensor, output_size: integer[]"
_ALIGN = f"{_REGION}, sampling_rate: integer[], resize_method: string = 'symmetric'"
_FLOOR = "bias: scalar = 0.0, epsilon: scalar = 0.0"
_SEPARABLE = (
    f"input: tensor, plane_filter: tensor, point_filter: tensor, bias: tensor = 0.0, {_WINDOW}"
)

# Item types are left out: every tensor holds reals here.
_SIGNATURES = {
    **dict.fromkeys(arithmetic.UNARY, "x: tensor"),
    **dict.fromkeys(arithmetic.BINARY, "x: tensor, y: tensor"),
    "select": "condition: tensor, true_value: tensor, false_value: tensor",
    "add_n": "x: tensor[]",
    "cast": "input: tensor",
    "external": "shape: integer[]",
    "variable": "shape: integer[], label: string",
    "constant": "shape: integer[], value: ?[]",
    "update": "variable: tensor, value: tensor",
    "reshape": "input: tensor, shape: integer[], axis_start: integer = 0, axis_count: integer = -1",
    **dict.fromkeys(("squeeze", "unsqueeze", "transpose"), "input: tensor, axes: integer[]"),
    "slice": """input: tensor, axes: integer[], begin: integer[], end: integer[],
        stride: integer[] = []""",
    "split": "value: tensor, axis: integer, ratios: integer[]",
    "unstack": "value: tensor, axis: integer",
    **dict.fromkeys(("concat", "stack"), "values: tensor[], axis: integer"),
    "tile": "input: tensor, repeats: integer[]",
    "pad": """input: tensor, padding: (integer, integer)[], border: string = 'constant',
        value: scalar = 0.0""",
    "gather": "input: tensor, indices: tensor, axis: integer = 0",
    "copy_n": "x: tensor, times: integer",
    "sum_reduce": "input: tensor, axes: integer[], normalize: logical = false",
    **{
        f"{function}_reduce": "input: tensor, axes: integer[]"
        for function in ("max", "min", "any", "all", "argmax", "argmin")
    },
    "softmax": "x: tensor, axes: integer[] = [1]",
    "matmul": "A: tensor, B: tensor, transposeA: logical = false, transposeB: logical = false",
    "linear": "input: tensor, filter: tensor, bias: tensor = 0.0",
    "conv": f"input: tensor, filter: tensor, bias: tensor = 0.0, {_WINDOW}, groups: integer = 1",
    "deconv": f"""input: tensor, filter: tensor, bias: tensor = 0.0, {_WINDOW},
        output_shape: integer[] = [], groups: integer = 1""",
    "box": f"input: tensor, size: integer[], {_WINDOW}, normalize: logical = false",
    "debox": f"""input: tensor, size: integer[], {_WINDOW}, output_shape: integer[] = [],
        normalize: logical = false""",
    **dict.fromkeys(("max_pool", "argmax_pool"), f"input: tensor, size: integer[], {_WINDOW}"),
    "sample": f"input: tensor, index: tensor, size: integer[], {_WINDOW}",
    "desample": f"""input: tensor, index: tensor, size: integer[], {_WINDOW},
        output_shape: integer[] = []""",
    "multilinear_upsample": """input: tensor, factor: integer[], method: string = 'symmetric',
        border: string = 'replicate'""",
    **dict.fromkeys(("avg_roi_pool", "max_roi_pool"), _REGION),
    "roi_resample": f"{_REGION}, method: string = 'symmetric'",
    **dict.fromkeys(("avg_roi_align", "max_roi_align"), _ALIGN),
    "zero_point_linear_quantize": """x: tensor, zero_point: tensor, scale: tensor, bits: integer,
        signed: logical, symmetric: logical""",
    "min_max_linear_quantize": """x: tensor, min: tensor, max: tensor, bits: integer,
        signed: logical, symmetric: logical""",
    "linear_quantize": "x: tensor, min: tensor, max: tensor, bits: integer",
    "logarithmic_quantize": "x: tensor, max: tensor, bits: integer",
    "tflite_quantize": """x: tensor, min: scalar = 0.0, max: scalar = 0.0, scale: scalar,
        zero_point: integer, bits: integer""",
}

FORMULAS = {
    "sqr": ("x: tensor", "x * x"),
    "sqrt": ("x: tensor", "x ^ 0.5"),
    "rsqr": ("x: tensor", "x ^ -2.0"),
    "rsqrt": ("x: tensor", "x ^ -0.5"),
    "log2": ("x: tensor", "log(x) / log(2.0)"),
    "clamp": ("x: tensor, a: tensor, b: tensor", "max(min(x, b), a)"),
    "relu": ("x: tensor", "max(x, 0.0)"),
    "prelu": ("x: tensor, alpha: tensor", "select(x < 0.0, alpha * x, x)"),
    "leaky_relu": ("x: tensor, alpha: scalar", "prelu(x, alpha)"),
    "elu": ("x: tensor, alpha: scalar = 1.0", "select(x < 0.0, alpha * (exp(x) - 1.0), x)"),
    "selu": (
        "x: tensor, alpha: scalar = 1.67326319, lambda: scalar = 1.05070102",
        "lambda * elu(x, alpha = alpha)",
    ),
    "gelu": ("x: tensor", "x * sigmoid(1.702 * x)"),
    "silu": ("x: tensor", "x * sigmoid(x)"),
    "softabs": ("x: tensor, epsilon: scalar", "sqrt(sqr(x) + epsilon)"),
    "softplus": ("x: tensor", "log(exp(x) + 1.0)"),
    "mean_reduce": (
        "input: tensor, axes: integer[]",
        "sum_reduce(input, axes = axes, normalize = true)",
    ),
    "avg_pool": (
        f"input: tensor, size: integer[], {_WINDOW}",
        f"box(input, size = size, {_SAME_WINDOW}, normalize = true)",
    ),
    "rms_pool": (
        f"input: tensor, size: integer[], {_WINDOW}",
        f"sqrt(avg_pool(sqr(input), size = size, {_SAME_WINDOW}))",
    ),
    "nearest_downsample": (
        "input: tensor, factor: integer[]",
        """box(input, size = [1] * (2 + length_of(factor)), stride = [1, 1] + factor,
            padding = [(0, 0)] * (2 + length_of(factor)))""",
    ),
    "area_downsample": (
        "input: tensor, factor: integer[]",
        """avg_pool(input, size = [1, 1] + factor, stride = [1, 1] + factor,
            padding = [(0, 0)] * (2 + length_of(factor)))""",
    ),
    "nearest_upsample": (
        "input: tensor, factor: integer[]",
        """debox(input, size = [1, 1] + factor, stride = [1, 1] + factor,
            padding = [(0, 0)] * (2 + length_of(factor)))""",
    ),
    "separable_conv": (
        f"{_SEPARABLE}, groups: integer = 1",
        f"""conv(conv(input, plane_filter, {_SAME_WINDOW}, groups = 0), point_filter, bias,
            groups = groups)""",
    ),
    "separable_deconv": (
        f"{_SEPARABLE}, output_shape: integer[] = [], groups: integer = 1",
        f"""deconv(deconv(input, point_filter, groups = groups), plane_filter, bias, {_SAME_WINDOW},
            output_shape = output_shape, groups = 0)""",
    ),
    "batch_normalization": (
        """input: tensor, mean: tensor, variance: tensor, offset: tensor, scale: tensor,
            epsilon: scalar""",
        "offset + scale * (input - mean) / sqrt(variance + epsilon)",
    ),
    "l1_normalization": (
        f"input: tensor, axes: integer[], {_FLOOR}",
        "input / max(sum_reduce(abs(input), axes = axes) + bias, epsilon)",
    ),
    "l2_normalization": (
        f"input: tensor, axes: integer[], {_FLOOR}",
        "input / max(sqrt(sum_reduce(sqr(input), axes = axes)) + bias, epsilon)",
    ),
    "local_response_normalization": (
        """input: tensor, size: integer[], alpha: scalar = 1.0, beta: scalar = 0.5,
            bias: scalar = 1.0""",
        "input / (bias + alpha * avg_pool(sqr(input), size = size)) ^ beta",
    ),
    "local_mean_normalization": (
        "input: tensor, size: integer[]",
        "input - avg_pool(input, size = size)",
    ),
    "local_variance_normalization": (
        f"input: tensor, size: integer[], {_FLOOR}",
        "input / max(rms_pool(input, size = size) + bias, epsilon)",
    ),
    "local_contrast_normalization": (
        f"input: tensor, size: integer[], {_FLOOR}",
        """local_variance_normalization(local_mean_normalization(input, size = size), size = size,
            bias = bias, epsilon = epsilon)""",
    ),
}
"""The parameters and the defining expression of each compound operation with one result."""

_TWO_RESULTS = f"""
fragment moments(input: tensor, axes: integer[]) -> (mean: tensor, variance: tensor) {{
    mean = mean_reduce(input, axes = axes);
    variance = mean_reduce(sqr(input - mean), axes = axes);
}}
fragment max_pool_with_index(input: tensor, size: integer[], {_WINDOW})
    -> (output: tensor, index: tensor) {{
    output = max_pool(input, size = size, {_SAME_WINDOW});
    index = argmax_pool(input, size = size, {_SAME_WINDOW});
}}
"""


@cache
def fragments() -> dict[str, Fragment]:
    """Every operation that a model may invoke without defining it."""
    text = [f"fragment {name}({inputs}) -> (y: tensor);" for name, inputs in _SIGNATURES.items()]
    text += [
        f"fragment {name}({inputs}) -> (y: tensor) {{ y = {formula}; }}"
        for name, (inputs, formula) in FORMULAS.items()
    ]
    text += [_TWO_RESULTS, loops.FRAGMENTS, tract.FRAGMENTS, tract_loops.FRAGMENTS]
    return parse_fragments("the standard operations", "\n".join(text))
