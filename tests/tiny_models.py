"""Quantized NNEF models that build and simulate in seconds, for the tests of deployment."""

import json

import nnef
import numpy as np

from nnef_fpga.flow.commands.build import build

FPS = 1000
"""Slow enough for the smallest design."""


def write_model(folder, shape, filters, body, *, spread=None):
    """`body` maps each tensor to its expression; the last is the output.

    Weights are even over their range, or with `spread` bell-shaped, as trained ones are.
    """
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    lines = [f"x = external<scalar>(shape = {list(shape)});"]
    scales = {"x": 0.1} | dict.fromkeys(body, 0.25)
    for name, size in filters.items():
        lines.append(f"{name} = variable<scalar>(shape = {list(size)}, label = '{name}');")
        scales[name] = 2**-8
        weights = random.normal(0, spread, size) if spread else random.integers(-127, 128, size)
        with (folder / f"{name}.dat").open("wb") as file:
            nnef.write_tensor(file, weights.clip(-127, 127).astype(np.int8), quantized=True)
    lines += [f"{name} = {expression};" for name, expression in body.items()]
    (folder / "graph.nnef").write_text(
        "\n".join(["version 1.0;", f"graph tiny(x) -> ({list(body)[-1]}) {{", *lines, "}"])
    )
    (folder / "graph.quant").write_text(
        "".join(
            f'"{name}": zero_point_linear_quantize(zero_point = {0 if name in filters else 3}, '
            f"scale = {scale}, bits = 8, signed = true, symmetric = false);\n"
            for name, scale in scales.items()
        )
    )
    return folder


def classifier(folder):
    """Its frames end inside a beat, at both ports."""
    body = {"c": "conv(x, f)", "flat": "reshape(c, shape = [1, 30])", "y": "linear(flat, w)"}
    return write_model(folder, (1, 2, 3, 5), {"f": (2, 2, 3, 3), "w": (11, 30)}, body)


def encoder_decoder(folder, *, width=46, height=4):
    """A stride of 2, an upsampling and a skip."""
    body = {
        "a": "conv(x, f)",
        "b": "conv(a, g, stride = [2, 2])",
        "up": "nearest_upsample(b, factor = [2, 2])",
        "sum": "add(a, up)",
        "y": "conv(sum, h)",
    }
    filters = {"f": (2, 1, 3, 3), "g": (2, 2, 3, 3), "h": (1, 2, 3, 3)}
    return write_model(folder, (1, 1, height, width), filters, body)


def build_tiled(model, output, *, board, strip_width):
    """Builds as strips, with the weights of layer `b` in DDR."""
    path = build(model, output, board=board, fps=FPS).path / "plan.json"
    plan = json.loads(path.read_text())
    plan["strip_width"] = strip_width
    plan["layers"]["b"] |= {"weights": "ddr", "pixels": 1, "tile": 4}
    edited = output.parent / "edited.json"
    edited.write_text(json.dumps(plan))
    return build(model, output, board=board, plan=edited)
