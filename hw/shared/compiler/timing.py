"""Predicts when each instruction finishes.

The units are taken as flows that share DDR's rate, joined by the queue of parameters and by each
instruction's `After`. Time jumps from one change of any rate to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, Protocol

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.compiler.program import Program
from nnef_fpga.hw.shared.config import BANKS, Engine
from nnef_fpga.hw.shared.cycles import FINISH_CYCLES, walk_cycles
from nnef_fpga.hw.shared.instructions import After, Compute, Stage, Transfer
from nnef_fpga.hw.shared.stages.softmax import SOFTMAX_CYCLES, word_cycles

_BURST_BEATS = 16
_BURSTS_IN_FLIGHT = 8
_START_CYCLES = 35
_TRANSFER_CYCLES = 18
_EPSILON = 1e-6


class Ddr(Protocol):
    """For all ports together, reads and writes."""

    @property
    def bytes_per_cycle(self) -> float: ...
    @property
    def latency_cycles(self) -> int: ...


class Work(NamedTuple):
    """What a `Compute`'s passes take: cycles from the first walk on, and before it.

    `taps` and `writes` are the mean words that are read and written a cycle.
    """

    cycles: int
    setup: int
    taps: float
    writes: float


@dataclass(frozen=True)
class Timeline:
    """The cycle at which each `Compute` has finished, and at which the frame has."""

    computes: Sequence[float]
    end: float


def words_per_cycle(engine: Engine, ddr: Ddr) -> float:
    """The most in one direction."""
    return min(min(ddr.bytes_per_cycle, engine.ports * engine.port_bytes) / engine.lanes, 1)


def _pace(engine: Engine, ddr: Ddr, transfer: Transfer) -> float:
    """Words a cycle. Short runs are held down by the bursts that can be in flight."""
    burst = max(_BURST_BEATS * engine.port_bytes // engine.lanes, 1)
    cycles = max((ddr.latency_cycles + 10) / (_BURSTS_IN_FLIGHT * engine.ports), 2)
    bursts = ceil_div(transfer.words, burst)
    if transfer.stage == Stage.SOFTMAX:
        return transfer.words / (transfer.words * word_cycles(engine) + SOFTMAX_CYCLES)
    return min(words_per_cycle(engine, ddr), transfer.words / (bursts * cycles))


def _free_share(step: int, busy_banks: float) -> float:
    """The words a cycle that a transfer gets, in order, beside a walk with this step."""
    busy = min(busy_banks / (BANKS - 1), 1)
    if step % BANKS == 1:
        return 1
    if step % 2:
        return 1 - busy * 2 / 3
    return 1 - busy**2 * 0.98


def _shares(total: float, wishes: Sequence[float]) -> list[float]:
    """Evenly, but to none more than it wishes."""
    shares = [0.0] * len(wishes)
    for rank, n in enumerate(sorted(range(len(wishes)), key=wishes.__getitem__)):
        shares[n] = min(wishes[n], total / (len(wishes) - rank))
        total -= shares[n]
    return shares


class _Unit:
    """Works through `amounts`; each may begin `leads[n]` after its waits hold."""

    def __init__(
        self, afters: list[After], amounts: list[int], leads: list[int], tail: int
    ) -> None:
        self._afters, self._amounts, self._leads, self._tail = afters, amounts, leads, tail
        self.finished: list[float] = []
        self.left = float(amounts[0]) if amounts else 0.0
        self.free = 0.0

    @property
    def done(self) -> bool:
        return len(self.finished) == len(self._amounts)

    def begins(self, start: float, units: Sequence["_Unit"]) -> float:
        if self.done:
            return inf
        number = len(self.finished)
        after = self._afters[number]
        for unit, count in zip(units, (after.loads, after.computes, after.stores), strict=True):
            if count > len(unit.finished):
                return inf
            start = max(start, unit.finished[count - 1] if count else 0)
        return max(start + self._leads[number], self.free)

    def advance(self, amount: float, now: float) -> bool:
        self.left -= amount
        if not amount or self.left > _EPSILON:
            return False
        self.finished.append(now + self._tail)
        self.left = 0 if self.done else self._amounts[len(self.finished)]
        return True


def _transfers(transfers: Sequence[Transfer], lead: int, tail: int) -> _Unit:
    amounts = [each.words * each.runs for each in transfers]
    return _Unit([each.after for each in transfers], amounts, [lead] * len(amounts), tail)


def predict(engine: Engine, ddr: Ddr, program: Program, works: Sequence[Work]) -> Timeline:
    """Each `Compute` has one `Fetch`, and one of `works`."""
    latency, start = ddr.latency_cycles, 2 * ddr.latency_cycles + _START_CYCLES
    fetch = _transfers(program.fetches, latency + _TRANSFER_CYCLES, 0)
    load = _transfers(program.loads, latency + _TRANSFER_CYCLES, 0)
    store = _transfers(program.stores, _TRANSFER_CYCLES, latency + _BURST_BEATS)
    afters = [each.after for each in program.computes]
    compute = _Unit(afters, [w.cycles for w in works], [w.setup for w in works], FINISH_CYCLES)
    counted, units = (load, compute, store), (fetch, load, store, compute)
    lists: tuple[Sequence[Transfer], ...] = program.fetches, program.loads, program.stores
    now = queued = 0.0
    while not all(unit.done for unit in counted):
        begins = [unit.begins(start, counted) for unit in units]
        active = [at <= now + _EPSILON for at in begins]
        wishes = [
            _pace(engine, ddr, each[len(unit.finished)]) if on else 0
            for each, unit, on in zip(lists, units, active, strict=False)
        ]
        appetite = 0.0
        if active[3]:
            number = len(compute.finished)
            work, running = works[number], program.computes[number]
            appetite = program.fetches[number].words / work.cycles
            source_step, target_step = _steps(running)
            wishes[1] = min(wishes[1], _free_share(target_step, work.writes * (BANKS - 1)))
            wishes[2] = min(wishes[2], _free_share(source_step, work.taps))
        if queued >= engine.queue_words - _EPSILON:
            wishes[0] = min(wishes[0], appetite)
        wishes[:2] = _shares(words_per_cycle(engine, ddr), wishes[:2])
        rates = _shares(ddr.bytes_per_cycle / engine.lanes, wishes)
        starved = queued <= _EPSILON and rates[0] < appetite
        rates.append(rates[0] / appetite if starved else float(active[3]))
        filling = 0 if starved else rates[0] - appetite
        events = [at - now for at, on in zip(begins, active, strict=True) if not on]
        events += [unit.left / rate for unit, rate in zip(units, rates, strict=True) if rate]
        if abs(filling) > _EPSILON**2:
            events.append(((engine.queue_words if filling > 0 else 0) - queued) / filling)
        span = min(events)
        if span == inf:
            raise RuntimeError("the program waits for itself")
        now, queued = now + span, queued + filling * span
        for unit, rate in zip(units, rates, strict=True):
            if unit.advance(rate * span, now) and unit is compute and not compute.done:
                number = len(compute.finished)
                hidden = walk_cycles(program.computes[number - 1].pixels)
                compute.free = now + max(works[number].setup - hidden, 0)
        if fetch.done or len(fetch.finished) > len(compute.finished):
            queued = max(queued, 2 * _EPSILON)  # Rounding must not starve what has all its words.
    return Timeline(compute.finished, max(unit.finished[-1] for unit in counted if unit.finished))


def _steps(compute: Compute) -> tuple[int, int]:
    axis = compute.columns if compute.columns.count > 1 else compute.rows
    return axis.source_step, axis.target_step
