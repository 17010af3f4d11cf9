"""Writes the instructions and the parameters for groups that have their places."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnef_fpga.hw.shared.compiler import parameters
from nnef_fpga.hw.shared.compiler.assembler import Assembler
from nnef_fpga.hw.shared.compiler.buffers import Layout, Placed
from nnef_fpga.hw.shared.compiler.parameters import Parameters
from nnef_fpga.hw.shared.compiler.program import ALIGNMENT_BYTES, aligned
from nnef_fpga.hw.shared.compiler.timing import Work
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.cycles import walk_cycles
from nnef_fpga.hw.shared.instructions import Axis, Compute, Fetch, Load, Region, Stage, Store
from nnef_fpga.hw.shared.operations.lowering import blaming
from nnef_fpga.hw.shared.operations.operation import Box, Operation, Run, Splice, Sweep, Tensor
from nnef_fpga.hw.shared.operations.softmax import LoadedSoftmax
from nnef_fpga.hw.shared.operations.tiles import tiles
from nnef_fpga.hw.shared.passes import OUTSIDE, Pass
from nnef_fpga.quant.network import Ints

_NO_WORDS = np.zeros(0, np.int64)


class Home(NamedTuple):
    """A tensor's place in DDR."""

    region: Region
    layout: Layout


def _axis(run: Run, extent: int, source_step: int, target_step: int) -> Axis:
    stride, low, high = 0, 0, OUTSIDE
    if run.overhangs(extent):
        stride, low = run.source_step, max(-run.source, 0)
        high = max(min(extent, run.span.stop) - run.source, 0)
    return Axis(
        count=run.length,
        source_step=run.source_step * source_step,
        target_step=run.target_step * target_step,
        stride=stride,
        low=low,
        high=high,
    )


def _targets(run: Run) -> range:
    return range(run.target, run.target + run.length * run.target_step, run.target_step)


def _transfers(box: Box, chip: Layout, ddr: Layout) -> Iterator[dict[str, Any]]:
    """The fields of the fewest transfers that move a box."""
    axes = [(len(a), c, d) for a, c, d in zip(box, chip[1:], ddr[1:], strict=True) if len(a) > 1]
    loops = [(1, 1, 1)]
    for count, chip_step, ddr_step in sorted(axes, key=lambda axis: axis[2]):
        inner, inner_chip, inner_ddr = loops[-1]
        if (chip_step, ddr_step) == (inner * inner_chip, inner * inner_ddr):
            loops[-1] = inner * count, inner_chip, inner_ddr
        else:
            loops.append((count, chip_step, ddr_step))
    (words, _, _), (runs, chip_step, ddr_step), *outer = [*loops, (1, 0, 0)]
    first = [axis.start for axis in box]
    for index in np.ndindex(*(count for count, _, _ in outer)):
        steps = list(zip(index, outer, strict=True))
        yield {
            "ddr": ddr.address(*first) + sum(n * loop[2] for n, loop in steps),
            "chip": chip.address(*first) + sum(n * loop[1] for n, loop in steps),
            "words": words,
            "runs": runs,
            "ddr_step": ddr_step,
            "chip_step": chip_step,
        }


def _fetch(scratch: int, splice: Splice) -> Fetch:
    words, runs = (splice.words, 1) if splice.step == 1 else (1, splice.words)
    ddr = scratch + splice.start
    return Fetch(ddr=ddr, words=words, runs=runs, ddr_step=splice.step, stage=splice.stage)


class Writer:
    """`image` has room for the directory, and the parameters so far. Traffic counts words."""

    def __init__(self, engine: Engine, homes: Mapping[Tensor, Home], assembler: Assembler) -> None:
        self._engine, self._homes, self._assembler = engine, homes, assembler
        self._known: dict[object, tuple[int, Parameters]] = {}
        self._tables_of = cache(parameters.tables_of)
        self._table: bytes | None = None
        self.image = bytearray(ALIGNMENT_BYTES)
        self.works: list[Work] = []
        self.owners: list[str] = []
        self.read: Counter[str] = Counter()
        self.written: Counter[str] = Counter()

    def write(self, placed: Placed) -> None:
        group = placed.group
        for part, layouts in zip(placed.parts, placed.layouts, strict=True):
            absent = set(group.loaded)
            for operation in group.operations:
                name, output = operation.layers[0], operation.output
                for tensor in dict.fromkeys(t for t in operation.inputs if t in absent):
                    absent.remove(tensor)
                    self.read[name] += part.boxes[tensor].words
                    for fields in self._moves(tensor, part.boxes[tensor], layouts[tensor]):
                        self._assembler.load(Load(**fields))
                if part.boxes[output].words:
                    self._set_aside(operation, part.boxes[output], layouts)
                    with blaming(name):
                        self._compute(operation, part.boxes[output], layouts)
                if output in part.shares:
                    self.written[name] += part.shares[output].words
                    for fields in self._moves(output, part.shares[output], layouts[output]):
                        self._assembler.store(Store(**fields))

    def _moves(self, tensor: Tensor, box: Box, chip: Layout) -> Iterator[dict[str, Any]]:
        """About a tile at a time, so that no tile waits for the others' transfers."""
        if not box.words:
            return
        home, rows = self._homes[tensor], max(self._engine.tile_pixels // len(box.columns), 1)
        for start in range(0, len(box.rows), rows):
            share = box._replace(rows=box.rows[start : start + rows])
            for fields in _transfers(share, chip, home.layout):
                yield fields | {"region": home.region}

    def _set_aside(self, operation: Operation, box: Box, layouts: Mapping[Tensor, Layout]) -> None:
        """Stores what the operation needs in its scratch, for this box of its result."""
        if operation.scratch:
            source, box = operation.inputs[-1], operation.set_aside(box)
            self.written[operation.layers[0]] += box.words
            for fields in self._moves(operation.scratch, box, layouts[source]):
                self._assembler.store(Store(**fields))

    def _softmax(self, operation: LoadedSoftmax, box: Box, chip: Layout) -> None:
        assert operation.scratch is not None
        setup, spare = operation.setup, self._engine.memory_words - 1
        start = self._homes[setup].layout.origin
        self._assembler.load(Load(ddr=start, words=setup.width, chip=spare, stage=Stage.SETUP))
        self.read[operation.layers[0]] += setup.width + box.words
        for fields in self._moves(operation.scratch, box, chip):
            runs = Load(**fields)
            for n in range(runs.runs):
                ddr, at = runs.ddr + n * runs.ddr_step, runs.chip + n * runs.chip_step
                self._assembler.load(Load(ddr=ddr, chip=at, words=runs.words, stage=Stage.SOFTMAX))

    def _compute(self, operation: Operation, box: Box, layouts: Mapping[Tensor, Layout]) -> None:
        if isinstance(operation, LoadedSoftmax):
            self._softmax(operation, box, layouts[operation.output])
            return
        tables = self._tables_of(operation)
        if tables is not None and len(tables) > 1:
            self._table = None
        elif tables is not None and tables.tobytes() != self._table:
            self._table, table = tables.tobytes(), tables[0]
            found = self._parameters(
                self._table, lambda: [parameters.table_pass(self._engine, table)]
            )
            self._issue(
                operation, Compute(passes=1, source=0, target=0), *found, _NO_WORDS, _NO_WORDS
            )
        pieces = [tile for sweep in operation.sweeps_in(box) for tile in tiles(self._engine, sweep)]
        for tile in sorted(pieces, key=lambda tile: tile.rows.target):
            self._tile(operation, tile, box.blocks, layouts, tables)

    def _tile(
        self,
        operation: Operation,
        tile: Sweep,
        blocks: range,
        layouts: Mapping[Tensor, Layout],
        tables: Ints | None,
    ) -> None:
        sources, target = [layouts[t] for t in operation.inputs], layouts[operation.output]
        first, shape, (rows, columns, kernel) = sources[0], operation.inputs[0], tile
        relative = tuple(each._replace(origin=each.origin - first.origin) for each in sources)
        own = tables if tables is not None and len(tables) > 1 else None
        start, found = self._parameters(
            (kernel, blocks, relative, target.block),
            lambda: parameters.passes_of(
                self._engine, operation, kernel, blocks, relative, target.block, own
            ),
        )
        instruction = Compute(
            passes=found.passes,
            source=first.address(rows.source, columns.source, 0),
            target=target.address(rows.target, columns.target, 0),
            rows=_axis(rows, shape.height, first.row, target.row),
            columns=_axis(columns, shape.width, first.column, target.column),
            fill=operation.fill,
            unsigned=operation.unsigned,
            lookup=tables is not None,
        )
        reads = [layouts[t].addresses(operation.read_by(tile, blocks, t)) for t in operation.inputs]
        writes = target.addresses(Box(_targets(rows), _targets(columns), blocks))
        self._issue(operation, instruction, start, found, np.concatenate(reads), writes)

    def _parameters(
        self, key: object, make: Callable[[], Sequence[Pass]]
    ) -> tuple[int, Parameters]:
        """Their first word in the image. Tiles whose tensors lie alike share them."""
        if key not in self._known:
            found = parameters.encoded(self._engine, make())
            self._known[key] = len(self.image) // self._engine.lanes, found
            self.image += found.words.tobytes().ljust(aligned(found.words.size), b"\0")
        return self._known[key]

    def _issue(
        self,
        operation: Operation,
        instruction: Compute,
        start: int,
        found: Parameters,
        reads: Ints,
        writes: Ints,
    ) -> None:
        name, cycles = operation.layers[0], found.cycles(instruction.pixels)
        scratch = self._homes[operation.scratch].layout.origin if operation.scratch else 0
        splices = {place: _fetch(scratch, splice) for place, splice in found.splices.items()}
        fetch = Fetch(ddr=start, words=len(found.words))
        self._assembler.compute(instruction, fetch, reads, writes, splices)
        walking = found.passes * walk_cycles(instruction.pixels) / cycles
        self.works.append(
            Work(cycles, found.first_setup, found.taps * walking, found.writes * walking)
        )
        self.owners.append(name)
        self.read[name] += len(found.words)
