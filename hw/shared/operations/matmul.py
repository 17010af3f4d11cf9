"""A product of two matrices, of which the second is fetched as the array's weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.instructions import Stage
from nnef_fpga.hw.shared.operations.kernels import Site
from nnef_fpga.hw.shared.operations.operation import (
    CONSTANT,
    Box,
    Operation,
    Refused,
    Run,
    Splice,
    Step,
    Sweep,
    Tensor,
)
from nnef_fpga.hw.shared.passes import Matrix, Mode
from nnef_fpga.quant.network import MatMul


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixProduct(Operation):
    """The `matrix` in its second input is stored in `scratch`, where its kernels' splices lie."""

    matrix: Box

    def set_aside(self, box: Box) -> Box:
        return self.matrix

    def read_by(self, sweep: Sweep, blocks: range, source: Tensor) -> Box:
        return source.whole if source is self.inputs[1] else super().read_by(sweep, blocks, source)


def _in_bytes(number: int) -> list[int]:
    """Equal signed bytes whose sum is `number`, which lies in -127..128. Zero takes none."""
    return [64, 64] if number == 128 else [number] * bool(number)


def matrix_product(site: Site, layer: MatMul, starts: Sequence[int]) -> Operation:
    """`(a - p) * (b - q)` is `a * b`, less `p * b` and `q * a`, and a constant.

    Each matrix lies in its input from block `starts[n]` on. The second one's bytes must be signed.
    If it is transposed, its spare lanes must be zero.
    """
    (first, second), lanes, heads = site.inputs, site.engine.lanes, layer.heads
    if layer.transposed and not site.engine.transposes:
        raise Refused("it transposes a matrix, and this engine cannot")
    if first.width % heads:
        raise Refused(f"its {heads} heads do not divide a row of {first.width} pixels")
    p, q = (zero - offset for zero, offset in zip(layer.zero_points, site.offsets, strict=True))
    fills, factors = _in_bytes(-p), _in_bytes(-q)
    # A square is fetched whole, so the last may reach beyond the matrix.
    spare_rows = ceil_div(lanes * heads, second.width)
    scratch = replace(second, height=second.height + spare_rows, order="planes")
    plane, summed = scratch.height * scratch.width, layer.inputs[0].channels
    words, origin = ceil_div(summed, lanes), starts[1] * plane

    def steps(head: int, block: int) -> list[Step]:
        taps, weights, splices = [], [], []
        for word in range(words):
            depth = min(summed - word * lanes, lanes)
            if layer.transposed:
                start = origin + word * plane + block * lanes * heads + head
                splice = Splice(start, lanes, heads, Stage.TRANSPOSE)
            else:
                splice = Splice(origin + block * plane + word * lanes * heads + head, depth, heads)
            rows = np.repeat(np.arange(lanes)[:, None] < depth, lanes, axis=1)
            own, fetched = (0, starts[0] + word, 0, 0), 1 + len(fills)
            taps += [own, *[(CONSTANT, 0, 0, 0)] * len(fills), *[own] * len(factors)]
            weights += [rows * factor for factor in (*[0] * fetched, *factors)]
            splices += [*[splice] * fetched, *[None] * len(factors)]
        return [Step(Mode.FIRST, np.array(taps), np.array(weights), splices)]

    taps = words * (1 + len(fills) + len(factors))
    sweeps = [
        Sweep(
            Run(first.height),
            Run(first.width // heads, head, heads, head, heads),
            site.kernel(partial(steps, head), taps, Matrix.DENSE),
        )
        for head in range(heads)
    ]
    rounding = partial(site.fit, layer, layer.rounding, summed * p * q)
    fill = (fills[0] if fills else 0) + 128 * site.unsigned
    blocks = range(starts[1], starts[1] + ceil_div(layer.inputs[1].channels, lanes))
    plain = replace(site.operation(sweeps, rounding), fill=fill, scratch=scratch)
    return MatrixProduct(**vars(plain), matrix=second.whole._replace(blocks=blocks))
