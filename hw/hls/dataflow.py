"""A whole network as nodes, between its ports."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from nnef_fpga.hw.hls.chain import Chain, shape_of
from nnef_fpga.hw.hls.layers import translate
from nnef_fpga.hw.hls.node import MOST_READERS, Node, Unsupported
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import Delay, IntegerNetwork, Stepped, View

_MOST_INPUT_BITS = 24  # hls4ml's test bench reads its inputs as floats.


@dataclass(frozen=True)
class Dataflow:
    """Nodes by the name of the tensor, or of the layer, that they belong to."""

    inputs: Mapping[str, Node]
    layers: Mapping[str, tuple[Node, ...]]
    outputs: Mapping[str, Node]

    @property
    def nodes(self) -> list[Node]:
        inner = (node for chain in self.layers.values() for node in chain)
        return [*self.inputs.values(), *inner, *self.outputs.values()]


def dataflow(network: IntegerNetwork, folds: Mapping[str, Fold]) -> Dataflow:
    """Layers that have no fold are serial. Raises InputError, naming what cannot be built."""
    _check_streams(network)
    for layer in network.layers:
        if isinstance(layer, Stepped | Delay):
            raise _refusal(layer.name, "a recurrent cell")
    inputs = {
        view.name: _port(f"in{index}", view, "InputLayer", ())
        for index, view in enumerate(network.inputs)
    }
    sources = {view.stream.name: inputs[view.name] for view in network.inputs}
    layers = {}
    for index, layer in enumerate(network.layers):
        fold = folds.get(layer.name, Fold())
        chain = Chain(_identifier(f"l{index}", layer.name), layer.output, fold)
        ready = [sources[stream.name] for stream in layer.inputs if stream.name in sources]
        try:
            sources[layer.name] = translate(chain, layer, ready)
        except Unsupported as what:
            raise _refusal(layer.name, str(what)) from None
        layers[layer.name] = tuple(chain.nodes)
    outputs = {}
    for index, view in enumerate(network.outputs):
        port = _port(f"out{index}", view, "send", (sources[view.stream.name],))
        outputs[view.name] = replace(port, kernel=True, constants={"pixels": view.stream.pixels})
    return Dataflow(inputs, layers, outputs)


def _port(prefix: str, view: View, operation: str, inputs: tuple[Node, ...]) -> Node:
    stream = view.stream
    name = _identifier(prefix, view.name)
    return Node(name, operation, inputs, shape_of(stream), (stream.low, stream.high))


def _identifier(prefix: str, name: str) -> str:
    """`prefix` makes it unique, and keeps it clear of the keywords of C++ and Verilog."""
    return "_".join([prefix, *re.findall(r"[A-Za-z0-9]+", name[:40])])


def _check_streams(network: IntegerNetwork) -> None:
    readers = Counter(stream.name for layer in network.layers for stream in layer.inputs)
    readers.update(view.stream.name for view in network.outputs)
    for name, count in readers.items():
        if count > MOST_READERS:
            raise _refusal(name, f"a tensor with more than {MOST_READERS} readers")
    for view in network.inputs:
        if not readers[view.stream.name]:
            raise _refusal(view.name, "an input that no output depends on")
        if view.stream.bits > _MOST_INPUT_BITS:
            raise _refusal(view.name, f"an input of more than {_MOST_INPUT_BITS} bits")


def _refusal(name: str, what: str) -> InputError:
    return InputError(
        f"{name}: the hls4ml back end cannot build {what}. Leave out --backend to build it in "
        "Verilog, or choose other outputs with --until."
    )
