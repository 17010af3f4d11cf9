"""What every stream must carry, worked out a batch at a time so that memory stays bounded."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from nnef_fpga.boards.driver import Codec
from nnef_fpga.hw.circuits import stages
from nnef_fpga.hw.manifest import Beats
from nnef_fpga.hw.shell.joining import JOINED
from nnef_fpga.quant import strips
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints, State
from nnef_fpga.quant.reference import evaluate, from_frames, to_frames

_BATCH_CODES = 2_000_000
_LEAST_BATCH = 4


@dataclass(frozen=True)
class _Batch:
    streams: Mapping[str, Ints]
    outputs: Mapping[str, Ints]


def _with_stages(network: IntegerNetwork) -> IntegerNetwork:
    """Adds the streams inside layers that hardware splits. No layer of the model reads them."""
    layers = (each for layer in network.layers for each in (*stages(layer)[:-1], layer))
    return replace(network, layers=tuple(layers))


class Expected:
    """The reference for an endless sequence of samples: those given, over and over.

    `network` is the model as it stands, unpruned. With strips, its streams are those of one strip
    after another, but its outputs still come from the whole image.
    """

    def __init__(
        self,
        network: IntegerNetwork,
        codes: Mapping[str, Ints],
        codec: Codec,
        strip_width: int | None,
    ) -> None:
        self._codes, self.codec = codes, codec
        self._network = network if strip_width else _with_stages(network)
        self._strip = _with_stages(strips.cut(network, strip_width)[0]) if strip_width else None
        built = self._strip or self._network
        self._streams = {view.stream.name: view.stream for view in built.inputs}
        self._input_names = set(self._streams)
        self._streams |= {layer.name: layer.output for layer in built.layers}
        self.count = len(next(iter(codes.values())))
        each = codec.frames_per_sample * sum(s.pixels * s.channels for s in self._streams.values())
        self._size = min(max(_BATCH_CODES // each, 1), max(self.count, _LEAST_BATCH))
        self._batches: dict[int, _Batch] = {}
        self._next = 0

    def first_sample(self) -> "Expected":
        """The same for a sequence of the first sample alone. Ask before anything else."""
        first = copy(self)
        first.count, first._size, first._batches = 1, 1, {}
        return first

    def inputs(self, start: int, stop: int) -> dict[str, Ints]:
        chosen = np.arange(start, stop) % self.count
        return {name: codes[chosen] for name, codes in self._codes.items()}

    def covers(self, layout: Beats) -> bool:
        """Whether the stream has a reference; those at the ports have none."""
        stream = self._streams.get(layout.name.removeprefix(JOINED))
        if stream is None:
            return False
        joined, rest = divmod(stream.pixels, layout.height * layout.width)
        if layout.name.startswith(JOINED) or stream.name in self._input_names:
            same_pixels = not rest and layout.height in (1, stream.height)
        else:
            same_pixels = (stream.height, stream.width) == (layout.height, layout.width)
        if not same_pixels or (
            max(layout.kept) >= stream.channels
            if layout.kept
            else layout.channels != joined * stream.channels
        ):
            raise InputError(
                f"{layout.name} has another shape in model/ than rtl/ was built for. "
                'Run "nnef-fpga build" again.'
            )
        return True

    def pixels(self, layout: Beats, start: int, stop: int) -> Ints:
        """`[stop - start, channels]` of a stream, whose pixels are counted from the reset."""
        size = self._size * self.codec.frames_per_sample * layout.height * layout.width
        stream = self._streams[layout.name.removeprefix(JOINED)]
        joined = self.joined_pixels(layout)
        shape, parts = (-1, joined, stream.channels), self._parts(start, stop, size)
        codes = np.concatenate(
            [batch.streams[stream.name].reshape(shape)[part] for batch, part in parts]
        )
        if layout.kept:
            codes = codes[..., layout.kept[: layout.channels // joined]]
        return codes.reshape(-1, layout.channels)

    def joined_pixels(self, layout: Beats) -> int:
        """How many of the model's pixels the stream carries as one."""
        stream = self._streams[layout.name.removeprefix(JOINED)]
        return stream.pixels // (layout.height * layout.width)

    def output(self, name: str, start: int, stop: int) -> Ints:
        """Samples of an output, in the model's layout."""
        parts = self._parts(start, stop, self._size)
        return np.concatenate([batch.outputs[name][part] for batch, part in parts])

    def forget_before(self, sample: int) -> None:
        """Nothing of an earlier sample will be asked for again."""
        self._batches = {n: b for n, b in self._batches.items() if n >= sample // self._size}

    def _parts(self, start: int, stop: int, size: int) -> Iterator[tuple[_Batch, slice]]:
        for number in range(start // size, -(-stop // size)):
            while self._next <= number:
                self._batches[self._next] = self._evaluate(self._next * self._size)
                self._next += 1
            yield self._batches[number], slice(max(start - number * size, 0), stop - number * size)

    def _evaluate(self, start: int) -> _Batch:
        network, codes = self._network, self.inputs(start, start + self._size)
        streams = evaluate(network, codes)
        outputs = {v.name: from_frames(v, streams[v.stream.name]) for v in network.outputs}
        layers = tuple(
            replace(layer, initial=streams[layer.inputs[0].name][-1])
            if isinstance(layer, State)
            else layer
            for layer in network.layers
        )
        self._network = replace(network, layers=layers)
        if self._strip:
            cut = {v.name: self.codec.cut(to_frames(v, codes[v.name])) for v in network.inputs}
            streams = evaluate(self._strip, cut)
        whole = {name: np.ascontiguousarray(frames) for name, frames in streams.items()}
        return _Batch(whole, outputs)
