"""Runs frames through the shell of a shared engine, one at a time, as the driver starts them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.shared.movers.control import EngineRegister
from nnef_fpga.hw.shell.registers import Register
from nnef_fpga.hw.shell.transport import TransferRegister
from nnef_fpga.quant.errors import CheckError
from nnef_fpga.quant.network import Ints
from nnef_fpga.sim import tools
from nnef_fpga.sim.rtl.harness import Harness

Bytes = NDArray[np.uint8]

_IMAGE_AT, _SOURCE_AT, _RESULT_AT = 0x8000_0100, 0x1000_0300, 0x4000_0500
_START, _BUSY, _READ_ERROR, _WRITE_ERROR = 1, 1, 4, 8
_POLLS_A_LOOK = 8
_SETTLING_POLLS = 500
"""For so long, the stores of rows that nothing reads may still be on their way."""


class Watch(NamedTuple):
    """What the image must hold at `places` once `computes` instructions have finished."""

    layer: str
    computes: int
    places: Ints
    expected: Bytes


@dataclass
class Frame:
    """`spent` divides the cycles among layers, and `seen` has the bytes of each failed watch."""

    result: Bytes
    cycles: int = 0
    spent: Counter[str] = field(default_factory=Counter)
    seen: dict[str, Bytes] = field(default_factory=dict)


class EngineRun:
    """`owners` names the layer of each compute instruction, and `last` that of what follows them.

    The scratch, and the bytes for a frame's results, start as noise.
    """

    def __init__(
        self,
        harness: Harness,
        image: bytes,
        *,
        scratch_bytes: int,
        owners: Sequence[str],
        last: str,
        predicted_cycles: int,
        stall: float,
        progress: tools.Progress,
    ) -> None:
        self._harness, self._owners, self._progress = harness, [*owners, last], progress
        self._random = np.random.default_rng(0)
        self._image = np.concatenate([np.frombuffer(image, np.uint8), self._noise(scratch_bytes)])
        self._predicted, self._slowdown = predicted_cycles, 1 / (1 - stall)
        harness.stall(ddr=stall)
        harness.map(_IMAGE_AT, self._image)

    def _noise(self, size: int) -> Bytes:
        return self._random.integers(0, 256, size, np.uint8)

    def frame(self, source: Bytes, result_bytes: int, watches: Sequence[Watch] = ()) -> Frame:
        """Raises CheckError if the engine stalls, or reaches beyond its buffers."""
        harness, frame = self._harness, Frame(self._noise(result_bytes))
        harness.map(_SOURCE_AT, source)
        harness.map(_RESULT_AT, frame.result)
        settings: Mapping[int, int] = {
            Register.WEIGHTS: _IMAGE_AT,
            TransferRegister.SOURCE: _SOURCE_AT,
            TransferRegister.RESULT: _RESULT_AT,
        }
        for register, address in settings.items():
            harness.write(register, address)
            harness.write(register + 4, 0)
        harness.write(Register.FRAMES, 1)
        harness.write(TransferRegister.CONTROL, _START)
        self._follow(frame, sorted(watches, key=lambda watch: -watch.computes))
        frame.cycles = harness.read(Register.LATENCY)
        return frame

    def _follow(self, frame: Frame, waiting: list[Watch]) -> None:
        """Polls without a pause, since later layers soon reuse what a watch looks at."""
        harness, polls, finished = self._harness, 0, 0
        doubts: list[tuple[Watch, Ints, float]] = []
        start = reported = cycle = harness.status().cycle
        while True:
            polls += 1
            finished = min(harness.read(EngineRegister.FINISHED), len(self._owners) - 1)
            while waiting and waiting[-1].computes <= finished and cycle > start:
                watch = waiting.pop()
                frame.seen[watch.layer] = self._image[watch.places]
                doubtful = np.flatnonzero(frame.seen[watch.layer] != watch.expected)
                doubts.append((watch, doubtful, polls + _SETTLING_POLLS * self._slowdown))
            doubts = doubts and self._settle(frame, doubts, polls)
            if polls % _POLLS_A_LOOK:
                continue
            status, before, cycle = (
                harness.read(TransferRegister.STATUS),
                cycle,
                harness.status().cycle,
            )
            layer = self._owners[finished]
            frame.spent[layer] += cycle - before
            if status & (_READ_ERROR | _WRITE_ERROR):
                way = "reads" if status & _READ_ERROR else "writes"
                raise CheckError(f"In {layer}, the engine {way} outside its buffers in DDR.")
            if not status & _BUSY and not (waiting and waiting[-1].computes <= finished):
                break
            if cycle - start > (3 * self._predicted + 20_000) * self._slowdown:
                raise CheckError(
                    f"{layer} has stalled, after {finished:,} of the program's "
                    f"{len(self._owners) - 1:,} compute instructions and {cycle - start:,} cycles."
                )
            if cycle - reported >= 200_000:
                reported = cycle
                self._progress(f"Simulating: {cycle - start:,} of about {self._predicted:,} cycles")
        self._settle(frame, doubts, polls)

    def _settle(
        self, frame: Frame, doubts: list[tuple[Watch, Ints, float]], polls: int
    ) -> list[tuple[Watch, Ints, float]]:
        """Takes in the bytes that have become right, and returns the doubts that remain."""
        remaining = []
        for watch, doubtful, until in doubts:
            right = self._image[watch.places[doubtful]] == watch.expected[doubtful]
            frame.seen[watch.layer][doubtful[right]] = watch.expected[doubtful[right]]
            if right.all():
                del frame.seen[watch.layer]
            elif polls < until:
                remaining.append((watch, doubtful[~right], until))
        return remaining
