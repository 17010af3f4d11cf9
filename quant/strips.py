"""Cuts an image into overlapping column strips of equal width, without changing a code.

The hardware pads every strip as if it were a whole image. Which columns that spoils is found by
following, layer by layer, whether each column of a strip reads what the whole image's column reads.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from math import lcm

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import network as layers
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints, Layer, Stream, View

_Mask = NDArray[np.bool_]

_COLUMNWISE = (
    layers.Add,
    layers.ChannelReduce,
    layers.Concat,
    layers.Extremum,
    layers.Multiply,
    layers.PositionScale,
    layers.SelectChannels,
    layers.Softmax,
    layers.Table,
)
_MOST_WORK = 4
"""Strips that add up to more images than this are not offered."""


@dataclass(frozen=True)
class Piece:
    """`columns` columns of a strip's output, from `source` on, are the image's from `target` on."""

    source: int
    target: int
    columns: int


@dataclass(frozen=True)
class Strips:
    """Strip `n` is `width` columns of every input, from `starts[n]` on.

    `pieces[name][n]` is what strip `n` gives to the output of that name.
    """

    width: int
    starts: tuple[int, ...]
    pieces: Mapping[str, tuple[Piece, ...]]

    @property
    def count(self) -> int:
        return len(self.starts)


def widths(network: IntegerNetwork) -> list[int]:
    """For each useful number of strips from two up, the narrowest width; the widest comes first."""
    cutter = _Cutter(network)
    choices = cutter.choices
    found: list[int] = []
    count = 2
    while count <= len(choices) + 1:
        at = bisect_left(choices, True, key=lambda width: bool(cutter.strips(width, count)))
        if at < len(choices) and (not found or choices[at] < found[-1]):
            if found and choices[at] * count > _MOST_WORK * cutter.width:
                break
            found.append(choices[at])
        count += 1 + count // 8
    if not found:
        raise _refusal("its outputs depend on the image's whole width")
    return found


def cut(network: IntegerNetwork, width: int) -> tuple[IntegerNetwork, Strips]:
    """The same layers on an image of `width` columns, and the fewest strips that cover the image.

    The new network's tensors are its streams' frames, as codes without a format.
    """
    cutter = _Cutter(network)
    most = (cutter.width - width) // cutter.stride + 1
    if width not in cutter.choices or not cutter.strips(width, most):
        raise InputError(
            f"Strips cannot be {width} columns wide. They must be narrower than the "
            f"image's {cutter.width} by a multiple of the total stride, {cutter.stride}, and wider "
            f"than their overlap. Useful widths are {', '.join(map(str, widths(network)))}."
        )
    count = bisect_left(range(most), True, lo=2, key=lambda n: bool(cutter.strips(width, n)))
    strips = cutter.strips(width, count)
    assert strips is not None
    return cutter.narrow(width), strips


def _refusal(reason: str) -> InputError:
    return InputError(f"The model cannot run as column strips: {reason}.")


class _Cutter:
    """`pitch[name]` is how many columns a stream moves when the inputs move by one.

    A sub-pixel layer lays several rows of an image side by side, for a reshape to part them. Such a
    stream has `bands[name]` of them in each row, and each band is cut on its own.
    """

    def __init__(self, network: IntegerNetwork) -> None:
        self.network = network
        self.width = network.inputs[0].stream.width
        if any(view.stream.width != self.width for view in network.inputs):
            raise _refusal("its inputs differ in width")
        if self.width == 1:
            raise _refusal("its input is one column wide")
        self.stride = 1
        self.bands = _bands(network)
        self.pitch = {view.stream.name: Fraction(1) for view in network.inputs}
        self._producers = {layer.name: layer for layer in network.layers}
        for layer in network.layers:
            self._follow(layer)
        for view in network.outputs:
            if view.stream.name not in self.pitch:
                raise _refusal(f"the output {view.name} does not depend on the image")
        self.stride = lcm(self.stride, *(pitch.denominator for pitch in self.pitch.values()))
        streams = [network.inputs[0].stream, *(layer.output for layer in network.layers)]
        spare_strides = min(
            (stream.width - 1) // self._moved(stream, self.stride)
            for stream in streams
            if stream.name in self.pitch
        )
        self.choices = range(self.width - spare_strides * self.stride, self.width, self.stride)

    def _follow(self, layer: Layer) -> None:
        if isinstance(layer, layers.State):
            raise _refusal(f"{layer.name} keeps state from one frame to the next")
        if isinstance(layer, layers.Stepped | layers.Delay):
            raise _refusal(f"{layer.name} belongs to a recurrent cell")
        known = {self.pitch[each.name] for each in layer.inputs if each.name in self.pitch}
        if not known:
            return
        if len(known) > 1:
            raise _refusal(f"{layer.name} joins tensors of different strides")
        (pitch,) = known
        for each in layer.inputs:
            if each.name not in self.pitch:
                self._follow_constant(each, pitch)
        source, output = layer.inputs[0], layer.output
        if isinstance(layer, layers.GlobalPool):
            raise _refusal(f"{layer.name} is a global pool, which needs the whole image")
        if output.width == 1 < source.width:
            raise _refusal(f"{layer.name} flattens or reduces the image's whole width")
        if isinstance(layer, layers.Windowed):
            pitch /= layer.window.stride[1]
        elif isinstance(layer, layers.Resample):
            made, taken = _period(layer, self.bands.get(layer.name, 1))
            self.stride = lcm(self.stride, (pitch / taken).denominator)
            pitch *= Fraction(made, taken)
        elif isinstance(layer, layers.Reshape):
            if output.height != source.height * self.bands.get(source.name, 1):
                raise _refusal(f"{layer.name} reshapes across the image's rows")
            pitch *= Fraction(output.width, source.width)
        elif not isinstance(layer, _COLUMNWISE):
            raise _refusal(f"it is not known which columns {layer.name} reads")
        self.pitch[layer.name] = pitch

    def _follow_constant(self, stream: Stream, pitch: Fraction) -> None:
        """A stream that comes from no input moves with the one it joins, if its columns agree."""
        layer = self._producers[stream.name]
        if isinstance(layer, layers.Constant):
            uniform = bool((layer.codes == layer.codes[:, :1]).all())
        else:
            uniform = isinstance(layer, layers.Resample) and len(set(layer.columns)) == 1
        if not uniform:
            raise _refusal(f"{stream.name} is a constant that varies from column to column")
        self.pitch[stream.name] = pitch

    def _moved(self, stream: Stream, columns: int) -> int:
        return int(self.pitch.get(stream.name, 0) * columns)

    def _stream(self, stream: Stream, width: int) -> Stream:
        return replace(stream, width=stream.width - self._moved(stream, self.width - width))

    def _layer(self, layer: Layer, width: int) -> Layer:
        """Tables by column keep both ends, which hold the borders, and lose their middle."""
        inputs = tuple(self._stream(each, width) for each in layer.inputs)
        layer = replace(layer, inputs=inputs, output=self._stream(layer.output, width))
        kept = layer.output.width
        if isinstance(layer, layers.Constant):
            return replace(layer, codes=layer.codes[:, :kept])
        if not isinstance(layer, layers.Resample | layers.PositionScale):
            return layer
        columns = layer.columns.reshape(self.bands.get(layer.name, 1), -1)
        kept //= len(columns)
        left, right = columns[:, : kept // 2], columns[:, kept // 2 - kept :]
        if isinstance(layer, layers.Resample):
            last = inputs[0].width - 1
            moved = np.maximum(right - self._moved(inputs[0], self.width - width), 0)
            left, right = np.minimum(left, last), np.where(right < 0, right, moved)
        return replace(layer, columns=np.concatenate([left, right], axis=1).ravel())

    def narrow(self, width: int) -> IntegerNetwork:
        def view(whole: View) -> View:
            stream = self._stream(whole.stream, width)
            frame = (stream.height, stream.width, stream.channels)
            return View(whole.name, (1, *frame), None, stream, frame, (0, 1, 2))

        return IntegerNetwork(
            inputs=tuple(map(view, self.network.inputs)),
            outputs=tuple(map(view, self.network.outputs)),
            layers=tuple(self._layer(layer, width) for layer in self.network.layers),
            notes=self.network.notes,
        )

    def strips(self, width: int, count: int) -> Strips | None:
        """`count` strips, evenly spread; None if their right columns do not cover the outputs."""
        steps = np.arange(count) * ((self.width - width) // self.stride) // (count - 1)

        def offsets(stream: Stream) -> Ints:
            return steps[:, None] * self._moved(stream, self.stride)

        right = {view.stream.name: np.ones((count, width), bool) for view in self.network.inputs}
        for whole in self.network.layers:
            part = self._layer(whole, width)
            if any(each.name in self.pitch for each in whole.inputs):
                masks = np.logical_and.reduce([right[each.name] for each in whole.inputs])
                before, after = offsets(whole.inputs[0]), offsets(whole.output)
                bands = self.bands.get(whole.name, 1)
                right[whole.name] = _right_columns(whole, part, masks, before, after, bands)
            else:
                right[whole.name] = np.ones((count, part.output.width), bool)
        pieces = {}
        for view in self.network.outputs:
            stream = view.stream
            pieces[view.name] = _pieces(right[stream.name], offsets(stream)[:, 0].tolist())
            if sum(piece.columns for piece in pieces[view.name]) != stream.width:
                return None
        return Strips(width, tuple((steps * self.stride).tolist()), pieces)


def _bands(network: IntegerNetwork) -> dict[str, int]:
    """The resampled streams whose rows every reader parts into the same number of rows."""
    parts: dict[str, set[Fraction]] = {}
    for layer in network.layers:
        for source in layer.inputs:
            rows = layer.output.height if isinstance(layer, layers.Reshape) else source.height
            parts.setdefault(source.name, set()).add(Fraction(rows, source.height))
    outputs = {view.stream.name for view in network.outputs}
    bands = {}
    for layer in network.layers:
        if isinstance(layer, layers.Resample) and layer.name not in outputs:
            count, *others = parts.get(layer.name, {Fraction(1)})
            if not others and count.denominator == 1 and layer.output.width % count == 0:
                bands[layer.name] = int(count)
    return bands


def _period(layer: layers.Resample, bands: int) -> tuple[int, int]:
    """Away from the borders, every so many output columns take so many new input columns."""
    periods = {_band_period(columns) for columns in layer.columns.reshape(bands, -1)}
    period = periods.pop()
    if period is None or periods:
        raise _refusal(f"{layer.name} does not treat all columns alike")
    return period[0] * bands, period[1]


def _band_period(columns: Ints) -> tuple[int, int] | None:
    read = np.flatnonzero(columns >= 0)
    inner = columns[read[0] : read[-1] + 1] if len(read) else columns
    for border in (0, len(inner) // 4, len(inner) // 3):
        middle = inner[border : len(inner) - border]
        for made in range(1, len(middle) // 2 + 1):
            first, second = middle[:-made], middle[made:]
            taken = np.unique((second - first)[first >= 0])
            if len(taken) == 1 and taken[0] > 0 and ((first < 0) == (second < 0)).all():
                return made, int(taken[0])
    return None


def _right_columns(
    whole: Layer, part: Layer, right: _Mask, before: Ints, after: Ints, bands: int
) -> _Mask:
    """Which output columns of each strip equal the image's, given which input columns do.

    `before` and `after` are where each strip lies in the layer's whole input and output.
    """
    columns = np.arange(part.output.width)
    source = part.inputs[0]
    if isinstance(part, layers.Windowed):
        window = part.window
        result = np.ones((len(right), len(columns)), bool)
        for tap in range(window.size[1]):
            read = columns * window.stride[1] + tap * window.dilation[1] - window.before[1]
            padded = (read + before < 0) | (read + before >= whole.inputs[0].width)
            inside = (read >= 0) & (read < source.width)
            result &= np.where(inside, right.take(read, axis=1, mode="clip"), padded)
        return result
    if isinstance(part, layers.Resample) and isinstance(whole, layers.Resample):
        band, column = np.divmod(columns, len(columns) // bands)
        wanted = whole.columns.reshape(bands, -1)[band, column + after // bands]
        same = (part.columns + before == wanted) & right[:, part.columns]
        return np.where(part.columns < 0, wanted < 0, same)
    if isinstance(part, layers.PositionScale) and isinstance(whole, layers.PositionScale):
        return right & (part.columns == whole.columns[columns + after])
    if isinstance(part, layers.Reshape):
        by_band = right.reshape(len(right), part.output.height // source.height, -1)
        wrong = np.pad(np.cumsum((~by_band).sum(axis=1), axis=1), ((0, 0), (1, 0)))
        first = columns * by_band.shape[2] // len(columns)
        end = -(-(columns + 1) * by_band.shape[2] // len(columns))
        return np.equal(wrong[:, first], wrong[:, end])
    return right


def _pieces(right: _Mask, offsets: list[int]) -> tuple[Piece, ...]:
    """Each strip goes on from where the last one stopped, for as long as it is right."""
    pieces = []
    target = 0
    for mask, offset in zip(right, offsets, strict=True):
        source = target - offset
        columns = int(np.argmin(np.append(mask[source:], False))) if source >= 0 else 0
        pieces.append(Piece(source if columns else 0, target, columns))
        target += columns
    return tuple(pieces)
