"""Chooses the groups and their cuts: the shortest path through the operations, in cycles."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import inf

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.compiler.buffers import Placed, least_words, place
from nnef_fpga.hw.shared.compiler.groups import WHOLE, Cuts, Group, Part
from nnef_fpga.hw.shared.compiler.timing import Ddr, words_per_cycle
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.cycles import FINISH_CYCLES
from nnef_fpga.hw.shared.operations.lowering import Lowered, blaming
from nnef_fpga.hw.shared.operations.operation import Refused
from nnef_fpga.hw.shared.operations.tiles import effort
from nnef_fpga.hw.shared.passes import TABLE_WORDS

_LONGEST_IN_BANDS = 8
"""Operations. Beyond that, what bands compute twice outweighs the traffic that they save."""
_FINER_CUTS = 3
"""How many cuts are tried beyond the first that fits, for their shorter first load."""
_TRAFFIC_WEIGHT = 0.1
"""Of a transfer's cycles, even where they are hidden: DDR also serves the processor."""
SPARE_WORDS = 1
"""At the end of the activation memory, for transfers that only keep the units in step."""


@dataclass(frozen=True, eq=False)
class _Choice:
    group: Group
    cuts: Cuts
    doubled: bool
    cycles: float
    cost: float


def _counts(extent: int, least: int = 1) -> Iterator[int]:
    count = min(least, extent)
    while count < extent:
        yield count
        count = max(count + 1, count * 5 // 4)
    yield extent


class Partition:
    def __init__(self, lowered: Lowered, engine: Engine, ddr: Ddr) -> None:
        self._operations, self._engine, self._ddr = lowered.operations, engine, ddr
        self._room = engine.memory_words - SPARE_WORDS
        self._last = {t: n for n, each in enumerate(self._operations) for t in each.inputs}
        self._last |= dict.fromkeys(lowered.outputs.values(), len(self._operations))
        self._choices = {span: self._ways(*span) for span in self._spans()}

    def cycles(self) -> int:
        """An estimate, which reads no weights and makes no program."""
        return round(sum(self._choices[span][0].cycles for span in self._shortest_path()))

    def placed(self) -> list[Placed]:
        """A choice may prove too large once all its parts have addresses; then it is dropped."""
        known: dict[_Choice, Placed] = {}
        while True:
            path = self._shortest_path()
            best = [self._choices[span][0] for span in path]
            for span, choice in zip(path, best, strict=True):
                if choice not in known:
                    parts = list(choice.group.parts(choice.cuts))
                    known[choice] = place(choice.group, parts, choice.doubled)
                if known[choice].words > self._room:
                    del known[choice], self._choices[span][0]
                    if not self._choices[span] and len(choice.group.operations) == 1:
                        self._choices[span] = self._finest(choice)
            if all(choice in known for choice in best):
                return [known[choice] for choice in best]

    def _finest(self, failed: _Choice) -> list[_Choice]:
        """The next cuts to try for an operation, if there are finer ones."""
        whole = failed.group.operations[0].output.whole
        rows, columns, blocks = (
            min(2 * count, len(axis)) for count, axis in zip(failed.cuts, whole, strict=True)
        )
        finer = rows, columns, blocks
        return [] if finer == failed.cuts else [_Choice(failed.group, finer, False, 0, failed.cost)]

    def _shortest_path(self) -> list[tuple[int, int]]:
        reached: dict[int, tuple[float, int]] = {0: (0, 0)}
        for (start, stop), choices in self._choices.items():
            if choices and start in reached:
                cost = reached[start][0] + choices[0].cost
                reached[stop] = min(reached.get(stop, (inf, 0)), (cost, start))
        path, stop = [], len(self._operations)
        if stop not in reached:
            with blaming(self._operations[max(reached)].layers[0]):
                size = self._engine.memory_words * self._engine.lanes
                raise Refused(f"one of its windows does not fit a memory of {size:,} bytes")
        while stop:
            path.append((reached[stop][1], stop))
            stop = reached[stop][1]
        return path[::-1]

    def _spans(self) -> list[tuple[int, int]]:
        """Short runs of operations, and the long ones whose tensors fit the chip whole.

        Deep inside a long one a few short ones are enough, as a way out if it gets no addresses.
        """
        total, near = len(self._operations), _LONGEST_IN_BANDS
        used = [0] * total
        for tensor, life in self._group(0, total).lifetimes.items():
            for number in life:
                used[number] += tensor.whole.words
        spans: set[tuple[int, int]] = set()
        for fits, run in groupby(range(total), lambda n: used[n] <= self._room):
            starts = list(run)
            if fits:
                spans |= {(a, b + 1) for a in starts[:near] for b in starts[-near:] if a <= b}
            for start in starts:
                deep = fits and starts[0] + near <= start <= starts[-1] - near
                lengths = {1, near if start % near == 0 else 1} if deep else range(1, near + 1)
                spans |= {(start, start + n) for n in lengths if start + n <= total}
        return sorted(spans)

    def _group(self, start: int, stop: int) -> Group:
        operations = self._operations[start:stop]
        leaving = [o.output for o in operations if self._last.get(o.output, stop) >= stop]
        return Group(operations, leaving)

    def _ways(self, start: int, stop: int) -> list[_Choice]:
        """The ways to run these operations as one group, the best first."""
        group = self._group(start, stop)
        part = group.typical_part(WHOLE)
        words = least_words(group, part, False)
        found = [self._choice(group, WHOLE, part, False)] if words <= self._room else []
        if stop - start <= _LONGEST_IN_BANDS:
            least = max(ceil_div(words, self._room), 2)
            height = max(tensor.height for tensor in group.stored)
            found += self._fitting(group, [(n, 1, 1) for n in _counts(height, least) if n > 1])
        if stop - start == 1 and not any(choice.doubled for choice in found):
            output = group.operations[0].output
            for blocks in {1, output.blocks if group.operations[0].divisible else 1}:
                found += self._fitting(group, [(n, 1, blocks) for n in _counts(output.height)])
                found += self._fitting(
                    group, [(output.height, n, blocks) for n in _counts(output.width)]
                )
                squares = _counts(max(output.height, output.width))
                found += self._fitting(
                    group, [(min(n, output.height), min(n, output.width), blocks) for n in squares]
                )
        return sorted(found, key=lambda choice: choice.cost)

    def _fitting(self, group: Group, finer: list[Cuts]) -> list[_Choice]:
        found: dict[bool, list[_Choice]] = {False: [], True: []}
        for cuts in finer:
            part = group.typical_part(cuts)
            if least_words(group, part, False) > self._room:
                continue
            doubled = least_words(group, part, True) <= self._room
            if doubled or len(found[False]) < _FINER_CUTS:
                found[doubled].append(self._choice(group, cuts, part, doubled))
            if len(found[True]) == _FINER_CUTS:
                break
        return found[False] + found[True]

    def _choice(self, group: Group, cuts: Cuts, part: Part, doubled: bool) -> _Choice:
        rate = words_per_cycle(self._engine, self._ddr)
        busy = fetched = 0.0
        for operation in group.operations:
            box = part.boxes[operation.output]
            cycles, words = effort(self._engine, operation.sweeps_in(box), len(box.blocks))
            tables = TABLE_WORDS * (operation.table is not None)
            busy += max(cycles, words / rate) + tables + FINISH_CYCLES + self._engine.rows
            fetched += words / rate
        loads = sum(part.boxes[tensor].words for tensor in group.loaded)
        moving = (loads + sum(share.words for share in part.shares.values())) / rate
        waiting = moving + 2 * self._ddr.latency_cycles
        tallest = max(group.stored, key=lambda tensor: tensor.whole.words)
        parts = tallest.whole.words / part.shares[tallest].words
        if doubled:
            cycles = parts * max(busy, fetched + moving) + waiting
        else:
            cycles = parts * (busy + waiting)
        return _Choice(group, cuts, doubled, cycles, cycles + _TRAFFIC_WEIGHT * parts * moving)
