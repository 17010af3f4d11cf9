"""The operations of layers that compute: convolutions, pools, sums and products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from math import gcd

import numpy as np

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.config import ADDRESS_BITS, Engine
from nnef_fpga.hw.shared.fitting import Fitted, fit_rounding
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
from nnef_fpga.hw.shared.passes import Matrix, Mode
from nnef_fpga.hw.shared.sums import fit_add
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.network import Ints


@dataclass(frozen=True)
class Site:
    """Where a layer stands. The codes of input `n` exceed what the array reads by `offsets[n]`."""

    engine: Engine
    name: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    unsigned: bool
    offsets: tuple[int, ...]

    def operation(self, sweeps: Sequence[Sweep], rounding: Callable[[], Fitted]) -> Operation:
        """Its constant taps read 1."""
        return Operation(
            layers=(self.name,),
            inputs=self.inputs,
            output=self.output,
            sweeps=sweeps,
            rounding=cache(rounding),
            unsigned=self.unsigned,
            fill=1 + 128 * self.unsigned,
        )

    def each_pixel(self, kernel: Kernel) -> list[Sweep]:
        return [Sweep(Run(self.output.height), Run(self.output.width), kernel)]

    def in_block(self, values: Ints, block: int) -> Ints:
        """A block's share of the last axis, with zeros for the spare lanes."""
        lanes = self.engine.lanes
        share = values[..., block * lanes : (block + 1) * lanes]
        padded = np.zeros((*share.shape[:-1], lanes), np.int64)
        padded[..., : share.shape[-1]] = share
        return padded

    def kernel(self, steps: Callable[[int], Sequence[Step]], taps: int, matrix: Matrix) -> Kernel:
        return Kernel(steps, ceil_div(taps, self.engine.slots), matrix)

    def fit(self, layer: net.Layer, rounding: net.Rounding, offset: Ints | int) -> Fitted:
        low, high = accumulator_bounds(layer)
        return fit_rounding(rounding, low, high, offset=offset, slopes=self.engine.slopes)


def weighted(taps: Ints, weights: Ints, mode: Mode = Mode.FIRST) -> list[Step]:
    """The steps of a sum whose weights may have any width. Taps that weigh nothing are left out."""
    least, most = weights.min(), weights.max()
    if least < -256 or most > 254:
        low = (weights + 128) % 256 - 128
        return weighted(taps, (weights - low) >> 8, mode) + weighted(taps, low, Mode.UP)
    if least < -128 or most > 127:
        # Few weights of a filter with a zero point lie outside, so few taps are read twice.
        inner = weights.clip(-128, 127)
        taps, weights = np.concatenate([taps, taps]), np.concatenate([inner, weights - inner])
    used = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1)).tolist() or [0]
    return [Step(mode, taps[used], weights[used])]


def _taps(rows: Ints, columns: Ints, blocks: Ints) -> Ints:
    row, column, block = (a.ravel() for a in np.meshgrid(rows, columns, blocks, indexing="ij"))
    return np.stack([0 * block, block, row, column], axis=1)


def _offsets(window: net.Window) -> list[Ints]:
    return [np.arange(n) * step for n, step in zip(window.size, window.dilation, strict=True)]


def runs_of(window: net.Window, output: net.Stream) -> list[Run]:
    axes = (output.height, output.width), window.size, window.stride, window.dilation, window.before
    return [
        Run(length, 0, 1, -before, stride * (length > 1), (size - 1) * dilation)
        for length, size, stride, dilation, before in zip(*axes, strict=True)
    ]


def _slide(
    site: Site, layer: net.Windowed, kernel: Kernel, rounding: Callable[[], Fitted]
) -> Operation:
    rows, columns = runs_of(layer.window, layer.output)
    operation = site.operation([Sweep(rows, columns, kernel)], rounding)
    mixes = isinstance(layer, net.Conv)
    return replace(operation, fill=int(layer.fill[0]), reach="all" if mixes else "block")


def _fit_filter(site: Site, layer: net.Conv | net.Depthwise) -> Fitted:
    totals = layer.weights.reshape(len(layer.weights), -1).sum(axis=1)
    return site.fit(layer, layer.rounding, site.offsets[0] * totals)


def convolution(site: Site, layer: net.Conv) -> Operation:
    lanes, source = site.engine.lanes, site.inputs[0]
    if source.order == "dense":
        return _on_dense_rows(site, layer)

    def steps(block: int) -> list[Step]:
        weights = np.zeros((*layer.window.size, source.blocks * lanes, lanes), np.int64)
        weights[:, :, : source.channels] = site.in_block(np.moveaxis(layer.weights, 0, -1), block)
        rows, columns = _offsets(layer.window)
        taps = _taps(rows, columns, np.arange(source.blocks))
        return weighted(taps, weights.reshape(-1, lanes, lanes))

    kernel = site.kernel(steps, layer.window.taps * source.blocks, Matrix.DENSE)
    return _slide(site, layer, kernel, partial(_fit_filter, site, layer))


def _on_dense_rows(site: Site, layer: net.Conv) -> Operation:
    """A word holds several pixels, so a window takes few. Its place in them repeats by phases."""
    lanes, channels = site.engine.lanes, layer.inputs[0].channels
    rows, columns = runs_of(layer.window, layer.output)
    row_taps, column_taps = _offsets(layer.window)
    pace = layer.window.stride[1] * channels
    phases = lanes // gcd(lanes, pace)

    def steps(places: Ints, block: int) -> list[Step]:
        words = int(places[-1]) // lanes + 1
        weights = np.zeros((len(row_taps), words * lanes, lanes), np.int64)
        share = site.in_block(np.moveaxis(layer.weights, 0, -1), block)
        weights[:, places] = share.reshape(len(row_taps), -1, lanes)
        taps = _taps(row_taps, np.arange(words), np.arange(1))
        return weighted(taps, weights.reshape(-1, lanes, lanes))

    sweeps = []
    for phase in range(min(phases, columns.length)):
        word, lane = divmod(columns.source * channels + phase * pace, lanes)
        places = lane + np.add.outer(column_taps * channels, np.arange(channels)).ravel()
        taps = len(row_taps) * len(set((places // lanes).tolist()))
        length, reach = ceil_div(columns.length - phase, phases), int(places[-1]) // lanes
        run = Run(length, phase, phases, word, phases * pace // lanes, reach)
        sweeps.append(Sweep(rows, run, site.kernel(partial(steps, places), taps, Matrix.DENSE)))
    operation = site.operation(sweeps, partial(_fit_filter, site, layer))
    return replace(operation, fill=int(layer.fill[0]))


def depthwise(site: Site, layer: net.Depthwise) -> Operation:
    def steps(block: int) -> list[Step]:
        weights = site.in_block(layer.weights.reshape(len(layer.weights), -1).T, block)
        rows, columns = _offsets(layer.window)
        return weighted(_taps(rows, columns, np.array([block])), weights)

    kernel = site.kernel(steps, layer.window.taps, Matrix.DIAGONAL)
    return _slide(site, layer, kernel, partial(_fit_filter, site, layer))


def _reduction(site: Site, taps: Callable[[int], Ints], count: int, function: str) -> Kernel:
    """The least code is found as the largest of the negated ones."""
    ones = np.full((count, site.engine.lanes), -1 if function == "min" else 1)
    if function == "sum":
        return site.kernel(lambda block: [Step(Mode.FIRST, taps(block), ones)], count, Matrix.KEPT)

    def steps(block: int) -> list[Step]:
        each = enumerate(taps(block))
        return [Step(Mode.LARGEST if n else Mode.FIRST, tap[None], ones[:1]) for n, tap in each]

    return Kernel(steps, count, Matrix.KEPT)


def _fit_reduction(
    site: Site, function: str, count: int, rounding: net.Rounding, low: Ints, high: Ints
) -> Fitted:
    offset = site.offsets[0] * (count if function == "sum" else 1)
    if function != "min":
        return fit_rounding(rounding, low, high, offset=offset, slopes=site.engine.slopes)
    if rounding is None:
        ones, zeros = (Fraction(1),) * len(low), (Fraction(0),) * len(low)
        rounding = net.Linear(ones, zeros, tuple(low.tolist()), tuple(high.tolist()))
    if isinstance(rounding, net.Linear):
        rounding = replace(rounding, slope=tuple(-slope for slope in rounding.slope))
    else:
        rounding = net.Staircase(1 - rounding.thresholds[:, ::-1], rounding.codes[:, ::-1])
    return fit_rounding(rounding, -high, -low, offset=-offset, slopes=site.engine.slopes)


def pool(site: Site, layer: net.Pool | net.GlobalPool) -> Operation:
    source = layer.inputs[0]
    whole = net.Window(size=(source.height, source.width))
    window = layer.window if isinstance(layer, net.Pool) else whole
    if window.taps >= 1 << ADDRESS_BITS:
        raise Refused(f"its window of {window.taps:,} pixels is more than an engine's memory holds")

    def taps(block: int) -> Ints:
        rows, columns = _offsets(window)
        return _taps(rows, columns, np.array([block]))

    def rounding() -> Fitted:
        low, high = accumulator_bounds(layer)
        return _fit_reduction(site, layer.function, window.taps, layer.rounding, low, high)

    kernel = _reduction(site, taps, window.taps, layer.function)
    if isinstance(layer, net.Pool):
        return _slide(site, layer, kernel, rounding)
    rows, columns = runs_of(window, layer.output)
    return replace(site.operation([Sweep(rows, columns, kernel)], rounding), reach="block")


def _same_word(inputs: Sequence[int], block: int) -> Ints:
    return np.array([(number, block, 0, 0) for number in inputs])


def _by_word(site: Site, kernel: Kernel, rounding: Callable[[], Fitted]) -> Operation:
    return replace(site.operation(site.each_pixel(kernel), rounding), reach="word")


def extremum(site: Site, layer: net.Extremum) -> Operation:
    low = np.full(layer.output.channels, min(stream.low for stream in layer.inputs))
    high = np.full(layer.output.channels, max(stream.high for stream in layer.inputs))
    kernel = _reduction(site, partial(_same_word, (0, 1)), 2, layer.function)
    return _by_word(site, kernel, partial(_fit_reduction, site, layer.function, 2, None, low, high))


def addition(site: Site, layer: net.Add) -> Operation:
    fitted = cache(partial(fit_add, layer, site.offsets, slopes=site.engine.slopes))
    count = len(layer.inputs)

    def steps(block: int) -> list[Step]:
        taps = _same_word([*range(count), CONSTANT], block)
        digits = [(np.vstack([d.weights, d.constant]), d.mode) for d in fitted()[0]]
        return [s for w, mode in digits for s in weighted(taps, site.in_block(w, block), mode)]

    passes = ceil_div(count, site.engine.slots) * min(count, 2)
    return _by_word(site, Kernel(steps, passes, Matrix.DIAGONAL), lambda: fitted()[1])


def product(site: Site, layer: net.Multiply) -> Operation:
    """`(a - p) * (b - q)` is `a * b`, less `q * a + p * b`, and a constant."""
    if not site.engine.products:
        raise Refused("it multiplies two tensors, and this engine has no multipliers for that")
    zeros = layer.zero_points - np.array(site.offsets)[:, None]
    if np.abs(zeros).max() > 254:
        raise Refused("its zero points lie far outside its codes")
    ones = np.ones((1, site.engine.lanes), np.int64)

    def steps(block: int) -> list[Step]:
        taps = _same_word((0, 1), block)
        linear = weighted(taps, site.in_block(-zeros[::-1], block), Mode.ADD)
        return [Step(Mode.FIRST, taps[:1], ones), Step(Mode.PRODUCT, taps[1:], ones), *linear]

    def centred_steps(block: int) -> list[Step]:
        """Where a pass has room for it, a constant tap of -1 takes the zero point away."""
        weights = [np.vstack([ones, site.in_block(zero, block)]) for zero in zeros]
        modes = enumerate((Mode.FIRST, Mode.PRODUCT))
        return [Step(mode, _same_word((n, CONSTANT), block), weights[n]) for n, mode in modes]

    if site.engine.slots > 1 and zeros.min() >= -128 and zeros.max() <= 127:
        kernel = Kernel(centred_steps, 2, Matrix.DIAGONAL)
        operation = _by_word(site, kernel, partial(site.fit, layer, layer.rounding, 0))
        return replace(operation, fill=128 * site.unsigned - 1)
    rounding = partial(site.fit, layer, layer.rounding, zeros[0] * zeros[1])
    return _by_word(site, Kernel(steps, 3, Matrix.DIAGONAL), rounding)


def channel_extremum(site: Site, layer: net.ChannelReduce) -> Operation:
    """A pass for each channel brings it to the first lane."""
    lanes, channels = site.engine.lanes, layer.inputs[0].channels

    def steps(_: int) -> list[Step]:
        picks = np.zeros((lanes, 1, lanes, lanes), np.int64)
        picks[:, 0, :, 0] = np.eye(lanes) * (-1 if layer.function == "min" else 1)
        return [
            Step(Mode.LARGEST if c else Mode.FIRST, _same_word([0], c // lanes), picks[c % lanes])
            for c in range(channels)
        ]

    low, high = accumulator_bounds(layer)
    rounding = partial(_fit_reduction, site, layer.function, channels, layer.rounding, low, high)
    return site.operation(site.each_pixel(Kernel(steps, channels, Matrix.DENSE)), rounding)


def channel_sum(site: Site, layer: net.ChannelReduce) -> Operation:
    channels = layer.inputs[0].channels
    fill, ones = np.zeros(channels, np.int64), np.ones((1, 1, 1, channels), np.int64)
    return convolution(
        site, net.Conv(layer.inputs, layer.output, net.Window(), fill, layer.rounding, ones)
    )
