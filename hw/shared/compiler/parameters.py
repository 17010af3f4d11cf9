"""Packs a kernel's taps into passes that the banks can serve, and encodes those for the queue."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.shared.compiler.buffers import Layout
from nnef_fpga.hw.shared.config import BANKS, Engine
from nnef_fpga.hw.shared.cycles import FINISH_CYCLES, setup_cycles, walk_cycles
from nnef_fpga.hw.shared.instructions import Stage
from nnef_fpga.hw.shared.operations.lowering import then
from nnef_fpga.hw.shared.operations.operation import CONSTANT, Kernel, Operation, Splice, Step
from nnef_fpga.hw.shared.passes import (
    OUTSIDE,
    TABLE_WORDS,
    Mode,
    Pass,
    Rescale,
    Tap,
    Words,
    encode_pass,
    header_words,
)
from nnef_fpga.hw.shared.stages.transposer import square_cycles
from nnef_fpga.quant.network import Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class _Spliced(Pass):
    splices: Sequence[Splice | None]


@dataclass(frozen=True, eq=False)
class Parameters:
    """The passes of one instruction, for any tile.

    `setups` counts the passes after the first by their setup, and by whether they have tables.
    `taps` and `writes` are means over the passes.
    """

    words: Words
    passes: int
    first_setup: int
    setups: Mapping[tuple[int, bool], int]
    taps: float
    writes: float
    splices: Mapping[int, Splice]
    """By the first of the `words` that each replaces."""

    def cycles(self, pixels: int) -> int:
        """From the start of the first walk to the end of the last."""
        walk = walk_cycles(pixels)
        return walk + sum(
            count * (walk + FINISH_CYCLES + setup if tables else max(walk, setup))
            for (setup, tables), count in self.setups.items()
        )


def encoded(engine: Engine, passes: Sequence[Pass]) -> Parameters:
    words, setups = [encode_pass(engine, each) for each in passes], []
    splices: dict[int, Splice] = {}
    for each, start in zip(passes, accumulate(map(len, words), initial=0), strict=False):
        weights, rescales, tables = (
            x is not None for x in (each.weights, each.rescales, each.tables)
        )
        cycles = setup_cycles(engine, weights=weights, rescales=rescales, tables=tables)
        own = getattr(each, "splices", ())
        splices |= {
            start + header_words(engine) + n * engine.lanes: s for n, s in enumerate(own) if s
        }
        squares = sum(s.stage == Stage.TRANSPOSE for s in own if s)
        setups.append((cycles + squares * (square_cycles(engine) - engine.lanes), tables))
    return Parameters(
        np.concatenate(words),
        len(passes),
        setups[0][0] + FINISH_CYCLES * setups[0][1],
        Counter(setups[1:]),
        sum(len(each.taps) for each in passes) / len(passes),
        sum(each.target is not None for each in passes) / len(passes),
        splices,
    )


def tables_of(operation: Operation) -> Ints | None:
    """`[channel, byte]`, with one row if all channels share it."""
    tables = then(operation.rounding().tables, operation.table)
    return tables[:1] if tables is not None and (tables == tables[0]).all() else tables


def table_pass(engine: Engine, table: Ints) -> Pass:
    """Gives every lane this table, and writes nothing."""
    return Pass(taps=(Tap(0, OUTSIDE),), tables=np.repeat(table[:, None], engine.lanes, axis=1))


def passes_of(
    engine: Engine,
    operation: Operation,
    kernel: Kernel,
    blocks: range,
    sources: Sequence[Layout],
    target_step: int,
    tables: Ints | None,
) -> list[Pass]:
    """Offsets count from block 0 of the first source, and of the result.

    Weights and requantizers that equal those before are left out.
    """
    lanes, rescales = engine.lanes, operation.rounding().rescales
    passes: list[Pass] = []
    held_weights, held_rescales = np.zeros(0, np.int8), None
    for block in blocks:
        for step in kernel.steps(block):
            for taps, mode, weights, splices in _packed(engine, step, sources):
                if any(splices):
                    passes.append(_Spliced(taps=taps, mode=mode, weights=weights, splices=splices))
                    held_weights = np.zeros(0, np.int8)
                    continue
                kept = np.array_equal(weights, held_weights[: len(weights)])
                passes.append(Pass(taps=taps, mode=mode, weights=None if kept else weights))
                held_weights = held_weights if kept else weights
        channels = slice(block * lanes, (block + 1) * lanes)
        own = [*rescales[channels], *[Rescale()] * lanes][:lanes]
        lookups = None
        if tables is not None:
            lookups = np.zeros((TABLE_WORDS, lanes), np.int64)
            lookups[:, : len(tables[channels])] = tables[channels].T
        passes[-1] = replace(
            passes[-1],
            rescales=None if own == held_rescales else own,
            tables=lookups,
            target=block * target_step,
        )
        held_rescales = own
    return passes


def _packed(
    engine: Engine, step: Step, sources: Sequence[Layout]
) -> Iterator[tuple[tuple[Tap, ...], Mode, NDArray[np.int8], list[Splice | None]]]:
    """Each pass takes a tap from each of the banks that have most left, which needs the fewest."""
    taps: list[Tap] = []
    waiting: list[list[int]] = [[] for _ in range(BANKS + engine.slots)]
    for number, (source, block, row, column) in enumerate(step.taps.tolist()):
        if source == CONSTANT:
            taps.append(Tap(0, OUTSIDE))
            min(waiting[BANKS:], key=len).append(number)
        else:
            offset = sources[source].address(row, column, block) - sources[0].origin
            # A tap beyond what its field holds is in a window that never leaves the tensor.
            taps.append(Tap(offset, min(row, OUTSIDE - 1), min(column, OUTSIDE - 1)))
            waiting[offset % BANKS].append(number)
    mode, weights = step.mode, step.weights.astype(np.int8)
    while any(waiting):
        fullest = sorted(waiting, key=len)[-engine.slots :]
        chosen = sorted(bank.pop() for bank in fullest if bank)
        splices = [step.splices[number] for number in chosen if step.splices]
        yield tuple(taps[number] for number in chosen), mode, weights[chosen], splices
        mode = Mode.ADD
