"""Recurrent layers with random sizes and weights, as ONNX files, and those quantized."""

import re
import shutil

import numpy as np
from onnx_text import save

from nnef_fpga import flow

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

SCANS = {
    # The next state is an earlier input alone, so no layer waits for itself.
    "difference": """last, y = Scan<num_scan_inputs = 1, body = cell (float[1,C] s, float[1,C] v)
            => (float[1,C] n, float[1,C] o) { n = Relu(v)  o = Sub(v, s) }>(zero, x)""",
    # The first state is computed, and so is a term that is the same in every step.
    "context": """top = ReduceMax<axes = [0], keepdims = 0>(x)  first = Tanh(top)
        last, y = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = cell (
            float[1,C] s, float[1,C] v) => (float[1,C] n, float[1,C] o) {
            a = MatMul(s, square)  b = Add(a, top)  c = Add(b, v)  n = Tanh(c)  o = Mul(n, v)
        }>(first, x)""",
    # Two states that feed each other, and a step of several pixels.
    "pair": """wide = Concat<axis = 1>(x, x)
        last, other, y = Scan<num_scan_inputs = 1, body = cell (
            float[2,C] s, float[2,C] t, float[2,C] v)
            => (float[2,C] m, float[2,C] n, float[2,C] o) {
            a = MatMul(t, square)  b = Add(a, v)  m = Sigmoid(b)  n = Max(s, v)  o = Softmax(m)
        }>(zeros, zeros, wide)""",
}
KINDS = [*GATES, *SCANS]


def write_layer(
    folder, kind, rng, *, steps, channels, hidden, direction="forward", only_last=False
):
    """One layer from `x[steps, 1, channels]`. A `Scan` has as many units as channels."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind in SCANS:
        body = re.sub(r"\bC\b", str(channels), SCANS[kind])
        constants = {"zero": np.zeros((1, channels)), "zeros": np.zeros((2, channels))}
        constants["square"] = rng.normal(size=(channels, channels)) / channels
    else:
        count, rows = 1 + (direction == "bidirectional"), GATES[kind] * hidden
        shapes = {"w": (rows, channels), "r": (rows, hidden), "b": (2 * rows,), "h": (1, hidden)}
        constants = {
            name: rng.normal(size=(count, *shape)) / np.sqrt(shape[-1])
            for name, shape in shapes.items()
        }
        more = f", linear_before_reset = {rng.integers(2)}" * (kind == "GRU")
        options = f'hidden_size = {hidden}, direction = "{direction}"{more}'
        body = f"y, last = {kind}<{options}>(x, w, r, b, , h)"
    outputs = "float[] last" if only_last else "float[] y, float[] last"
    text = f"one (float[{steps},1,{channels}] x) => ({outputs}) {{ {body} }}"
    return save(folder, text, **constants)


def write_random(folder, kind, seed):
    """A quantized model in `folder / "model"`, and samples for it."""
    rng = np.random.default_rng(seed)
    steps, channels, hidden = (int(n) for n in rng.integers(2, 7, 3))
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    sizes = {"steps": steps, "channels": channels, "hidden": hidden}
    source = write_layer(folder, kind, rng, **sizes, direction=direction)
    samples = rng.normal(size=(8, steps, 1, channels))
    flow.quantize(source, samples, folder / "model", bits=int(rng.integers(5, 11)))
    return folder / "model", samples[:3]


def step_by_step(model, folder):
    """A copy of a stored model without its comments on loops, which is read as it is written."""
    shutil.copytree(model, folder)
    text = (folder / "graph.nnef").read_text()
    (folder / "graph.nnef").write_text(re.sub(r"(?m)^    #.*$", "", text))
    return folder
