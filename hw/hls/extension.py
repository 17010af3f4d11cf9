"""Our C++ kernels as one kind of layer, added through hls4ml's extension API."""

import functools
from pathlib import Path

from hls4ml.backends import get_backend
from hls4ml.backends.template import FunctionCallTemplate, LayerConfigTemplate
from hls4ml.model.layers import Layer, register_layer

from nnef_fpga.hw.hls.node import Node, precision

BACKEND = "Vitis"
_HEADERS = [
    Path(__file__).with_name(f"nnef_{name}.h") for name in ("pixel", "arithmetic", "layout")
]


class NnefKernel(Layer):
    """Its attribute `node` says all there is to say. An output port is named after its node."""

    def initialize(self) -> None:
        node: Node = self.get_attr("node")
        is_port = self.name in self.model.outputs
        self.add_output_variable(
            list(node.shape), var_name=self.name if is_port else "layer{index}_out"
        )
        for name, entries in node.tables.items():
            self.add_weights_variable(name, data=entries)


class _Config(LayerConfigTemplate):
    def __init__(self) -> None:
        super().__init__(NnefKernel)

    def format(self, layer: Layer) -> str:
        node: Node = layer.get_attr("node")
        constants = {**node.constants, "reuse_factor": layer.get_attr("reuse_factor")}
        ends = zip(("channels", "channels_a", "channels_b"), (node, *node.inputs), strict=False)
        constants |= {name: end.shape[-1] for name, end in ends}
        members = [
            *(f"static const int {name} = {value};" for name, value in constants.items()),
            *(f"typedef {precision(*values)} {name}_t;" for name, values in node.types.items()),
            *(f"typedef ::{table.type.name} {name}_t;" for name, table in layer.weights.items()),
        ]
        return f"struct config{layer.index} {{\n" + "".join(f"    {m}\n" for m in members) + "};\n"


class _Call(FunctionCallTemplate):
    def __init__(self) -> None:
        super().__init__(NnefKernel, [f"nnet_utils/{header.name}" for header in _HEADERS])

    def format(self, layer: Layer) -> str:
        node: Node = layer.get_attr("node")
        streams = [*map(layer.get_input_variable, layer.inputs), layer.get_output_variable()]
        tables = [layer.weights[name] for name in node.tables]
        arguments = ", ".join(variable.name for variable in (*streams, *tables))
        return f"nnef::{node.operation}<config{layer.index}>({arguments});"


@functools.cache
def register() -> None:
    """Once a process, as hls4ml refuses a second template of one name."""
    register_layer(NnefKernel.__name__, NnefKernel)
    backend = get_backend(BACKEND)
    backend.register_template(_Config)
    backend.register_template(_Call)
    for header in _HEADERS:
        backend.register_source(header)
