"""Runs an image in NumPy, as the circuit would.

It reads nothing but the image's bytes. Memories start random, and a `Compute`'s words land only
once something waits for them, so a wait that the program lacks shows in the codes.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnef_fpga.hw.shared.compiler.assembler import addresses, landings
from nnef_fpga.hw.shared.compiler.program import Bytes, Compiled, Program
from nnef_fpga.hw.shared.instructions import (
    COUNT_BITS,
    After,
    Compute,
    Fetch,
    Load,
    Region,
    Stage,
    Store,
)
from nnef_fpga.hw.shared.meaning import ComputeModel, writes
from nnef_fpga.hw.shared.passes import Words, decode_pass
from nnef_fpga.hw.shared.stages.meaning import softmax, transposed
from nnef_fpga.quant.network import Ints

Unit = type[Load] | type[Compute] | type[Store]
LOADS_FIRST: tuple[Unit, ...] = Load, Compute, Store


def interpret(
    compiled: Compiled, frames: Mapping[str, Ints], *, priority: Sequence[Unit] = LOADS_FIRST
) -> dict[str, Ints]:
    """Each output's frame `[height, width, channels]`, from one of each input.

    Of the units that may go on, the first in `priority` always does. No code depends on that.
    """
    machine = _Machine(compiled, compiled.pack(frames))
    while any(machine.step(unit) for unit in priority):
        pass
    machine.check_finished()
    return compiled.unpack(machine.ddr[Region.OUTPUT].ravel())


class _Machine:
    def __init__(self, compiled: Compiled, inputs: Bytes) -> None:
        engine, random = compiled.engine, np.random.default_rng(0)

        def noise(size: int) -> Bytes:
            return random.integers(256, size=size, dtype=np.uint8)

        image = np.append(np.frombuffer(compiled.image, np.uint8), noise(compiled.scratch_bytes))
        regions = zip(Region, (image, inputs, noise(compiled.output_bytes)), strict=True)
        self.ddr = {region: held.reshape(-1, engine.lanes) for region, held in regions}
        self._chip = noise(engine.memory_words * engine.lanes).reshape(-1, engine.lanes)
        self._engine, self._model = engine, ComputeModel(engine)
        lists = zip((Fetch, Load, Compute, Store), Program.of(compiled.image), strict=True)
        self._waiting: dict[type, deque[Any]] = {kind: deque(each) for kind, each in lists}
        self._counts = dict.fromkeys(LOADS_FIRST, 0)
        self._queue = self._setup = np.zeros((0, engine.lanes), np.uint8)
        self._landing: deque[tuple[Ints, Words]] = deque()

    def _leads(self, after: After) -> list[int]:
        """How far each unit is beyond what is waited for, as the circuit's counters see it."""
        half, wanted = 1 << (COUNT_BITS - 1), (after.loads, after.computes, after.stores)
        pairs = zip(self._counts.values(), wanted, strict=True)
        return [(count - least + half) % (2 * half) - half for count, least in pairs]

    def _next(self, kind: type) -> Any:
        """The unit's next instruction, if it may start."""
        waiting = self._waiting[kind]
        if not waiting or min(leads := self._leads(waiting[0].after)) < 0:
            return None
        while len(self._landing) > leads[1]:
            places, words = self._landing.popleft()
            self._chip[places] = words
        return waiting.popleft()

    def step(self, unit: Unit) -> bool:
        instruction = self._next(unit)
        if instruction is None:
            return False
        if unit is Compute:
            self._compute(instruction)
        else:
            ddr = addresses(instruction.ddr, instruction.ddr_step, instruction)
            chip = addresses(instruction.chip, instruction.chip_step, instruction)
            if unit is Load:
                self._load(instruction, self.ddr[instruction.region][ddr])
            else:
                self.ddr[instruction.region][ddr] = self._chip[chip]
        self._counts[unit] += 1
        return True

    def _load(self, load: Load, words: Words) -> None:
        if load.stage == Stage.SETUP:
            self._setup, words = words, words[-1:]
        elif load.stage == Stage.SOFTMAX:
            words = softmax(self._setup, words)
        self._chip[landings(load)] = words

    def _take(self, count: int) -> Words:
        while len(self._queue) < count:
            fetch = self._next(Fetch)
            if fetch is None:
                raise RuntimeError("a Compute waits for parameters that no Fetch brings")
            words = self.ddr[fetch.region][addresses(fetch.ddr, fetch.ddr_step, fetch)]
            words = transposed(words) if fetch.stage == Stage.TRANSPOSE else words
            self._queue = np.concatenate([self._queue, words])
        taken, self._queue = self._queue[:count], self._queue[count:]
        return taken

    def _compute(self, instruction: Compute) -> None:
        passes = [decode_pass(self._engine, self._take) for _ in range(instruction.passes)]
        targets = [writes(instruction, each.target) for each in passes if each.target is not None]
        places = np.concatenate([np.zeros(0, np.int64), *targets])
        before = self._chip[places]
        self._model.run(instruction, passes, self._chip)
        self._landing.append((places, self._chip[places]))
        self._chip[places] = before

    def check_finished(self) -> None:
        stuck = [kind.__name__ for kind, waiting in self._waiting.items() if waiting]
        if stuck or len(self._queue):
            raise RuntimeError(f"the program never ends: {', '.join(stuck) or 'its queue'} waits")
