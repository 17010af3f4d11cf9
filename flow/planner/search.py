"""Finds the folds for one network: first the interval, then the latency, then the memories."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from math import isqrt
from typing import get_args

import numpy as np

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import (
    dataflow,
    interval_cycles,
    shared_resources,
    size_buffers,
    steady_cycles,
    total_resources,
)
from nnef_fpga.flow.planner.options import Catalogue, Option, from_vector, variants, vector
from nnef_fpga.flow.planner.passages import lag_cycles
from nnef_fpga.flow.planner.program import Latency, Solution, choose, might_fit
from nnef_fpga.flow.planner.schedule import Buffers
from nnef_fpga.flow.planner.tiles import retiled
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.emit.top import overhead_resources
from nnef_fpga.hw.parts.edge import links
from nnef_fpga.hw.plan import Fifo, Fold, LayerPlan, Storage

SLOWEST_CYCLES = 1 << 40

_PRECISION = 1.01  # Of the interval.
_DDR_MARGIN = 1.03  # Layers that compete for DDR can be a little slower than predicted.
_MOST_GROWTH = 16  # The most that one step of the search multiplies it by.
_SPEEDUPS = (1, 1.5, 3, 8)  # Beyond the interval's pace, for the sake of latency.
_QUICK_SPEEDUPS = (1, 1.15, 1.3, 1.5, 2)  # The same for a circuit's quick folds.
_IN_TURN = 5  # With a latency of so many intervals, layers mostly wait for each other.
_SLOWDOWNS = (1.14, 1.2)  # Of the interval, which are then tried.
_LATENCY_PRICE = 2  # A percent less latency is worth so many percent of the LUT budget.
_STREAMED_SPEEDUP = 3  # Beyond the interval's pace, tried first for layers that read DDR.
_PLACED_TILINGS = 3  # Of those that the local search finds, so many are costed in full.
_TRADE_ERROR = 0.007  # Of the budget. The integer program takes all of a layer's DSPs as alike.
_ATTEMPTS = 14  # At finding the least reserve.
_NEAR_ENOUGH = 1.08  # To an interval that did not fit: near enough to stop.


@dataclass(frozen=True)
class Fit:
    """A plan for each layer, and by how much they pass the budget, if they do."""

    layers: dict[str, LayerPlan]
    overshoot: Resources
    _timing: Callable[[], int]
    retiled: bool = False

    @cached_property
    def interval_cycles(self) -> int:
        """Worked out when asked for, since layers that compete for DDR must be simulated."""
        return self._timing()

    @property
    def fits(self) -> bool:
        return self.overshoot == Resources()


class Search:
    """Weights stay on chip unless `streaming`. Searches of one network share its `catalogues`."""

    def __init__(
        self, catalogues: Mapping[str, Catalogue], budget: Resources, *, ddr: Ddr, streaming: bool
    ) -> None:
        self._circuits = {name: catalogue.circuit for name, catalogue in catalogues.items()}
        self._catalogues, self._budget = catalogues, budget
        self._ddr, self._streaming = ddr, streaming
        self._placed: dict[tuple[Fold, ...], Fit] = {}
        self._options: dict[int, dict[Hashable, list[Option]]] = {}
        # What the options' own costs leave out, which is learnt by trying: FIFOs, mostly.
        self._reserve = overhead_resources(int(streaming))
        self._first_folds: Mapping[str, Fold] = {}
        """The first folds that were tried, before anything was held back."""

    def fastest(self, most_cycles: int = SLOWEST_CYCLES) -> Fit | None:
        """The least interval that fits, if that is at most `most_cycles`."""
        too_fast = max(circuit.layer.output.pixels for circuit in self._circuits.values()) - 1
        return self._with_least_reserve(
            lambda too_short: self._shortest_interval(max(too_fast, too_short), most_cycles)
        )

    def retiled(self, fit: Fit, effort: float) -> Fit:
        """The result of `fastest`, or a clearly faster design with other tiles or compression."""
        computing = max(
            self._ddr.paced_cycles(c, self._first_folds[name]) for name, c in self._circuits.items()
        )
        if not self._streaming or fit.interval_cycles <= computing * _PRECISION:
            return fit
        variations = retiled(self._circuits, self._first_folds, self._budget, self._ddr, effort)
        fits = islice((each for each in map(self._place, variations) if each.fits), _PLACED_TILINGS)
        best = min(fits, key=lambda each: each.interval_cycles, default=fit)
        if best.interval_cycles * _PRECISION < fit.interval_cycles:
            return replace(best, retiled=True)
        return self._compressed(fit)

    def _compressed(self, fit: Fit) -> Fit:
        """Spends spare LUTs on compression, if layers then wait less for each other at the DDR."""
        layers = fit.layers
        for name, circuit in self._circuits.items():
            if other := circuit.compressed(layers[name]):
                tried = layers | {name: other}
                if total_resources(self._circuits, tried).lut_sites <= self._budget.lut:
                    layers = tried
        placed = fit if layers is fit.layers else self._place(layers)
        return placed if placed.fits and placed.interval_cycles < fit.interval_cycles else fit

    def smallest(self, cycles: int) -> Fit | None:
        """The smallest design with an interval of at most `cycles`."""
        pace = cycles
        while fit := self._with_least_reserve(partial(self._at, pace)):
            competing = sum(layer.weights == "ddr" for layer in fit.layers.values()) > 1
            most = int(cycles / _DDR_MARGIN) if competing else cycles
            if fit.interval_cycles <= most:
                break
            # Layers wait for each other at the DDR, so each must be faster.
            pace = self._steady_cycles(fit.layers) * most // fit.interval_cycles
        return fit

    def _at(self, interval: int, too_short: int = 0) -> Solution | None:
        if interval < 1:
            return None
        traffic = self._ddr.bytes_per_cycle * interval
        groups = self._groups(interval)
        if self._streaming:
            # Streamed layers with time to spare hold their tiles briefly, and make up for the
            # waits that they cause each other.
            faster = {
                name: [option for option in groups[name] if not option.ddr_bytes]
                + [option for option in options if option.ddr_bytes]
                for name, options in self._groups(interval, _STREAMED_SPEEDUP).items()
            }
            if solution := choose(faster, self._room(), ddr_bytes=traffic):
                return solution
        return choose(groups, self._room(), ddr_bytes=traffic)

    def _shortest_interval(self, too_fast: int, most_cycles: int) -> Solution | None:
        """Bisects on the relaxed program, then slows down until whole options fit."""
        if not self.might_fit(most_cycles):
            return None
        interval = most_cycles
        while interval > max(too_fast * _PRECISION, too_fast + 1):
            middle = max(min(isqrt(interval * too_fast), too_fast * _MOST_GROWTH), too_fast + 1)
            if self.might_fit(middle):
                interval = middle
            else:
                too_fast = middle
        step = 2 * (_PRECISION - 1)
        while not (solution := self._at(interval)) and interval < most_cycles:
            interval, step = min(int(interval * (1 + step)) + 1, most_cycles), step * 2
        return solution

    def _with_least_reserve(self, solve: Callable[[int], Solution | None]) -> Fit | None:
        """Finds the least reserve with which `solve` gives folds whose buffers fit too.

        `solve` is told an interval that is known to be too short.
        """
        best, too_short = None, 0
        too_little: Resources | None = None
        enough: Resources | None = None
        for attempt in range(_ATTEMPTS):
            solution = solve(too_short)
            fit = self._place(self._folds(solution)) if solution else None
            if fit and not self._first_folds:
                self._first_folds = fit.layers
            if fit and not fit.fits:
                too_little, too_short = (
                    self._reserve,
                    int(self._steady_cycles(fit.layers) / _PRECISION) - 1,
                )
                if enough is None or attempt % 4 == 3:
                    # Only a part at first, since a slower design has smaller FIFOs too.
                    self._reserve_more(fit, 0.5 + attempt / 4)
                    continue
            else:
                enough = self._reserve
                if fit and not (best and best[0].interval_cycles <= fit.interval_cycles):
                    best = fit, enough
            if too_little is None or (
                best and self._steady_cycles(best[0].layers) < too_short * _NEAR_ENOUGH
            ):
                break
            if best and attempt >= _ATTEMPTS // 2:
                break
            self._reserve = from_vector((vector(too_little) + vector(enough)) / 2)
        if best is None:
            return None
        fit, self._reserve = best
        return fit

    def nearest(self) -> Fit | None:
        """The design that passes the budget by least."""
        groups = self._groups(SLOWEST_CYCLES)
        solution = choose(groups, self._room(), elastic=True)
        return self._place(self._folds(solution)) if solution else None

    def _reserve_more(self, fit: Fit, share: float) -> None:
        """Holds back that share of what `fit` passes the budget by."""
        over = fit.overshoot
        self._reserve += Resources(
            lut=(over.lut + 20 * bool(over.lut)) * share,
            lutram=(over.lutram + 20 * bool(over.lutram)) * share,
            dsp=over.dsp,
            bram36=(over.bram36 + bool(over.bram36)) * share,
            carry4=(over.carry4 + 5 * bool(over.carry4)) * share,
            uram=over.uram,
        )

    def _groups(self, interval: int, speedup: float = 1) -> dict[Hashable, list[Option]]:
        if speedup == 1 and interval in self._options:
            return self._options[interval]
        traffic = self._ddr.bytes_per_cycle * interval * self._streaming
        cycles = max(int(interval / speedup), 1)
        groups: dict[Hashable, list[Option]] = {
            name: catalogue.options(
                self._most_cycles(name, cycles), interval=interval, ddr_bytes=traffic
            )
            for name, catalogue in self._catalogues.items()
        }
        return self._options.setdefault(interval, groups) if speedup == 1 else groups

    def _most_cycles(self, name: Hashable, cycles: int) -> int:
        """That a layer may work, if most may work `cycles`."""
        return cycles

    def _room(self) -> Resources:
        return from_vector(np.maximum(vector(self._budget - self._reserve), 0))

    def might_fit(self, interval: int = SLOWEST_CYCLES) -> bool:
        """A quick test, which is false only if no design with this interval fits."""
        # The input port rules out the shortest intervals, whose folds take longest to cost.
        port = next(iter(self._catalogues.values()))
        if interval < 1 or not port.options(interval, interval=interval, ddr_bytes=0):
            return False
        traffic = self._ddr.bytes_per_cycle * interval
        return might_fit(self._groups(interval), self._room(), traffic)

    def _steady_cycles(self, folds: Mapping[str, Fold]) -> int:
        return steady_cycles(self._circuits, folds, self._ddr)

    def _folds(self, solution: Solution) -> dict[str, Fold]:
        return {name: solution[name] for name in self._circuits}

    def with_less_latency(self, fit: Fit) -> Fit:
        """Spends what the interval leaves over on layers that lengthen the latency.

        Where layers mostly work one after another, a longer interval may buy much latency. A
        percent of latency then counts for two of the interval.
        """
        if fit.retiled:
            return fit  # The integer program would undo its tiles.
        interval, reserve = self._steady_cycles(fit.layers), self._reserve
        fits = [self._quickened(fit, interval, fit.interval_cycles)]
        if self._latency_cycles(fits[0]) > _IN_TURN * fit.interval_cycles:
            for slowdown in _SLOWDOWNS:
                self._reserve = reserve
                most_cycles = int(fit.interval_cycles * slowdown)
                fits.append(self._quickened(fit, int(interval * slowdown), most_cycles))
        return min(fits, key=lambda each: each.interval_cycles * self._latency_cycles(each) ** 2)

    def _latency_cycles(self, fit: Fit) -> int:
        return dataflow(self._circuits, fit.layers, self._ddr).latency_cycles()

    def _quickened(self, fit: Fit, interval: int, most_cycles: int) -> Fit:
        """With layers that each take `interval` at most; `fit` if that passes `most_cycles`."""
        tiers = [self._groups(interval, speedup) for speedup in _SPEEDUPS]
        groups: dict[Hashable, list[Option]] = {}
        sources: dict[Hashable, list[Hashable]] = {}
        for name, circuit in self._circuits.items():
            options = {option.fold: option for tier in tiers for option in tier[name]}
            for speedup in _QUICK_SPEEDUPS:
                cycles = self._most_cycles(name, int(interval / speedup))
                found = self._catalogues[name].quick_options(cycles, interval=interval)
                options |= {option.fold: option for option in found}
            lags: dict[tuple[int, ...], float] = {}
            groups[name] = []
            for fold, option in options.items():
                sizes = fold.lanes, fold.simd, fold.pe, fold.taps, fold.pixels, fold.tile
                shape = (*sizes, fold.unrolled, fold.planes)
                if shape not in lags:
                    lags[shape] = lag_cycles(circuit.timing(fold))
                groups[name].append(replace(option, lag_cycles=lags[shape]))
            inputs = () if circuit.feeds_back else circuit.layer.inputs
            sources[name] = [source.name for source in inputs]
        latency = Latency(sources, _LATENCY_PRICE * self._budget.lut / self._latency_cycles(fit))
        for attempt in range(_ATTEMPTS // 2):
            room, traffic = self._room(), self._ddr.bytes_per_cycle * interval
            if not (solution := choose(groups, room, ddr_bytes=traffic, latency=latency)):
                break
            quick = self._place(self._folds(solution))
            if quick.fits:
                return quick if quick.interval_cycles <= most_cycles else fit
            self._reserve_more(quick, 1.5 ** (attempt + 1))
        return fit

    def _place(self, folds: Mapping[str, Fold]) -> Fit:
        """Holding more back often leads to the same folds again."""
        key = tuple(folds.values())
        if key not in self._placed:
            fit = self._place_anew(folds, self._budget)
            over, budget = vector(fit.overshoot), vector(self._budget)
            if over.any() and (over <= budget * _TRADE_ERROR).all():
                again = self._place_anew(folds, self._budget - fit.overshoot * 2)
                fit = again if again.fits else fit
            self._placed[key] = fit
        return self._placed[key]

    def _place_anew(self, folds: Mapping[str, Fold], room: Resources) -> Fit:
        """Sizes the buffers for these folds, and chooses anew where memories and products go."""
        around = (own.resources_without_fifos for own in links(self._circuits, folds).values())
        fixed = sum(around, shared_resources(folds))
        buffers = size_buffers(self._circuits, folds, self._ddr)
        # Moving multipliers shifts the timing a little, and so the buffers: repeat until they hold.
        for _ in range(4):
            placements = self._placements(folds, buffers)
            placed = choose(placements, room - fixed, elastic=True) or {
                key: options[0].fold for key, options in placements.items()
            }
            folds = self._folds(placed)
            needed = size_buffers(self._circuits, folds, self._ddr)
            buffers, before = buffers.grown(needed), buffers
            if buffers == before:
                break
        layers = {}
        for name, fold in folds.items():
            fifos = tuple(
                Fifo(depth=depth, storage=placed[name, index].buffer)
                for index, depth in enumerate(buffers.fifos[name])
            )
            sizes = {"buffer_pixels": buffers.pixels[name], "fifos": fifos}
            layers[name] = LayerPlan.model_validate(dict(fold) | sizes)
        used = total_resources(self._circuits, layers)
        overshoot = from_vector(np.maximum(vector(used) - vector(self._budget), 0))
        timing = partial(interval_cycles, self._circuits, layers, self._ddr)
        return Fit(layers, overshoot, timing)

    def _placements(
        self, folds: Mapping[str, Fold], buffers: Buffers
    ) -> dict[Hashable, list[Option]]:
        groups: dict[Hashable, list[Option]] = {}
        for name, own in links(self._circuits, folds).items():
            fold = folds[name].model_copy(update={"buffer_pixels": buffers.pixels[name]})
            options = variants(self._circuits[name], fold, self._ddr)
            groups[name] = [replace(option, ddr_bytes=0) for option in options]
            for index, (edge, depth) in enumerate(zip(own.edges, buffers.fifos[name], strict=True)):
                storages = get_args(Storage)[: 1 + (depth > 32)]
                fifos = (Fifo(depth=depth, storage=storage) for storage in storages)
                groups[name, index] = [
                    Option(Fold(buffer=fifo.storage), edge.with_fifo(fifo).fifo_resources)
                    for fifo in fifos
                ]
        return groups
