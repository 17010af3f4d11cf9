"""Trains the demo's digit classifier, quantizes it, and writes it to `flow/demo_model`.

Needs scikit-learn, for the data. The seed is fixed; another BLAS may still round differently.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax
from sklearn.datasets import load_digits

from nnef_fpga.flow import nnef
from nnef_fpga.flow.commands.quantize import quantized_graph
from nnef_fpga.flow.inputs import accuracy, save_arrays
from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.network import Ints

FOLDER = Path(__file__).resolve().parents[1] / "flow" / "demo_model"
FILTERS = [(8, 1, 3, 3), (16, 8, 3, 3), (10, 64)]
HELD_OUT, EPOCHS, BATCH, LEARNING_RATE = 300, 60, 32, 0.01


@dataclass
class Parameter:
    """An array that Adam trains."""

    value: Reals
    momentum: Reals | float = 0.0
    variance: Reals | float = 0.0

    def step(self, gradient: Reals, rate: float) -> None:
        self.momentum = 0.9 * self.momentum + 0.1 * gradient
        self.variance = 0.99 * self.variance + 0.01 * gradient**2
        self.value = self.value - rate * self.momentum / (np.sqrt(self.variance) + 1e-8)


def windows(x: Reals) -> Reals:
    """`[sample, channel, y, x, row, column]`: the 3x3 pixels around each, padded with zeros."""
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def gradients(values: list[Reals], x: Reals, labels: Ints) -> list[Reals]:
    """Of the cross entropy, by each filter and bias in turn."""
    trace = []
    for weights, bias in (values[0:2], values[2:4]):
        patches = windows(x)
        sums = np.einsum("ncyxij,ocij->noyx", patches, weights, optimize=True) + bias[:, None, None]
        x = np.maximum(sliding_window_view(sums, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5)), 0)
        trace.append((patches, weights, sums == x.repeat(2, 2).repeat(2, 3)))
    features = x.reshape(len(x), -1)
    error = (softmax(features @ values[4].T + values[5], axis=1) - np.eye(10)[labels]) / len(x)
    found = [error.T @ features, error.sum(0)]
    error = (error @ values[4]).reshape(x.shape)
    for patches, weights, passed in reversed(trace):
        error = error.repeat(2, 2).repeat(2, 3) * passed
        found[:0] = (
            np.einsum("ncyxij,noyx->ocij", patches, error, optimize=True),
            error.sum((0, 2, 3)),
        )
        flipped = weights[:, :, ::-1, ::-1]
        error = np.einsum("noyxij,ocij->ncyx", windows(error), flipped, optimize=True)
    return found


def train(images: Reals, labels: Ints, rng: np.random.Generator) -> list[Reals]:
    parameters = []
    for shape in FILTERS:
        spread = np.sqrt(2 / np.prod(shape[1:]))
        parameters += [Parameter(rng.normal(0, spread, shape)), Parameter(np.full(shape[0], 0.01))]
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            noisy = images[batch] + rng.normal(0, 0.1, images[batch].shape)
            found = gradients([parameter.value for parameter in parameters], noisy, labels[batch])
            for parameter, gradient in zip(parameters, found, strict=True):
                parameter.step(gradient, LEARNING_RATE * (1 - epoch / EPOCHS))
    return [parameter.value for parameter in parameters]


def float_graph(values: list[Reals]) -> g.Graph:
    """Twice a convolution, a ReLU and a max pool; then a dense layer."""
    here = g.Position("graph.nnef", 1)
    tensors = {"input": g.Tensor("input", (1, 1, 8, 8), here)}
    nodes = []

    def constant(name: str, data: Reals) -> str:
        tensors[name] = g.Tensor(name, data.shape, here, constant=True, data=data)
        return name

    def node(name: str, shape: g.Shape, spelling: str, op: g.Operation, *inputs: str) -> str:
        tensors[name] = g.Tensor(name, shape, here)
        nodes.append(g.Node(op, inputs, name, spelling, here))
        return name

    conv = g.Conv(g.Sliding((3, 3), (1, 1), (1, 1), ((1, 1),) * 2, "constant"), groups=1)
    pool = g.Pool("max", g.Sliding((1, 1, 2, 2), (1, 1, 2, 2), (1,) * 4, ((0, 0),) * 4, "ignore"))
    add, zero = g.Elementwise("add"), constant("%zero", np.zeros(()))
    x = "input"
    for n, (weights, bias, size) in enumerate([(*values[0:2], 8), (*values[2:4], 4)], start=1):
        shape = (1, len(bias), size, size)
        x = node(f"%sums{n}", shape, "conv", conv, x, constant(f"filter{n}", weights))
        x = node(f"sums{n}", shape, "conv", add, x, constant(f"bias{n}", bias[None]))
        x = node(f"conv{n}", shape, "relu", g.Elementwise("max"), x, zero)
        x = node(f"pool{n}", (1, len(bias), size // 2, size // 2), "max_pool", pool, x)
    x = node("features", (1, 64), "reshape", g.Reshape(), x)
    x = node("%sums3", (1, 10), "linear", g.MatMul(False, True), x, constant("filter3", values[4]))
    x = node("logits", (1, 10), "linear", add, x, constant("bias3", values[5][None]))
    return g.Graph("digits", ("input",), (x,), tensors, tuple(nodes))


def main() -> None:
    rng = np.random.default_rng(0)
    digits = load_digits()
    order = rng.permutation(len(digits.target))
    images, labels = digits.images[order, None] / 16, digits.target[order]
    graph = float_graph(train(images[HELD_OUT:], labels[HELD_OUT:], rng))
    quantized, _ = quantized_graph(graph, images[HELD_OUT:])

    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.dat"):
        old.unlink()
    for name, content in nnef.write_files(quantized).items():
        (FOLDER / name).write_bytes(content)
    test = {"input": images[:HELD_OUT].astype(np.float32)}
    save_arrays(FOLDER / "test.npz", {**test, "labels": labels[:HELD_OUT].astype(np.uint8)})
    for name, model in (("float", graph), ("int8", nnef.read(FOLDER))):
        scores = real.evaluate(model, {"input": images[:HELD_OUT]})["logits"]
        print(f"{name}: {accuracy(scores, labels[:HELD_OUT]):.1%} of {HELD_OUT} held-out digits")


if __name__ == "__main__":
    main()
