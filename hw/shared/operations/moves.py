"""The operations of layers that only move codes: they go through the array, with weights of 1."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.fitting import Fitted
from nnef_fpga.hw.shared.operations.kernels import Site
from nnef_fpga.hw.shared.operations.operation import (
    CONSTANT,
    Kernel,
    Operation,
    Refused,
    Run,
    Step,
    Sweep,
    Tensor,
)
from nnef_fpga.hw.shared.passes import Matrix, Mode, Rescale
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Ints

_MOST_PHASES = 32
_MOST_SWEEPS = 4096


def require_few(sweeps: int) -> None:
    if sweeps > _MOST_SWEEPS:
        raise Refused("it moves its codes in too irregular a pattern")


def _move(site: Site, sweeps: Sequence[Sweep]) -> Operation:
    unchanged = Fitted([Rescale(zero=site.offsets[0])] * site.output.channels)
    return site.operation(sweeps, lambda: unchanged)


def _same_block(site: Site) -> Kernel:
    ones = np.ones((1, site.engine.lanes), np.int64)
    return Kernel(
        lambda block: [Step(Mode.FIRST, np.array([(0, block, 0, 0)]), ones)], 1, Matrix.KEPT
    )


def copy(site: Site) -> Operation:
    return replace(_move(site, site.each_pixel(_same_block(site))), reach="word")


def _gather(site: Site, sources: Ints) -> Kernel:
    """Each channel comes from `sources[channel]`, which is `(input, channel, row, column)`."""
    lanes = site.engine.lanes

    def steps(block: int) -> list[Step]:
        words = sources[block * lanes : (block + 1) * lanes].copy()
        words[:, 1], read = divmod(words[:, 1], lanes)
        taps, which = np.unique(words, axis=0, return_inverse=True)
        written = np.arange(len(words))
        weights = np.zeros((len(taps), lanes, lanes), np.int64)
        weights[which.ravel(), read, written] = 1
        straight = (read == written).all()
        return [Step(Mode.FIRST, taps, weights.sum(axis=1) if straight else weights)]

    first = steps(0)[0]
    return site.kernel(
        steps, len(first.taps), Matrix.DENSE if first.weights.ndim == 3 else Matrix.KEPT
    )


def concatenation(site: Site, layer: net.Concat) -> Operation:
    sources = [(n, c, 0, 0) for n, part in enumerate(layer.inputs) for c in range(part.channels)]
    return _move(site, site.each_pixel(_gather(site, np.array(sources))))


def selection(site: Site, layer: net.SelectChannels) -> Operation:
    sources = np.outer(layer.indices, (0, 1, 0, 0))
    return _move(site, site.each_pixel(_gather(site, sources)))


def progressions(pairs: Sequence[tuple[int, int]]) -> Iterator[Run]:
    """Runs that cover `(target, source)` pairs. A source of -1 shares a run only with its like."""
    start = 0
    while start < len(pairs):
        (target, source), stop, steps = pairs[start], start + 1, (1, 0)
        while stop < len(pairs) and (pairs[stop][1] < 0) == (source < 0):
            step = pairs[stop][0] - pairs[stop - 1][0], pairs[stop][1] - pairs[stop - 1][1]
            if stop > start + 1 and step != steps:
                break
            stop, steps = stop + 1, step
        yield Run(stop - start, target, steps[0], source, steps[1])
        start = stop


def _fewest_runs(sources: Ints, extent: int) -> list[Run]:
    pairs = list(enumerate(np.where((sources < 0) | (sources >= extent), -1, sources).tolist()))
    choices = (
        [run for phase in range(phases) for run in progressions(pairs[phase::phases])]
        for phases in range(1, min(_MOST_PHASES, ceil_div(len(pairs), 2)) + 1)
    )
    return min(choices, key=len)


def resampling(site: Site, layer: net.Resample) -> Operation:
    def constant(block: int) -> list[Step]:
        codes = site.in_block(layer.fill[None] - site.offsets[0], block)
        return [Step(Mode.FIRST, np.array([(CONSTANT, 0, 0, 0)]), codes)]

    source = site.inputs[0]
    rows = _fewest_runs(layer.rows, source.height)
    columns = _fewest_runs(layer.columns, source.width)
    require_few(len(rows) * len(columns))
    inside, outside = _same_block(site), Kernel(constant, 1, Matrix.DIAGONAL)
    sweeps = [
        Sweep(row, column, outside if min(row.source, column.source) < 0 else inside)
        for row in rows
        for column in columns
    ]
    return replace(_move(site, sweeps), reach="block")


def reshaping(site: Site) -> Operation:
    """Pixels whose codes start at the same channel of the input share a kernel."""
    source, output = site.inputs[0], site.output

    @cache
    def kernel(channel: int, column: int) -> tuple[Kernel, int, int]:
        pixels, channels = divmod(channel + np.arange(output.channels), source.channels)
        rows, columns = divmod(column + pixels, source.width)
        sources = np.stack([0 * rows, channels, rows, columns], axis=1)
        return _gather(site, sources), int(rows.max()), int(columns.max())

    sweeps = []
    for y in range(output.height):
        alike = defaultdict(list)
        for x in range(output.width):
            pixel, channel = divmod((y * output.width + x) * output.channels, source.channels)
            row, column = divmod(pixel, source.width)
            wraps = column + (channel + output.channels - 1) // source.channels >= source.width
            # Taps only count forwards, so those that go on in the next row count from column 0.
            alike[row, channel, column * wraps].append((x, column * (not wraps)))
        for (row, channel, column), pairs in alike.items():
            shared, down, across = kernel(channel, column)
            rows = Run(1, y, 1, row, 0, down)
            sweeps += [Sweep(rows, r._replace(reach=across), shared) for r in progressions(pairs)]
        require_few(len(sweeps))
    return _move(site, sweeps)


def with_broadcast(operation: Operation, number: int, source: Tensor) -> Operation:
    """A sum or product that reads `source`, whose one channel its input `number` repeats."""
    ((rows, columns, kernel),) = operation.sweeps

    def step(given: Step) -> Step:
        taps, lanes = given.taps.copy(), given.weights.shape[1]
        repeated = taps[:, 0] == number
        weights = given.weights[:, :, None] * np.eye(lanes, dtype=np.int64)
        weights[repeated] = 0
        taps[repeated, 1], weights[repeated, 0] = 0, given.weights[repeated]
        return Step(given.mode, taps, weights) if repeated.any() else given

    dense = Kernel(lambda block: list(map(step, kernel.steps(block))), kernel.passes, Matrix.DENSE)
    inputs = tuple(source if n == number else each for n, each in enumerate(operation.inputs))
    return replace(operation, inputs=inputs, sweeps=[Sweep(rows, columns, dense)], reach="all")
