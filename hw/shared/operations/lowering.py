"""From a network's layers to the engine's operations."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.fitting import Unfit
from nnef_fpga.hw.shared.operations import blends, kernels, moves
from nnef_fpga.hw.shared.operations.faint import in_shares
from nnef_fpga.hw.shared.operations.first_layers import dense_padding
from nnef_fpga.hw.shared.operations.kernels import Site
from nnef_fpga.hw.shared.operations.masks import without_pair_table
from nnef_fpga.hw.shared.operations.matmul import matrix_product
from nnef_fpga.hw.shared.operations.operation import Operation, Order, Refused, Tensor
from nnef_fpga.hw.shared.operations.padding import codes_read, pads_in_passing
from nnef_fpga.hw.shared.operations.softmax import (
    loaded_softmax,
)
from nnef_fpga.hw.shared.operations.wide import Blend, is_byte, without_wide_sums
from nnef_fpga.hw.shared.passes import TABLE_WORDS
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints, Stream

_BYTES = np.arange(TABLE_WORDS)[None]


@dataclass(frozen=True, eq=False)
class Lowered:
    """Operations in an order of evaluation, and the tensors at the ports, by their streams' names.

    `padding` is the byte that must follow each row of a dense input.
    """

    operations: tuple[Operation, ...]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    constants: Mapping[Tensor, Ints]
    padding: Mapping[str, int]


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Refused, Unfit) as error:
        raise InputError(f"{name} cannot run on the shared engine: {error}.") from None


def lower(network: IntegerNetwork, engine: Engine, pixel_major: Collection[str] = ()) -> Lowered:
    """Raises InputError at the first layer that the engine lacks."""
    network = in_bytes(network)
    walk = Walk(network, engine, pixel_major)
    for layer in network.layers:
        with blaming(layer.name):
            *shares, last = in_shares(layer)
            for share in shares:
                walk.add(share)
                walk.operations[-1] = replace(walk.operations[-1], layers=(layer.name,))
            walk.add(last)
    return walk.finish()


def in_bytes(network: IntegerNetwork) -> IntegerNetwork:
    layers = without_wide_sums(network.layers, [view.stream.name for view in network.outputs])
    return replace(network, layers=tuple(new for old in layers for new in without_pair_table(old)))


def too_wide(low: int, high: int) -> str:
    return f"it works on codes of {net.bits_for(low, high)} bits, and the engine's have 8"


def _byte_table(layer: net.Table) -> Ints:
    source = layer.inputs[0]
    table = np.zeros((len(layer.entries), TABLE_WORDS), np.int64)
    table[:, np.arange(source.low, source.high + 1) % 256] = layer.entries % 256
    return table


def then(first: Ints | None, second: Ints | None) -> Ints | None:
    """The one table `[channel, byte]` that does both."""
    if first is None or second is None:
        return second if first is None else first
    shape = max(len(first), len(second)), TABLE_WORDS
    return np.take_along_axis(np.broadcast_to(second, shape), np.broadcast_to(first, shape), 1)


class Walk:
    """Takes layers in their order. `tensors` holds where each stream so far has its codes."""

    def __init__(
        self, network: IntegerNetwork, engine: Engine, pixel_major: Collection[str]
    ) -> None:
        self._engine, self._pixel_major = engine, pixel_major
        self._wanted = dict.fromkeys(view.stream.name for view in network.outputs)
        self._readers: dict[str, list[net.Layer]] = defaultdict(list)
        for layer in network.layers:
            for stream in layer.inputs:
                self._readers[stream.name].append(layer)
        self._constants: dict[Tensor, Ints] = {}
        self._padding: dict[str, int] = {}
        self._producers: dict[Tensor, int] = {}
        self._selections: dict[Tensor, tuple[Tensor, Ints]] = {}
        """Their sources and channels. Where all readers go to the source, they are not computed."""
        self.operations: list[Operation] = []
        self._inputs = {view.stream.name: self._input(view.stream) for view in network.inputs}
        self.tensors = dict(self._inputs)

    def tensor(self, stream: Stream, order: Order = "planes") -> Tensor:
        return Tensor.of(stream, self._engine.lanes, order)

    def _input(self, stream: Stream) -> Tensor:
        if not is_byte(stream.low, stream.high):
            with blaming(stream.name):
                raise Refused(f"its codes have {stream.bits} bits, and the engine's have 8")
        padding = dense_padding(self._engine, stream, self._readers, self._wanted)
        if padding is None:
            return self.tensor(stream)
        self._padding[stream.name] = padding
        return self.tensor(stream, "dense")

    def _append(self, operation: Operation) -> Tensor:
        self._producers[operation.output] = len(self.operations)
        self.operations.append(operation)
        return operation.output

    def _copy(self, source: Tensor, name: str, order: Order, table: Ints | None = None) -> Tensor:
        site = Site(self._engine, name, (source,), replace(source, order=order), False, (0,))
        return self._append(replace(moves.copy(site), table=table))

    def add(self, layer: net.Layer) -> None:
        ranges = [*codes_read(layer), (layer.output.low, layer.output.high)]
        for low, high in ranges:
            if not is_byte(low, high):
                raise Refused(too_wide(low, high))
        if isinstance(layer, net.Constant):
            self.tensors[layer.name] = self.tensor(layer.output)
            self._constants[self.tensors[layer.name]] = layer.codes
        elif isinstance(layer, net.Table) and len(layer.inputs) == 1:
            self.tensors[layer.name] = self._look_up(layer)
        elif isinstance(layer, net.Windowed) and not pads_in_passing(layer):
            self._pad_first(layer)
        elif isinstance(layer, net.Softmax):
            self.tensors[layer.name] = self._softmax(layer)
        else:
            self.tensors[layer.name] = self._append(self._operation(layer))

    def _look_up(self, layer: net.Table) -> Tensor:
        """The table joins the operation before it, if nothing else wants that one's codes."""
        name = layer.inputs[0].name
        source = self.tensors[name]
        if name in self._wanted or len(self._readers[name]) > 1 or source not in self._producers:
            source = self._copy(source, layer.name, source.order)
        place, output = self._producers[source], replace(source, name=layer.name)
        before = self.operations[place]
        layers = tuple(dict.fromkeys((*before.layers, layer.name)))
        table = then(before.table, _byte_table(layer))
        self._producers[output] = place
        self.operations[place] = replace(before, layers=layers, output=output, table=table)
        return output

    def _softmax(self, layer: net.Softmax) -> Tensor:
        """Nothing can join it, so it does not count as its result's producer."""
        name = layer.inputs[0].name
        source = self.tensors[name]
        private = name not in self._wanted and len(self._readers[name]) == 1
        if source.order != "pixels" and private and source in self._producers:
            place, source = self._producers[source], replace(source, order="pixels")
            self.operations[place] = replace(self.operations[place], output=source)
        elif source.order != "pixels":
            source = self._copy(source, layer.name, "pixels")
        output = self.tensor(layer.output, "pixels")
        site = Site(self._engine, layer.name, (source,), output, False, (0,))
        operation, setup = loaded_softmax(site, layer)
        self._constants[operation.setup] = setup
        self.operations.append(operation)
        return output

    def _matmul(self, layer: net.MatMul) -> Operation:
        site, stream = self._site(replace(layer, inputs=layer.inputs[:1])), layer.inputs[1]
        second, unsigned = self.tensors[stream.name], stream.high > 127
        if unsigned or (layer.transposed and stream.channels % self._engine.lanes):
            # A selection of all channels gives signed bytes, and zeros in the spare lanes.
            own = Site(self._engine, layer.name, (second,), self.tensor(stream), unsigned, (0,))
            every = net.SelectChannels((stream,), stream, np.arange(stream.channels))
            second = self._append(moves.selection(own, every))
        inputs, offsets = (*site.inputs, second), (*site.offsets, 128 * unsigned)
        tensors, starts = zip(*map(self._sliced_from, inputs), strict=True)
        return matrix_product(replace(site, inputs=tensors, offsets=offsets), layer, starts)

    def _sliced_from(self, tensor: Tensor) -> tuple[Tensor, int]:
        """The tensor in whose words this one's channels lie as they are, and the first block."""
        source, indices = self._selections.get(tensor, (tensor, np.arange(1)))
        block, lane = divmod(int(indices[0]), self._engine.lanes)
        return (tensor, 0) if lane or (np.diff(indices) != 1).any() else (source, block)

    def _without_broadcast(self, operation: Operation) -> Operation:
        for number, tensor in enumerate(operation.inputs):
            source, _ = self._selections.get(tensor, (tensor, None))
            if source.channels == 1 < tensor.channels and source.order == "planes":
                return moves.with_broadcast(operation, number, source)
        return operation

    def _pad_first(self, layer: net.Windowed) -> None:
        source = layer.inputs[0]
        rows, columns = (np.array(run.span) for run in kernels.runs_of(layer.window, layer.output))
        low, high = codes_read(layer)[0]
        padded = Stream(layer.name, len(rows), len(columns), source.channels, low, high)
        self.add(net.Resample((source,), padded, rows, columns, layer.fill))
        self.add(replace(layer, inputs=(padded,), window=replace(layer.window, before=(0, 0))))

    def _site(self, layer: net.Layer) -> Site:
        """An instruction reads all its bytes as signed or all as unsigned; a mix is made signed."""
        inputs = [self.tensors[stream.name] for stream in layer.inputs]
        ranges = codes_read(layer)
        above = [high > 127 for _, high in ranges]
        unsigned = any(above) and all(low >= 0 for low, _ in ranges)
        for n in range(len(inputs)):
            if above[n] and not unsigned:
                inputs[n] = self._copy(inputs[n], layer.name, "planes", _BYTES ^ 128)
            elif len(inputs) > 1 and inputs[n].order == "pixels":
                inputs[n] = self._copy(inputs[n], layer.name, "planes")
        offsets = tuple(128 * (unsigned or each) for each in above)
        output = self.tensor(layer.output)
        return Site(self._engine, layer.name, tuple(inputs), output, unsigned, offsets)

    def _operation(self, layer: net.Layer) -> Operation:
        match layer:
            case net.Conv():
                return kernels.convolution(self._site(layer), layer)
            case net.Depthwise():
                return kernels.depthwise(self._site(layer), layer)
            case net.Pool() | net.GlobalPool():
                return kernels.pool(self._site(layer), layer)
            case net.Add():
                return self._without_broadcast(kernels.addition(self._site(layer), layer))
            case net.Multiply():
                return self._without_broadcast(kernels.product(self._site(layer), layer))
            case net.MatMul():
                return self._matmul(layer)
            case net.Extremum():
                return kernels.extremum(self._site(layer), layer)
            case net.ChannelReduce(function="sum"):
                return kernels.channel_sum(self._site(layer), layer)
            case net.ChannelReduce(function="max" | "min"):
                return kernels.channel_extremum(self._site(layer), layer)
            case Blend():
                return blends.blend(self._site(layer), layer)
            case net.Concat():
                return moves.concatenation(self._site(layer), layer)
            case net.SelectChannels():
                site = self._site(layer)
                self._selections[site.output] = site.inputs[0], layer.indices
                return moves.selection(site, layer)
            case net.Resample():
                return moves.resampling(self._site(layer), layer)
            case net.Reshape():
                return moves.reshaping(self._site(layer))
            case net.ChannelReduce():
                raise Refused(f"the engine has no {layer.function} over channels")
            case net.Table():
                raise Refused("the engine has no table of two tensors")
            case net.Stepped() | net.Delay():
                raise Refused("it belongs to a recurrent cell")
            case net.CustomLayer():
                raise Refused(f"the engine has no {layer.operation}")
        raise Refused(f"the engine has no {type(layer).__name__} operation")

    def finish(self) -> Lowered:
        outputs = {}
        for name in self._wanted:
            tensor = self.tensors[name]
            # One block of words is in both orders at once.
            if name in self._pixel_major and tensor.blocks > 1:
                tensor = self._copy(tensor, name, "pixels")
            elif tensor not in self._producers:
                tensor = self._copy(tensor, name, "planes")
            outputs[name] = tensor
        read = {*outputs.values(), *(t for each in self.operations for t in each.inputs)}
        unread = self._selections.keys() - read
        operations = tuple(each for each in self.operations if each.output not in unread)
        return Lowered(operations, self._inputs, outputs, self._constants, self._padding)
