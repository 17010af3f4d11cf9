"""Rounds weights so that their errors cancel on inputs like the samples.

Neighbouring pixels and channels move together, so the error of one weight can be made up for by
those that are not yet rounded. This is the method of GPTQ (Frantar et al., 2022).
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.structure import Product, products, readers
from nnef_fpga.quant.formats import Reals, ZeroPoint
from nnef_fpga.quant.real.windows import unrolled

_BLOCK = 288
"""Only so many of an output's weights make up for each other, which bounds time and memory."""

_ROWS = 4096
"""About so many of a product's input vectors are looked at, over all samples."""

_DAMPING = 0.01


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums of products of input pairs, as `[group, block, input, input]`, over `rows` vectors."""

    sums: NDArray[np.float32]
    rows: int

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.sums + other.sums, self.rows + other.rows)


def compensable(graph: g.Graph) -> dict[g.Node, Product]:
    """The convolutions and matrix products with a float filter that is theirs alone."""
    uses = readers(graph)
    return {
        node: product
        for node, product in products(graph).items()
        if len(uses[product.weights]) == 1
        and graph.tensors[product.weights].format is None
        and not all(graph.tensors[name].constant for name in node.inputs)
        and (
            isinstance(node.operation, g.Conv)
            or (
                isinstance(node.operation, g.MatMul)
                and prod(graph.tensors[product.weights].shape[:-2]) == 1
            )
        )
    }


def moments(
    graph: g.Graph, node: g.Node, product: Product, x: Reals, count: int, seed: int
) -> Moments:
    """Of the changing factor `x`, which holds some of `count` samples in all."""
    operation, shape = node.operation, graph.tensors[node.output].shape
    if isinstance(operation, g.Conv):
        windows = unrolled(operation, shape, x)
        rank = len(shape) - 2
        vectors = np.moveaxis(windows, range(-rank, 0), range(2, 2 + rank))
        places, groups = vectors.shape[: 2 + rank], operation.groups
    else:
        assert isinstance(operation, g.MatMul)
        data_first = node.inputs[1] == product.weights
        swap = operation.transpose_a if data_first else not operation.transpose_b
        vectors = x.swapaxes(-1, -2) if swap else x
        places, groups = vectors.shape[:-1], 1
    rows = min(prod(places), -(-_ROWS * len(x) // count))
    chosen = np.random.default_rng(seed).choice(prod(places), rows, replace=False)
    with np.errstate(over="ignore", invalid="ignore"):
        picked = vectors[np.unravel_index(chosen, places)].astype(np.float32)
        blocks = _in_blocks(picked.reshape(rows, groups, -1).swapaxes(0, 1))
        return Moments(blocks.swapaxes(-1, -2) @ blocks, rows)


def compensated_codes(
    weights: g.Tensor, axis: int, format: ZeroPoint, seen: Moments
) -> NDArray[np.int64] | None:
    """The codes, where `axis` counts outputs. None if the inputs were too large to square."""
    size = seen.sums.shape[-1]
    if not np.isfinite(seen.sums).all():
        return None
    sums = seen.sums.astype(np.float64)
    energies = np.einsum("...ii->...i", sums)
    # Few vectors show correlations that are only chance.
    energies += energies * min(size / seen.rows, 1) ** 2 + _DAMPING * energies.mean(
        -1, keepdims=True
    )
    energies[energies == 0] = 1
    # Entry [i, j] is how far weight j moves to make up for weight i, once those before are set.
    factor = np.linalg.cholesky(np.linalg.inv(sums), upper=True)
    shares = factor / np.einsum("...ii->...i", factor)[..., None]

    steps = np.moveaxis(real.constant(weights) / format.scale, axis, 0)
    rows = steps.reshape(len(sums), len(steps) // len(sums), -1)
    exact = np.ascontiguousarray(_in_blocks(rows).swapaxes(-1, -2))
    codes, errors = np.zeros(exact.shape), np.zeros(exact.shape)
    for n in range(size):
        wanted = exact[..., n, :] - (shares[..., None, :n, n] @ errors[..., :n, :])[..., 0, :]
        # A weight that was pruned stays zero, since hardware may leave it out.
        nearest = np.clip(np.floor(wanted + 0.5), *formats.code_range(format))
        codes[..., n, :] = nearest * (exact[..., n, :] != 0)
        errors[..., n, :] = wanted - codes[..., n, :]
    joined = codes.transpose(0, 3, 1, 2).reshape(*rows.shape[:2], -1)[..., : rows.shape[2]]
    return np.ascontiguousarray(np.moveaxis(joined.reshape(steps.shape), 0, axis), np.int64)


def _in_blocks(rows: NDArray[np.floating]) -> NDArray[np.floating]:
    """`[group, row, input]` as `[group, block, row, input]`, filled up with zeros."""
    depth = rows.shape[-1]
    blocks = -(-depth // _BLOCK)
    padded = np.pad(rows, [(0, 0), (0, 0), (0, -depth % blocks)])
    return padded.reshape(*rows.shape[:2], blocks, -1).swapaxes(1, 2)
