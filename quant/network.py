"""A model as layers of integer arithmetic on streams of codes.

A stream's frame is an array `[height, width, channels]`, sent in that order. Every layer has one
output and is named after it. Arrays are int64. "Per channel" means one entry for each output
channel, even where all are equal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.formats import Format

Ints = NDArray[np.int64]


def bits_for(low: int, high: int) -> int:
    """The width that holds `low..high`: two's complement if `low` is negative, else unsigned."""
    if low >= 0:
        return max(int(high).bit_length(), 1)
    return max(int(~low).bit_length(), int(max(high, 0)).bit_length()) + 1


@dataclass(frozen=True)
class Stream:
    """A tensor in flight, whose codes lie in `low..high`.

    After pruning, `kept` lists which channels of the reference's stream of this name remain.
    """

    name: str
    height: int
    width: int
    channels: int
    low: int
    high: int
    kept: tuple[int, ...] | None = None

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def bits(self) -> int:
        return bits_for(self.low, self.high)


@dataclass(frozen=True)
class Linear:
    """`clamp(floor(accumulator * slope + offset), low, high)`, per channel."""

    slope: tuple[Fraction, ...]
    offset: tuple[Fraction, ...]
    low: tuple[int, ...]
    high: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Undefined:
    """Where a table or a staircase has no value, such as the root of a negative number.

    Its code is that of zero there. `entries` has the shape of its codes, and `used` marks the
    places of the frame that belong to the tensor. `cause` names the tensor.
    """

    cause: str
    entries: NDArray[np.bool_]
    used: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Staircase:
    """Any function of an accumulator: `codes[c, n]`, where `n` counts `thresholds[c] <= it`.

    `thresholds` is `[channels, steps]`, ascending with repeats; `codes` is `[channels, steps + 1]`.
    """

    thresholds: Ints
    codes: Ints
    undefined: Undefined | None = None


Rounding = Linear | Staircase | None
"""From an accumulator to the output's code. With None, the accumulator itself is sent."""


@dataclass(frozen=True)
class Window:
    """Output `(y, x)` reads input `(y, x) * stride + tap * dilation - before`, for each tap.

    Pairs are (rows, columns). The output stream's extent decides the padding after; `before` may
    be negative.
    """

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]


@dataclass(frozen=True, eq=False)
class Layer:
    inputs: tuple[Stream, ...]
    output: Stream

    @property
    def name(self) -> str:
        return self.output.name


@dataclass(frozen=True, eq=False)
class Windowed(Layer):
    """A layer over a sliding window. Taps outside the input read `fill`, a code a channel."""

    window: Window
    fill: Ints
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class Conv(Windowed):
    """Sums `weights[out, row, column, in] * code`. Zero points and bias are in the rounding."""

    weights: Ints


@dataclass(frozen=True, eq=False)
class Depthwise(Windowed):
    """Sums `weights[channel, row, column] * code`."""

    weights: Ints


@dataclass(frozen=True, eq=False)
class Pool(Windowed):
    """The sum or the largest of each channel's codes in the window."""

    function: Literal["sum", "max"]


@dataclass(frozen=True, eq=False)
class GlobalPool(Layer):
    """Reduces all pixels to one, channel by channel."""

    function: Literal["sum", "max", "min"]
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class ChannelReduce(Layer):
    """Reduces each pixel's codes to one. Of equal codes, the first gives the index."""

    function: Literal["sum", "max", "min", "argmax", "argmin"]
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class Add(Layer):
    """Sums `multipliers[input, channel] * code` over inputs of one shape.

    With one input, it is a requantizer on its own. Where the sum outgrows int64, the multipliers,
    and the thresholds of a staircase, are Python integers.
    """

    multipliers: Ints
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class Multiply(Layer):
    """The product of `code - zero_points[input, channel]` over two inputs of one shape."""

    zero_points: Ints
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class MatMul(Layer):
    """For each head, the matrix product of `code - zero_points[input]` over two inputs.

    In every stream, pixel `p` is row `p // heads` of head `p % heads`. The second input has a row
    for each channel of the first or, if `transposed`, for each channel of the output. Each zero
    point is one of its input's codes.
    """

    heads: int
    transposed: bool
    zero_points: tuple[int, int]
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class Extremum(Layer):
    """The larger or smaller code of two inputs of one shape."""

    function: Literal["max", "min"]


@dataclass(frozen=True, eq=False)
class PositionScale(Layer):
    """`(code - zero_points[channel]) * rows[y] * columns[x]`: a divisor that varies by position."""

    zero_points: Ints
    rows: Ints
    columns: Ints
    rounding: Rounding


@dataclass(frozen=True, eq=False)
class Table(Layer):
    """`entries[channel, code - low]`, with one row if all channels share it.

    With two inputs of one shape, `entries[channel, first - low, second - low]`.
    """

    entries: Ints
    undefined: Undefined | None = None


@dataclass(frozen=True, eq=False)
class Softmax(Layer):
    """Softmax over channels, defined in integers.

    With `e = exponentials[largest code - code]`, the code is
    `clamp(zero_point + floor(e * gain / sum(e) + 1/2))`.
    """

    exponentials: Ints
    gain: Fraction
    zero_point: int


@dataclass(frozen=True, eq=False)
class Resample(Layer):
    """Output `(y, x)` is input `(rows[y], columns[x])`, or `fill` (per channel) if either is -1.

    Padding in every border mode, cropping, upsampling and broadcasting are all this.
    """

    rows: Ints
    columns: Ints
    fill: Ints


@dataclass(frozen=True, eq=False)
class SelectChannels(Layer):
    """Output channel `c` is input channel `indices[c]`."""

    indices: Ints


@dataclass(frozen=True, eq=False)
class Concat(Layer):
    """Joins the inputs' channels, codes unchanged."""


@dataclass(frozen=True, eq=False)
class Reshape(Layer):
    """The same codes in the same order, cut into other pixels."""


@dataclass(frozen=True, eq=False)
class Constant(Layer):
    """No input; every frame is `codes[height, width, channels]`."""

    codes: Ints


@dataclass(frozen=True, eq=False)
class State(Layer):
    """The input's previous frame, or `initial[height, width, channels]` after a reset.

    Its input may come from a later layer.
    """

    initial: Ints


@dataclass(frozen=True, eq=False)
class Stepped(Layer):
    """A layer of a recurrent cell. A frame of each stream is `steps` frames of `cell`, in turn."""

    cell: Layer
    steps: int

    @property
    def step(self) -> Layer:
        """The layer of one step, under the names that its streams have now."""
        pairs = zip((*self.cell.inputs, self.cell.output), (*self.inputs, self.output), strict=True)
        *inputs, output = (replace(own, name=whole.name) for own, whole in pairs)
        return replace(self.cell, inputs=tuple(inputs), output=output)


@dataclass(frozen=True, eq=False)
class Delay(Layer):
    """A cell's state: the first input's frame, and then all but the last of the second's `steps`.

    The second input may come from a later layer.
    """

    steps: int


@dataclass(frozen=True, eq=False)
class CustomLayer(Layer):
    """An operation that a plug-in implements, from codes to codes.

    The formats' parameters hold one entry a channel.
    """

    operation: str
    attributes: Mapping[str, object]
    input_formats: tuple[Format, ...]
    output_format: Format


@dataclass(frozen=True, eq=False)
class View:
    """How a tensor of the model lies in a stream.

    One sample `x` of `shape`, as a frame, is `x.reshape(split).transpose(axes)`, read in order.
    `format` is None for whole numbers that stand for themselves, such as indices.
    """

    name: str
    shape: tuple[int, ...]
    format: Format | None
    stream: Stream
    split: tuple[int, ...]
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class IntegerNetwork:
    """Layers in an order of evaluation.

    `views` holds further tensors of the model that lie in a stream. `notes` says where the network
    may differ from the specification by a code.
    """

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    layers: tuple[Layer, ...]
    views: Mapping[str, View] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
