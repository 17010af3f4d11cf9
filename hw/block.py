"""What every kind of layer tells the planner and the top level about its circuit.

A block is a `wiring.Component` with input streams `i0`, `i1`, ... and an output stream `o`. A beat
holds `lanes` codes of one pixel, the lowest channel in the lowest bits; a pixel takes
`ceil(channels / lanes)` beats, and the spare lanes of its last beat hold anything. No
combinational path runs from `o` to an input, or back.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from amaranth import Shape
from amaranth.lib import data, stream, wiring
from numpy.typing import NDArray

from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Ints, Layer, Stream


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def beats(tensor: Stream, lanes: int) -> int:
    """The beats that one pixel takes."""
    return ceil_div(tensor.channels, lanes)


def beat_layout(tensor: Stream, lanes: int) -> data.ArrayLayout:
    """A beat of `tensor`, as one code a lane."""
    return data.ArrayLayout(Shape(tensor.bits, tensor.signed), lanes)


def code_stream(tensor: Stream, lanes: int) -> stream.Signature:
    """A port of a block that reads or makes codes: `payload[lane]` is one code."""
    return stream.Signature(beat_layout(tensor, lanes))


def signature(tensor: Stream, lanes: int) -> stream.Signature:
    """A port of a block that stores or passes on whole beats: `payload` is one plain word."""
    return stream.Signature(lanes * tensor.bits)


def useful_folds(count: int) -> list[int]:
    """For each number of steps that covers `count`, the least parallelism that reaches it."""
    root = int(count**0.5) + 1
    sizes = {ceil_div(count, steps) for steps in range(1, root + 1)}
    return sorted(sizes | {ceil_div(count, ceil_div(count, n)) for n in range(1, root + 1)})


@dataclass(frozen=True)
class Resources:
    """As Yosys counts them for a 7-series part. `lut` includes `lutram`.

    `carry_sites` are the bits of carry chains that no LUT of their own feeds. Each still takes
    the place of one.
    """

    lut: float = 0
    lutram: float = 0
    dsp: int = 0
    bram36: float = 0
    carry4: float = 0
    uram: int = 0
    carry_sites: float = 0

    @property
    def lut_sites(self) -> float:
        """The places for LUTs that are taken, which is what a part runs out of."""
        return self.lut + self.carry_sites

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.lut + other.lut,
            self.lutram + other.lutram,
            self.dsp + other.dsp,
            self.bram36 + other.bram36,
            self.carry4 + other.carry4,
            self.uram + other.uram,
            self.carry_sites + other.carry_sites,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources(
            self.lut * count,
            self.lutram * count,
            self.dsp * count,
            self.bram36 * count,
            self.carry4 * count,
            self.uram * count,
            self.carry_sites * count,
        )


@dataclass(frozen=True, eq=False)
class Span:
    """For each pixel of a stream, the first and the last step that handles it. Both ascend."""

    first: Ints
    last: Ints

    @staticmethod
    def each(pixels: int) -> "Span":
        """One step a pixel."""
        return Span(np.arange(pixels), np.arange(pixels))


@dataclass(frozen=True, eq=False)
class Timing:
    """A frame as a sequence of steps that follow each other, from which FIFOs are sized.

    An input pixel is taken beat by beat, from the start of its first step to the end of its last.
    But if `stored`, the block has one input and a buffer of `Fold.buffer_pixels`: a pixel must be
    whole in it before its first step starts, and leaves when its last step ends, which may lie in
    the next frame. Steps that do not hold a pixel back never wait for it.

    An output pixel's first beat leaves `first_delay` cycles after its first step starts, and its
    last beat `last_delay` after its last step ends. Delays are one number, or one a pixel.
    Where a later step of that pixel waits for input, the first beat may wait as long.

    Once its first beat is in, a step may start `head_start` cycles before its last beat.

    `input_room` and `output_room` are the pixels that the block's memories really hold, where
    that is more than its steps need. No schedule relies on them.
    """

    step_cycles: NDArray[np.float64] | Ints
    inputs: tuple[Span, ...]
    output: Span
    first_delay: int | Ints
    last_delay: int | Ints
    stored: bool = False
    head_start: int = 0
    input_room: int = 0
    output_room: float = 0


@dataclass(frozen=True)
class DspTrade:
    """Up to `times` times, `Fold.dsps` may grow by `step.dsp`, which adds `step` to the resources.

    The logic that those DSPs replace is negative in `step`.
    """

    times: int = 0
    step: Resources = Resources()


L = TypeVar("L", bound=Layer)
F = TypeVar("F", bound=Fold)


class Circuit(ABC, Generic[L]):
    """All ways to build one layer. Work that does not depend on the fold is done once, here.

    This is all that the planner knows of a layer. The abstract methods are enough for it to choose
    a fold; the others let it trade DSPs, stream weights and tile.
    """

    feeds_back: ClassVar[bool] = False
    """Whether its last input is for the next frame or step, and so may come from a later layer."""
    steps_a_frame: int = 1
    """Above 1 for the layers of a recurrent cell."""
    reads_port: ClassVar[bool] = False
    """Whether its frames come from the input port, on the block's stream `port`."""

    def __init__(self, layer: L) -> None:
        self.layer = layer

    # Options.

    @abstractmethod
    def folds(self, cycles: int) -> Iterable[Fold]:
        """The folds worth considering for a frame every `cycles`; slower ones are ignored.

        The planner tries each with its memories and multipliers in every place, and sets `dsps`.
        """

    def quick_folds(self, cycles: int) -> Iterable[Fold]:
        """Folds that cost more than those of `folds`, and give their output sooner."""
        return ()

    def check(self, fold: Fold) -> None:
        """Raises ValueError, saying what to change, for a fold that cannot be built."""

    def dsp_trade(self, fold: Fold) -> DspTrade:
        """How DSPs can replace the logic of `fold`, whose `dsps` is 0."""
        return DspTrade()

    # Costs.

    def input_lanes(self, fold: Fold) -> tuple[int, ...]:
        return (fold.lanes,) * len(self.layer.inputs)

    @abstractmethod
    def cycles(self, fold: Fold) -> int:
        """The exact cycles a frame, when no stream holds the block back."""

    @abstractmethod
    def resources(self, fold: Fold) -> Resources: ...

    @abstractmethod
    def timing(self, fold: Fold) -> Timing: ...

    def step_timing(self, fold: Fold) -> Timing:
        """Of one step of a recurrent cell. If the layer `feeds_back`, from its last input alone."""
        return self.timing(fold)

    def expands(self, fold: Fold) -> bool:
        """Whether a frame's output is larger than its stored input, which had better wait then."""
        return False

    # Tiles.

    def weight_bytes(self) -> int:
        """The size of the weights that could stream, by which the planner decides to try that."""
        return 0

    def row_bytes(self) -> int:
        """The least memory for rows of the image. Much makes the planner try column strips."""
        return 0

    def streamed_folds(self, cycles: int, most_bytes: float) -> Iterable[Fold]:
        """As `folds`, with `weights` in "ddr" and about `most_bytes` a frame from there at most."""
        return ()

    def nearby_folds(self, fold: F) -> Iterable[F]:
        """Small changes to a streamed fold, for a local search. `check` may refuse them."""
        return ()

    def compressed(self, fold: F) -> F | None:
        """`fold` with compressed weights, if that can be built and clearly saves bytes."""
        return None

    def ddr_bytes(self, fold: Fold) -> int:
        """Bytes read from DDR a frame."""
        return 0

    # Hardware.

    @abstractmethod
    def block(self, fold: Fold) -> wiring.Component: ...

    def weight_image(self, fold: Fold) -> bytes:
        """What the block reads from DDR, over and over, on its 64-bit stream `w`; whole beats."""
        return b""


Circuits = Mapping[str, Circuit[Any]]
"""By the name of each layer's output. Only a layer that `feeds_back` comes before its inputs."""
