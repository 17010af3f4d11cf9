"""A layer in the engine's terms: which words each pixel of its result reads, and with what weights.

A tensor is rows and columns of pixels, and a pixel is `blocks` words of `lanes` channels each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nnef_fpga.hw.block import ceil_div
from nnef_fpga.hw.shared.fitting import Fitted
from nnef_fpga.hw.shared.instructions import Stage
from nnef_fpga.hw.shared.passes import Matrix, Mode
from nnef_fpga.quant.network import Ints, Stream

CONSTANT = -1
"""The number of the input for a tap that reads the operation's `fill` at every pixel."""


class Box(NamedTuple):
    """A part of a tensor."""

    rows: range
    columns: range
    blocks: range

    @property
    def words(self) -> int:
        return len(self.rows) * len(self.columns) * len(self.blocks)

    def hull(self, other: "Box") -> "Box":
        """The least box that holds both."""
        if not self.words or not other.words:
            return self if self.words else other
        pairs = zip(self, other, strict=True)
        return Box(*(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs))


NOTHING = Box(range(0), range(0), range(0))

Order = Literal["planes", "pixels", "dense"]
"""`[block][row][column]`; `[row][column][block]`; or rows of bytes, each word taken as a pixel."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Each byte is the low eight bits of a code. Lanes beyond `channels` hold anything."""

    name: str
    height: int
    width: int
    channels: int
    blocks: int
    order: Order = "planes"

    @staticmethod
    def of(stream: Stream, lanes: int, order: Order = "planes") -> "Tensor":
        if order == "dense":
            words = ceil_div(stream.width * stream.channels, lanes)
            return Tensor(stream.name, stream.height, words, lanes, 1, order)
        blocks = ceil_div(stream.channels, lanes)
        return Tensor(stream.name, stream.height, stream.width, stream.channels, blocks, order)

    @property
    def whole(self) -> Box:
        return Box(range(self.height), range(self.width), range(self.blocks))


class Run(NamedTuple):
    """Along one axis, result `target + n * target_step` reads from `source + n * source_step` on.

    Its farthest tap lies `reach` beyond that.
    """

    length: int
    target: int = 0
    target_step: int = 1
    source: int = 0
    source_step: int = 1
    reach: int = 0

    def part(self, start: int, stop: int) -> "Run":
        target, source = self.target_step * start, self.source_step * start
        return Run(
            max(stop - start, 0),
            self.target + target,
            self.target_step,
            self.source + source,
            self.source_step,
            self.reach,
        )

    def within(self, targets: range) -> "Run":
        start = -((self.target - targets.start) // self.target_step)
        stop = -((self.target - targets.stop) // self.target_step)
        return self.part(max(start, 0), min(stop, self.length))

    @property
    def span(self) -> range:
        """All that its taps read, padding included."""
        last = self.source + (self.length - 1) * self.source_step
        return range(min(self.source, last), max(self.source, last) + self.reach + 1)

    def sources(self, extent: int) -> range:
        span = self.span
        return range(max(span.start, 0), min(span.stop, extent))

    def overhangs(self, extent: int) -> bool:
        return self.span.start < 0 or self.span.stop > extent


class Splice(NamedTuple):
    """A tap's first `words` weights: `step` apart, from `start` in an operation's scratch."""

    start: int
    words: int
    step: int
    stage: Stage = Stage.NONE


class Step(NamedTuple):
    """One sum of products, which `mode` joins to the accumulators. It may take many passes.

    `taps` is `[tap, (input, block, row, column)]`, and `weights` is as in a pass.
    """

    mode: Mode
    taps: Ints
    weights: Ints
    splices: Sequence[Splice | None] = ()
    """For each tap, the weights that are computed at run time and take the place of these."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """`steps(block)` computes one word of the result.

    `passes` and `matrix` say what that usually takes, so that planning reads no weights.
    """

    steps: Callable[[int], Sequence[Step]]
    passes: int
    matrix: Matrix


class Sweep(NamedTuple):
    """The pixels of a result that share a kernel."""

    rows: Run
    columns: Run
    kernel: Kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """`layers` are the network's that it computes; all but the first have become its `table`.

    Several inputs are of one height and width. With `reach` "block", a block of the result reads
    only that block of each input; with "word", only that word.
    """

    layers: tuple[str, ...]
    inputs: tuple[Tensor, ...]
    output: Tensor
    sweeps: Sequence[Sweep]
    rounding: Callable[[], Fitted]
    reach: Literal["all", "block", "word"] = "all"
    unsigned: bool = False
    fill: int = 0
    table: Ints | None = None
    """`[channel, byte]`, with one row if all channels share it."""
    scratch: Tensor | None = None
    """A place in DDR of its own, where its last input is stored before it starts."""
    divisible: bool = True
    """Whether some blocks of a pixel can be computed without the others."""

    def sweeps_in(self, box: Box) -> list[Sweep]:
        parts = (
            Sweep(rows.within(box.rows), columns.within(box.columns), kernel)
            for rows, columns, kernel in self.sweeps
        )
        return [part for part in parts if part.rows.length and part.columns.length]

    def set_aside(self, box: Box) -> Box:
        """What is stored in `scratch` for this part of the result."""
        return box

    def read_by(self, sweep: Sweep, blocks: range, source: Tensor) -> Box:
        """What a sweep over these blocks of the result reads of `source`."""
        return Box(
            sweep.rows.sources(source.height),
            sweep.columns.sources(source.width),
            range(source.blocks) if self.reach == "all" else blocks,
        )


class Refused(Exception):
    """The engine cannot compute a layer. The message says why, to follow the layer's name."""
