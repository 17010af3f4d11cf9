"""Compares what the streams carried with the reference, and finds where they first differ."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.manifest import Beats
from nnef_fpga.quant.network import Ints
from nnef_fpga.sim.checking.beats import from_rows
from nnef_fpga.sim.checking.expected import Expected


@dataclass(frozen=True)
class Mismatch:
    """`position` is in words; channels are numbered as in the model, whatever was pruned."""

    layer: str
    frame: int
    position: str
    hardware: int
    reference: int

    def __str__(self) -> str:
        return (
            f"{self.layer}: frame {self.frame}, {self.position}: "
            f"the hardware gives code {self.hardware}, the reference {self.reference}."
        )


def first_mismatch(
    layout: Beats, codes: Ints, reference: Ints, *, start: int = 0, strips: int = 1, joined: int = 1
) -> Mismatch:
    """In `[pixels, channels]` that differ, and begin with the stream's pixel number `start`.

    Each of the stream's pixels is `joined` of the model's.
    """
    pixel, channel = np.argwhere(codes != reference)[0].tolist()
    part, own = divmod(channel, layout.channels // joined)
    rest, column = divmod(start + pixel, layout.width)
    rest, row = divmod(rest, layout.height)
    frame, strip = divmod(rest, strips)
    own = layout.kept[own] if layout.kept else own
    position = f"row {row}, column {column * joined + part}, channel {own}"
    return Mismatch(
        layer=layout.name,
        frame=frame,
        position=f"strip {strip}, {position}" if strips > 1 else position,
        hardware=int(codes[pixel, channel]),
        reference=int(reference[pixel, channel]),
    )


class Comparison:
    """Checks the first `horizon` samples on `streams`, which are in order of evaluation.

    Samples beyond the given ones only repeat them, so what differs there is counted only if nothing
    else does.
    """

    def __init__(self, expected: Expected, streams: list[Beats], horizon: int) -> None:
        self._expected, self._horizon = expected, horizon
        self._strips = expected.codec.frames_per_sample
        self.streams = {layout.name: layout for layout in streams if expected.covers(layout)}
        self._seen = dict.fromkeys(self.streams, 0)
        self._samples_out = 0
        self._outputs: list[dict[str, Ints]] = []
        self._given_wrong = self._all_wrong = 0
        self._firsts: dict[str | None, Mismatch] = {}

    @property
    def mismatches(self) -> int:
        return self._given_wrong or self._all_wrong

    @property
    def first(self) -> Mismatch | None:
        """In the earliest frame, the earliest layer: the others have only passed the fault on."""
        found = [self._firsts[name] for name in (*self.streams, None) if name in self._firsts]
        return min(found, key=lambda mismatch: mismatch.frame, default=None)

    @property
    def outputs(self) -> dict[str, Ints]:
        """The hardware's codes for the given samples, in the model's layout."""
        return {
            name: np.concatenate([part[name] for part in self._outputs])[: self._expected.count]
            for name in self._outputs[0]
        }

    def add_beats(self, name: str, rows: NDArray[np.uint8]) -> None:
        """Takes the next whole pixels of a stream."""
        layout, start = self.streams[name], self._seen[name]
        room = self._horizon * self._pixels(layout) - start
        codes = from_rows(layout, rows[: room * layout.per_pixel])
        if not len(codes):
            return
        self._seen[name] += len(codes)
        reference = self._expected.pixels(layout, start, start + len(codes))
        given = self._expected.count * self._pixels(layout) - start
        if self._count(codes != reference, given) and name not in self._firsts:
            joined = self._expected.joined_pixels(layout)
            self._firsts[name] = first_mismatch(
                layout, codes, reference, start=start, strips=self._strips, joined=joined
            )

    def add_outputs(self, data: NDArray[np.uint8]) -> None:
        """Takes the output port's bytes for the next whole samples."""
        start, outputs = self._samples_out, self._expected.codec.unpack(data)
        if start < self._expected.count:
            self._outputs.append(outputs)
        for name, codes in outputs.items():
            self._samples_out = start + len(codes)
            reference = self._expected.output(name, start, self._samples_out)
            wrong = codes != reference.reshape(codes.shape)
            if self._count(wrong, self._expected.count - start) and None not in self._firsts:
                sample, *index = np.argwhere(wrong)[0].tolist()
                self._firsts[None] = Mismatch(
                    layer=name,
                    frame=start + sample,
                    position=f"index {index} at the output port",
                    hardware=int(codes[wrong][0]),
                    reference=int(reference.reshape(codes.shape)[wrong][0]),
                )
        done = (self._seen[name] // self._pixels(s) for name, s in self.streams.items())
        self._expected.forget_before(min([self._samples_out, *done]))

    def _pixels(self, layout: Beats) -> int:
        return self._strips * layout.height * layout.width

    def _count(self, wrong: NDArray[np.bool_], given: int) -> bool:
        self._all_wrong += int(wrong.sum())
        self._given_wrong += int(wrong[: max(given, 0)].sum())
        return bool(wrong.any())
