"""The search for a network whose layers wait for their own results.

A lap of a cycle takes the sum of its layers' delays, so those layers must be faster than the
interval, and no others need be. The search gives them a pace of their own.
"""

from collections.abc import Hashable, Mapping
from functools import cache, partial
from math import ceil, log2

from nnef_fpga.flow.planner.cycles import Cycles
from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import dataflow
from nnef_fpga.flow.planner.options import Catalogue
from nnef_fpga.flow.planner.program import Solution
from nnef_fpga.flow.planner.search import SLOWEST_CYCLES, Fit, Search
from nnef_fpga.hw.block import Resources

_RUNGS_AN_OCTAVE = 2
_WORTH_SPEED = 1.04
"""Near the delays of its pipelines, a lap's last few cycles would double a cell's multipliers."""
_SLACK = 1.02  # By which layers outside the cycles are faster than those.


def search_for(
    catalogues: Mapping[str, Catalogue], budget: Resources, *, ddr: Ddr, streaming: bool
) -> Search:
    cycles = Cycles({name: catalogue.circuit for name, catalogue in catalogues.items()})
    if cycles.layers:
        return RecurrentSearch(catalogues, budget, cycles, ddr=ddr, streaming=streaming)
    return Search(catalogues, budget, ddr=ddr, streaming=streaming)


class RecurrentSearch(Search):
    def __init__(
        self,
        catalogues: Mapping[str, Catalogue],
        budget: Resources,
        cycles: Cycles,
        *,
        ddr: Ddr,
        streaming: bool,
    ) -> None:
        super().__init__(catalogues, budget, ddr=ddr, streaming=streaming)
        self._looping = cycles.layers
        self._laps = max((cell.laps for cell in cycles.cells), default=1)
        self._pace = SLOWEST_CYCLES
        """The most cycles a frame that a layer in a cycle may work."""

    def _set_pace(self, cycles: int) -> None:
        self._pace = cycles
        self._options.clear()

    def _most_cycles(self, name: Hashable, cycles: int) -> int:
        return min(cycles, self._pace) if name in self._looping else cycles

    def smallest(self, cycles: int) -> Fit | None:
        self._set_pace(cycles)
        while fit := self._with_least_reserve(partial(self._at, cycles)):
            if fit.interval_cycles <= cycles:
                return fit
            slowest = max(
                self._ddr.paced_cycles(self._circuits[name], fit.layers[name])
                for name in self._looping
            )
            self._set_pace(min(slowest, self._pace) * cycles // fit.interval_cycles)
            if not self._pace:
                break
        return None

    def fastest(self, most_cycles: int = SLOWEST_CYCLES) -> Fit | None:
        """Tries paces around the one that all layers could have, and takes the slowest good one."""
        even = self._shortest_interval(self._laps - 1, most_cycles)
        if even is None:
            return None
        steps = self._steady_cycles(self._folds(even)) / self._laps
        best = start = ceil(log2(steps) * _RUNGS_AN_OCTAVE)
        reserve = self._reserve

        @cache
        def fit(rung: int) -> tuple[Fit | None, Resources]:
            self._reserve = reserve
            return self._fastest_at(self._rung_cycles(rung), most_cycles), self._reserve

        def interval(rung: int) -> int:
            found = fit(rung)[0]
            return found.interval_cycles if found else SLOWEST_CYCLES

        # Buffers may keep the first from fitting.
        while not fit(best)[0] and best < start + 4 * _RUNGS_AN_OCTAVE:
            best += 1
        while best and fit(best)[0] and interval(best - 1) < interval(best):
            best -= 1
        least = interval(best)
        while interval(best + 1) <= least * _WORTH_SPEED and self._rung_cycles(best) < least:
            best += 1
        found, self._reserve = fit(best)
        self._set_pace(self._rung_cycles(best))
        return found

    def _rung_cycles(self, rung: int) -> int:
        """The same cycles a step, whatever the steps. A state takes one more."""
        return ceil(2 ** (rung / _RUNGS_AN_OCTAVE)) * (self._laps + (self._laps > 1))

    def _fastest_at(self, pace: int, most_cycles: int) -> Fit | None:
        """With the other layers as fast as the cycles then are, or as they can be."""
        self._set_pace(pace)

        def solve(too_short: int) -> Solution | None:
            if not (loose := self._at(most_cycles)):
                return None
            laps = dataflow(self._circuits, self._folds(loose), self._ddr).loop_cycles()
            return self._shortest_interval(max(int(laps / _SLACK), too_short), most_cycles)

        return self._with_least_reserve(solve)

    def retiled(self, fit: Fit, effort: float) -> Fit:
        return fit  # The local search knows nothing of laps.

    def with_less_latency(self, fit: Fit) -> Fit:
        """A cell's steps are most of the latency, and it is as fast as is worth its size."""
        return fit if self._laps > 1 else super().with_less_latency(fit)
