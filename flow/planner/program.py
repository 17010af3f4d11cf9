"""The integer program: one option from each group, within a budget."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, linprog, milp
from scipy.sparse import csr_array

from nnef_fpga.flow.planner.options import KINDS, Option, vector
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.plan import Fold

_NODE_LIMIT = 100  # A limit on work, not on time, so that plans repeat.
_SHORTLIST = 12
_GAP = 0.015
# What each of `KINDS` counts for in a design's size. A DSP is cheaper than the LUTs that it saves.
_SIZE = np.array([1.0, 0.1, 30.0, 120.0, 0.5, 480.0])
_OVERSHOOT_PENALTIES = (1e3, 1e3, 2e5, 4e5, 4e3, 2e6)

Groups = Mapping[Hashable, Sequence[Option]]
Solution = dict[Hashable, Fold]
"""The chosen fold of each group, with its DSPs."""
_Picks = dict[Hashable, list[tuple[int, int | None]]]
"""For each option, the variables that choose it and that count its trades for DSPs."""


@dataclass(frozen=True)
class Latency:
    """Asks for a short longest path through `sources`, a cycle of which is worth `luts`."""

    sources: Mapping[Hashable, Sequence[Hashable]]
    luts: float


def size(resources: Resources) -> float:
    """The one figure by which designs are compared for size."""
    return float(_SIZE @ vector(resources))


class _Program:
    def __init__(self) -> None:
        self.costs: list[float] = []
        self.uppers: list[float] = []
        self.whole: list[bool] = []
        self.rows: list[tuple[dict[int, float], float, bool]] = []
        """Terms, the most that their sum may be, and whether it must be exactly that."""

    def variable(self, cost: float, upper: float, *, whole: bool) -> int:
        self.costs.append(cost)
        self.uppers.append(upper)
        self.whole.append(whole)
        return len(self.costs) - 1

    def _constraints(self) -> tuple[csr_array, np.ndarray, np.ndarray]:
        entries = [
            (value, row, column)
            for row, (terms, _, _) in enumerate(self.rows)
            for column, value in terms.items()
        ]
        values, *places = zip(*entries, strict=True)
        _, limits, equal = zip(*self.rows, strict=True)
        rows = csr_array((values, places), shape=(len(self.rows), len(self.costs)), dtype=float)
        return rows, np.array(limits, float), np.array(equal)

    def relax(self) -> OptimizeResult:
        """Solves with no variable held to whole numbers."""
        rows, limits, equal = self._constraints()
        bounds = [(0, upper) for upper in self.uppers]
        return linprog(self.costs, rows[~equal], limits[~equal], rows[equal], limits[equal], bounds)

    def solve(self, groups: Sequence[Sequence[int]]) -> np.ndarray | None:
        """Of each group of variables, only those that the relaxation likes best are searched."""
        relaxed = self.relax()
        if relaxed.x is None:
            return None
        rows, limits, equal = self._constraints()
        uppers = np.array(self.uppers, float)
        regrets = relaxed.lower.marginals - relaxed.x
        for group in map(np.array, groups):
            uppers[group[np.argsort(regrets[group], kind="stable")[_SHORTLIST:]]] = 0
        # With presolve, HiGHS can loop for ever on these programs, past any limit.
        options = {"node_limit": _NODE_LIMIT, "mip_rel_gap": _GAP, "presolve": False}
        return milp(
            self.costs,
            integrality=self.whole,
            bounds=Bounds(0, uppers),
            constraints=LinearConstraint(rows, np.where(equal, limits, -np.inf), limits),
            options=options,
        ).x


def might_fit(groups: Groups, budget: Resources, ddr_bytes: float) -> bool:
    """A quick test that lets options mix: false only if `choose` would find nothing."""
    if not all(groups.values()):
        return False
    return _formulate(groups, budget, ddr_bytes, elastic=False)[0].relax().x is not None


def choose(
    groups: Groups,
    budget: Resources,
    *,
    ddr_bytes: float = np.inf,
    latency: Latency | None = None,
    elastic: bool = False,
) -> Solution | None:
    """The smallest choice that fits, or None.

    If `elastic`, there is always one: that which passes the budget by least.
    """
    if not all(groups.values()):
        return None
    program, picks = _formulate(groups, budget, ddr_bytes, elastic=elastic)
    if latency:
        _add_paths(program, groups, picks, latency)
    values = program.solve([[pick for pick, _ in group] for group in picks.values()])
    if values is None:
        return None
    folds = {}
    for key, options in groups.items():
        index = int(np.argmax([values[pick] for pick, _ in picks[key]]))
        option, trades = options[index], picks[key][index][1]
        dsps = 0 if trades is None else int(values[trades] + 1e-4) * option.trade.step.dsp
        folds[key] = option.fold.model_copy(update={"dsps": dsps})
    return folds


def _formulate(
    groups: Groups, budget: Resources, ddr_bytes: float, *, elastic: bool
) -> tuple[_Program, _Picks]:
    program = _Program()
    usage: list[dict[int, float]] = [{} for _ in range(len(KINDS) + 1)]
    picks: _Picks = {}

    def use(amounts: np.ndarray, ddr: float, upper: float, *, whole: bool) -> int:
        column = program.variable(float(amounts @ _SIZE), upper, whole=whole)
        for terms, amount in zip(usage, (*amounts, ddr / max(ddr_bytes, 1)), strict=True):
            if amount:
                terms[column] = amount
        return column

    for key, options in groups.items():
        picks[key] = []
        for option in options:
            pick, trades = use(vector(option.resources), option.ddr_bytes, 1, whole=True), None
            if option.trade.times:
                trades = use(vector(option.trade.step), 0, option.trade.times, whole=elastic)
                program.rows.append(({trades: 1, pick: -option.trade.times}, 0, False))
            picks[key].append((pick, trades))
        program.rows.append(({pick: 1 for pick, _ in picks[key]}, 1, True))
    for terms, penalty in zip(usage, _OVERSHOOT_PENALTIES if elastic else (), strict=False):
        terms[program.variable(penalty, np.inf, whole=False)] = -1
    program.rows += [(t, most, False) for t, most in zip(usage, (*vector(budget), 1), strict=True)]
    return program, picks


def _add_paths(program: _Program, groups: Groups, picks: _Picks, latency: Latency) -> None:
    """Times are in LUTs, to keep the numbers of the program alike in size."""
    final = next(reversed(list(groups)))
    done = {key: program.variable(key == final, np.inf, whole=False) for key in groups}
    for key, options in groups.items():
        own = {done[key]: -1.0}
        for (pick, _), option in zip(picks[key], options, strict=True):
            own[pick] = option.lag_cycles * latency.luts
        for before in [{done[source]: 1.0} for source in latency.sources[key]] or [{}]:
            program.rows.append((own | before, 0, False))
