"""One invocation of each standard operation, on `x` of shape [1, 4, 6, 6]."""

import numpy as np

from nnef_fpga.flow.nnef.meaning import arithmetic

SHAPE = (1, 4, 6, 6)
CONSTANTS = {
    "w": (6, 2, 3, 2), "t": (4, 3, 3, 2), "b": (1, 6), "c": (1, 4), "d": (4, 1, 3, 3),
    "p": (4, 4, 1, 1), "m": (6, 144), "r": (2, 4),
}  # fmt: skip

_POOL = "size = [1, 1, 3, 2], stride = [1, 1, 2, 2]"
_CODES = "bits = 5, signed = true, symmetric = true"
_INDEX = f"i = argmax_pool(x, {_POOL});"
_REGION = "x, r, constant<integer>(shape = [2], value = [0]), output_size = [2, 2]"
_FLAT = "reshape(x, shape = [1, -1])"
_POSITIVE = "abs(x) + 1.0"

_EXPRESSIONS = {
    **{name: f"{name}(x)" for name in arithmetic.UNARY},
    **{name: f"{name}(x)" for name in ("sqr", "relu", "elu", "selu", "gelu", "silu", "softplus")},
    **{
        name: f"{name}({_POSITIVE})"
        for name in ("log", "log2", "sqrt", "rsqrt", "rsqr", "rcp", "acosh")
    },
    **{name: f"{name}(x / 16.0)" for name in ("asin", "acos", "atanh", "tan")},
    **{name: f"{name}(x, c)" for name in ("add", "sub", "mul", "div", "min", "max", "prelu")},
    **{name: f"select({name}(x, c), x, 1.0)" for name in ("lt", "gt", "le", "ge", "eq", "ne")},
    **{name: f"select({name}(x > 0.0, x < 1.0), x, c)" for name in ("and", "or")},
    **{
        f"{name}_reduce": f"{name}_reduce(x, axes = [2, 3])"
        for name in ("sum", "mean", "max", "min")
    },
    **{
        f"{name}_reduce": f"cast<scalar>({name}_reduce(x, axes = [1]))"
        for name in ("argmax", "argmin")
    },
    **{
        f"{name}_reduce": f"select({name}_reduce(x > 0.0, axes = [1]), 1.0, 0.0)"
        for name in ("any", "all")
    },
    **{name: f"{name}(x, {_POOL})" for name in ("box", "debox", "avg_pool", "max_pool")},
    **{
        name: f"{name}(x, factor = [2, 3])"
        for name in ("nearest_upsample", "nearest_downsample", "area_downsample")
    },
    **{f"l{n}_normalization": f"l{n}_normalization(x, axes = [1], epsilon = 0.5)" for n in (1, 2)},
    **{
        f"local_{name}_normalization": f"local_{name}_normalization(x, size = [1, 1, 3, 3]{more})"
        for name, more in [
            ("response", ""),
            ("mean", ""),
            ("variance", ", bias = 0.5"),
            ("contrast", ", bias = 0.5"),
        ]
    },
    **{name: f"{name}({_REGION})" for name in ("avg_roi_pool", "max_roi_pool", "roi_resample")},
    **{
        name: f"{name}({_REGION}, sampling_rate = [2, 2])"
        for name in ("avg_roi_align", "max_roi_align")
    },
    "rms_pool": f"rms_pool(x, {_POOL})",
    "external": "copy(x)",
    "variable": "x + c",
    "constant": "x * constant(shape = [1, 4], value = [1.0, -2.0, 0.5, 3.0])",
    "pow": f"pow({_POSITIVE}, c)",
    "not": "select(not(x > 0.0), x, c)",
    "select": "select(x > c, x, c)",
    "clamp": "clamp(x, -0.5, 1.0)",
    "leaky_relu": "leaky_relu(x, alpha = 0.25)",
    "softabs": "softabs(x, epsilon = 0.5)",
    "softmax": "softmax(x)",
    "add_n": "add_n([x, x, x])",
    "reshape": "reshape(x, shape = [0, -1], axis_start = 1, axis_count = 3)",
    "squeeze": "squeeze(x, axes = [0])",
    "unsqueeze": "unsqueeze(x, axes = [2, 5])",
    "transpose": "transpose(x, axes = [0, 2, 1])",
    "slice": "slice(x, axes = [1, 3], begin = [1, -5], end = [4, -1], stride = [1, 2])",
    "concat": "concat([x, relu(x)], axis = 1)",
    "stack": "stack([x, relu(x)], axis = 1)",
    "tile": "tile(x, repeats = [1, 2, 1, 2])",
    "pad": "pad(x, padding = [(0, 0), (0, 0), (1, 2), (2, 0)], border = 'reflect')",
    "matmul": f"matmul({_FLAT}, m, transposeB = true)",
    "linear": f"linear({_FLAT}, m, b)",
    "conv": "conv(x, w, b, stride = [2, 1], dilation = [1, 2], groups = 2)",
    "deconv": "deconv(x, t, b, stride = [2, 2], output_shape = [1, 6, 11, 12], groups = 2)",
    "separable_conv": "separable_conv(x, d, p, c, stride = [2, 2])",
    "separable_deconv": "separable_deconv(x, d, p, c, stride = [2, 2])",
    "multilinear_upsample": "multilinear_upsample(x, factor = [2, 2])",
    "batch_normalization": "batch_normalization(x, c, abs(c), c, c, epsilon = 0.01)",
    "zero_point_linear_quantize": f"zero_point_linear_quantize(x, 3, 0.13, {_CODES})",
    "min_max_linear_quantize": f"min_max_linear_quantize(x, -1.03, 2.0, {_CODES})",
    "linear_quantize": "linear_quantize(x, -1.03, 2.0, bits = 4)",
    "logarithmic_quantize": "logarithmic_quantize(x, 2.0, bits = 2)",
}

EXAMPLES = {name: f"y = {expression};" for name, expression in _EXPRESSIONS.items()} | {
    "update": "s = reshape(max_reduce(x, axes = [2, 3]), shape = [1, 4]); y = update(c, s);",
    "cast": "i = cast<integer>(x); y = cast<scalar>(i);",
    "gather": "i = constant<integer>(shape = [3], value = [3, 0, 1]); y = gather(x, i, axis = 1);",
    "split": "[u, y] = split(x, axis = 1, ratios = [1, 3]);",
    "unstack": "[u, y, v, z] = unstack(x, axis = 1);",
    "copy_n": "[u, y] = copy_n(x, times = 2);",
    "moments": "u, y = moments(x, axes = [2, 3]);",
    "max_pool_with_index": f"y, i = max_pool_with_index(x, {_POOL});",
    "argmax_pool": f"{_INDEX} y = cast<scalar>(i);",
    "sample": f"{_INDEX} y = sample(x, i, {_POOL});",
    "desample": f"{_INDEX} y = desample(max_pool(x, {_POOL}), i, {_POOL});",
}


def example(name):
    """The body of a graph, and the tensors that it reads."""
    generator = np.random.default_rng(0)
    tensors = {k: generator.normal(size=shape).astype(np.float32) for k, shape in CONSTANTS.items()}
    variables = (
        f"{k} = variable(shape = {list(x.shape)}, label = '{k}');" for k, x in tensors.items()
    )
    return " ".join([*variables, EXAMPLES[name]]), tensors
