"""Small models with every scale, zero point and weight drawn from a seed, and tiny engines."""

import numpy as np

from nnef_fpga.flow.files import write_files
from nnef_fpga.flow.nnef.files import dat
from nnef_fpga.flow.target import choose_target
from nnef_fpga.hw.plan import Plan

SHAPE = (3, 10, 12)
_FILTERS = {"f": (20, 3, 3, 3), "g": (20, 1, 3, 3), "h": (20, 20, 1, 1), "w": (11, 20)}
_BODY = {
    "a": "conv(x, f)",
    "b": "conv(a, g, groups = 20)",
    "c": "conv(b, h)",
    "sum": "add(a, c)",
    "mean": "mean_reduce(sum, axes = [2, 3])",
    "flat": "squeeze(mean, axes = [2, 3])",
    "logits": "linear(flat, w)",
    "y": "softmax(logits)",
}


def residual(folder, seed=0, *, outputs="y", bits=None, **changes):
    """A classifier. `changes` replace or add layers, and `bits` widens tensors, by name."""
    rng, body = np.random.default_rng(seed), _BODY | changes
    lines = [f"x = external<scalar>(shape = {[1, *SHAPE]});"]
    formats = {name: (rng.uniform(0.2, 0.4), rng.integers(-40, 40)) for name in ("x", *body)}
    formats |= {"mean": (0.05, 7), "flat": (0.05, 7), "logits": (rng.uniform(0.02, 0.04), 0)}
    formats["y"] = (1 / rng.choice([255, 256]), -128)
    files = {}
    for name, shape in _FILTERS.items():
        weights = rng.integers(-127, 128, shape, np.int8)
        weights.flat[0] = -128 if seed else -127
        files[f"{name}.dat"] = dat.encode(weights, codes=True)
        formats[name] = (rng.uniform(0.001, 0.003, shape[0]).tolist(), [0] * shape[0])
        lines.append(f"{name} = variable<scalar>(shape = {list(shape)}, label = '{name}');")
    lines += [f"{name} = {expression};" for name, expression in body.items()]
    files["graph.nnef"] = "\n".join(["version 1.0;", f"graph g(x) -> ({outputs}) {{", *lines, "}"])
    files["graph.quant"] = "".join(
        f'"{name}": zero_point_linear_quantize(zero_point = {zero_point}, scale = {scale}, '
        f"bits = {(bits or {}).get(name, 8)}, signed = true, symmetric = false);\n"
        for name, (scale, zero_point) in formats.items()
        if not body.get(name, "").startswith("argmax")
    )
    write_files(folder, files)
    return folder


def samples(count=3, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, (count, *SHAPE))


def tiny_plan(board="pynq-z2", layers=None, **fields):
    """Its memory is so small that tensors pass through DDR."""
    target = choose_target(board)
    engine = {"lanes": 8, "slots": 1, "dsp_rows": 8, "tile_pixels": 64, "memory_words": 256}
    return Plan(
        board=board,
        clock_mhz=target.clock_mhz,
        budget=target.budget,
        architecture="shared",
        engine=engine | fields,
        layers=layers or {},
    )
