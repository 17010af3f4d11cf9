"""What the circuits of convolutions and pools share."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TypeVar

from amaranth import Shape

from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import Circuit, Resources, Timing, ceil_div
from nnef_fpga.hw.engine.accumulator import Accumulation
from nnef_fpga.hw.engine.engine import Schedule, pass_cycles
from nnef_fpga.hw.engine.sweep import Sweep
from nnef_fpga.hw.engine.window import Reads
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.network import Conv, Pool, Window, Windowed

W = TypeVar("W", bound=Windowed)

MOST_RESULTS = 256
"""Accumulators that one requantizer may serve: more would need a deeper multiplexer."""

_sweep = lru_cache(maxsize=1 << 12)(Sweep)  # Layers of one geometry share its work.


class WindowedCircuit(Circuit[W]):
    """An `Engine`. Except in a `Conv`, channels are independent, and `pe` are read at once."""

    def __init__(self, layer: W) -> None:
        super().__init__(layer)
        self.source = layer.inputs[0]
        self.depthwise = not isinstance(layer, Conv)
        single = self.source.pixels == layer.output.pixels == 1 and layer.window == Window()
        self.is_dense = single and not self.depthwise
        self._fill = tuple(layer.fill.tolist())
        self._rounding_resources: dict[tuple[int, str], Resources] = {}

    @cached_property
    def requantization(self) -> Requantization:
        layer = self.layer
        return Requantization(layer.rounding, *accumulator_bounds(layer), layer.output)

    @abstractmethod
    def sum_shape(self) -> Shape: ...

    @abstractmethod
    def sum_latency(self, fold: Fold) -> int: ...

    def sweep(self, group: int) -> Sweep:
        source, output = self.source, self.layer.output
        extents = (source.height, source.width), (output.height, output.width)
        return _sweep(self.layer.window, *extents, group)

    def row_bytes(self) -> int:
        return self.sweep(1).least_pixels * self.source.channels * self.source.bits // 8

    def expands(self, fold: Fold) -> bool:
        taken, given = (s.pixels * s.channels * s.bits for s in (self.source, self.layer.output))
        return taken * fold.taps * fold.pixels < given

    def check(self, fold: Fold) -> None:
        output = self.layer.output
        limits = {
            "pe": ceil_div(output.channels, fold.lanes) * fold.lanes,
            "lanes": output.channels,
            "simd": 1 if self.depthwise else self.source.channels,
            "taps": self.layer.window.taps,
            "pixels": output.width,
            "tile": output.pixels,
        }
        for name, limit in limits.items():
            if getattr(fold, name) > limit:
                raise ValueError(f"{name} can be at most {limit}")
        if fold.pe % fold.lanes:
            raise ValueError(f"pe must be a multiple of lanes, which is {fold.lanes}")
        if fold.tile > 1 and fold.pixels > 1:
            raise ValueError("either tile or pixels must be 1")

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return (fold.pe if self.depthwise else fold.simd,)

    def steps(self, simd: int, taps: int) -> int:
        words = 1 if self.depthwise else ceil_div(self.source.channels, simd)
        return ceil_div(self.layer.window.taps, taps) * words

    def passes(self, fold: Fold) -> int:
        return ceil_div(self.layer.output.channels, fold.pe)

    def groups(self, fold: Fold) -> int:
        return ceil_div(self.layer.output.pixels, fold.pixels * fold.tile)

    def cycles(self, fold: Fold) -> int:
        beats = fold.pixels * fold.pe // fold.lanes
        one_pass = pass_cycles(self.steps(fold.simd, fold.taps), fold.tile, beats)
        writing = self.source.pixels * ceil_div(self.source.channels, self.input_lanes(fold)[0])
        return max(self.groups(fold) * self.passes(fold) * one_pass, writing)

    def completed(self, fold: Fold, cycles: int) -> Iterator[Fold]:
        """`fold` with the fewest requantizers that let it meet `cycles`, if any do.

        Its buffer is a guess: what a group needs, and what arrives while the group is worked on.
        """
        source, output, group = self.source, self.layer.output, fold.pixels * fold.tile
        for lanes in range(ceil_div(fold.pe * fold.pixels, MOST_RESULTS), fold.pe + 1):
            if fold.pe % lanes or fold.pe > ceil_div(output.channels, lanes) * lanes:
                continue
            candidate = fold.model_copy(update={"lanes": lanes})
            if lanes <= output.channels and self.cycles(candidate) <= cycles:
                arriving = ceil_div(group * source.pixels, output.pixels) + 1
                arriving += (self.layer.window.stride[0] - 1) * source.width * (output.height > 1)
                room = self.sweep(group).least_pixels + arriving
                yield candidate.model_copy(update={"buffer_pixels": room})
                return

    def schedule(self, fold: Fold) -> Schedule:
        reads = Reads(
            sweep=self.sweep(fold.pixels * fold.tile),
            fill=self._fill,
            bits=self.source.bits,
            simd=self.input_lanes(fold)[0],
            taps=fold.taps,
            pixels=fold.pixels,
            passes=self.passes(fold),
            depthwise=self.depthwise,
            storage=fold.buffer,
            buffer_pixels=fold.buffer_pixels,
            eager=self.is_dense and fold.simd < self.source.channels,
        )
        accumulation = Accumulation(
            shape=self.sum_shape(),
            largest=isinstance(self.layer, Pool) and self.layer.function == "max",
            pixels=fold.pixels,
            channels=fold.pe,
            lanes=fold.lanes,
            tile=fold.tile,
            steps=reads.steps,
            passes=reads.passes,
        )
        latencies = self.sum_latency(fold), self.requantization.latency(fold)
        return Schedule(reads, accumulation, self.layer.output, *latencies, fold.reorder)

    def resources(self, fold: Fold) -> Resources:
        key = fold.lanes, fold.requantizer
        if key not in self._rounding_resources:
            self._rounding_resources[key] = self.requantization.resources(fold)
        return self.schedule(fold).resources() + self._rounding_resources[key]

    def timing(self, fold: Fold) -> Timing:
        return self.schedule(fold).timing()
