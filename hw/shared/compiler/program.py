"""A compiled model: its image in DDR, where its frames lie, and what it is predicted to take."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import (
    INSTRUCTION_BYTES,
    Compute,
    Fetch,
    Instruction,
    Load,
    Store,
    decode,
)
from nnef_fpga.quant.network import Ints

ALIGNMENT_BYTES = 256
"""Of the image's parts and of every tensor in DDR, so that their bursts are whole."""
DIRECTORY = struct.Struct("<8I")
"""The start of an image: the byte offset and the length of each list of instructions."""

Bytes = NDArray[np.uint8]


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT_BYTES


class Program(NamedTuple):
    fetches: Sequence[Fetch]
    loads: Sequence[Load]
    computes: Sequence[Compute]
    stores: Sequence[Store]

    @staticmethod
    def of(image: bytes) -> "Program":
        """As the circuit reads it."""
        fields, lists = DIRECTORY.unpack_from(image), []
        kinds: tuple[type[Instruction], ...] = Fetch, Load, Compute, Store
        for kind, offset, count in zip(kinds, fields[::2], fields[1::2], strict=True):
            starts = range(offset, offset + count * INSTRUCTION_BYTES, INSTRUCTION_BYTES)
            lists.append([decode(kind, image[at : at + INSTRUCTION_BYTES]) for at in starts])
        return Program(*cast(list, lists))  # type: ignore[type-arg]


@dataclass(frozen=True)
class Port:
    """Where a stream's frame lies in its region of DDR. Each byte is a code's low eight bits.

    Code `(y, x, c)` is at byte `offset + y * row + x * pixel + c // lanes * block + c % lanes`.
    Of an input's `size` bytes, those that hold no code must be `fill`.
    """

    shape: tuple[int, int, int]
    signed: bool
    offset: int
    size: int
    row: int
    pixel: int
    block: int
    lanes: int
    fill: int = 0

    def places(self) -> Ints:
        y, x, c = np.ogrid[tuple(map(slice, self.shape))]
        channels = c // self.lanes * self.block + c % self.lanes
        return cast(Ints, self.offset + y * self.row + x * self.pixel + channels)

    def pack(self, frame: Ints, region: Bytes) -> None:
        """Writes `frame[height, width, channels]` into the region's bytes."""
        region[self.offset : self.offset + self.size] = self.fill
        region[self.places()] = frame.astype(np.uint8)

    def unpack(self, region: Bytes) -> Ints:
        return region[self.places()].view(np.int8 if self.signed else np.uint8).astype(np.int64)


@dataclass(frozen=True)
class LayerProfile:
    """`cycles` are predicted, with the waits before the layer's instructions.

    A table that is fused into the layer before it takes nothing of its own.
    """

    name: str
    cycles: int
    read_bytes: int
    """Parameters and inputs."""
    written_bytes: int


@dataclass(frozen=True, eq=False)
class Compiled:
    """`image` and then `scratch_bytes` more are one buffer in DDR. Ports have their streams' names.

    `owners` names the layer of each `Compute`, and `passes` has its fetches as if they were one.
    `spills` are the streams that pass through the scratch: each one's place in the buffer, and the
    count of `Compute`s after which that may be used again.
    """

    engine: Engine
    image: bytes
    scratch_bytes: int
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    program: Program
    passes: tuple[Fetch, ...]
    owners: tuple[str, ...]
    layers: tuple[LayerProfile, ...]
    latency_cycles: int
    spills: Mapping[str, tuple[Port, int]]

    @property
    def input_bytes(self) -> int:
        return aligned(max((port.offset + port.size for port in self.inputs.values()), default=0))

    @property
    def output_bytes(self) -> int:
        return aligned(max(port.offset + port.size for port in self.outputs.values()))

    def pack(self, frames: Mapping[str, Ints]) -> Bytes:
        """The input region for one frame `[height, width, channels]` of each input."""
        region = np.zeros(self.input_bytes, np.uint8)
        for name, port in self.inputs.items():
            port.pack(frames[name].reshape(port.shape), region)
        return region

    def unpack(self, region: Bytes) -> dict[str, Ints]:
        return {name: port.unpack(region) for name, port in self.outputs.items()}
