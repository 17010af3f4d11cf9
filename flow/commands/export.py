"""`export`: a graph in NNVM's JSON form, which Netron opens."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any, Literal

from nnef_fpga.flow import readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath, require_apart, write_file
from nnef_fpga.flow.folder.opened import is_build, model_path, open_folder
from nnef_fpga.flow.folder.summary import Summary, describe_stream
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant import formats
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph, Tensor
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.network import IntegerNetwork, Stream, Windowed

Stage = Literal["read", "lowered", "planned"]

_ARGUMENT = "null"
"""NNVM's operation for an input or a weight."""
_PORT = "%s_axis"


@dataclass(frozen=True)
class _Node:
    op: str
    name: str
    inputs: Sequence[str]
    attrs: Mapping[str, object]


@checked
def export(
    source: StrPath,
    output: StrPath | None = None,
    *,
    stage: Stage | None = None,
    shapes: readers.Shapes | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """The graph of a model or of a build folder, also written to `output` if there is one.

    It is taken as `read` (the default for a model), `lowered` to integer layers by the passes, or
    as `planned` (the default for a build folder, and only for one).
    """
    built = is_build(source)
    require_apart(reads={"MODEL": source}, writes={"-o": output})
    progress("Reading the model")
    match stage or ("planned" if built else "read"):
        case "read":
            graph = readers.read(model_path(source), shapes=shapes, data=False)
            document = _nnvm(_as_read(graph), graph.outputs)
        case "lowered":
            graph = readers.read(model_path(source), shapes=shapes)
            network = open_folder(source).network if built else lower(graph)
            heads = [view.stream.name for view in network.outputs]
            document = _nnvm(_as_lowered(network, graph), heads)
        case "planned" if not built:
            raise InputError(f'{source}: only a build folder has a plan. Run "nnef-fpga build".')
        case "planned":
            summary = open_folder(source).summary
            document = _nnvm(_as_planned(summary), list(summary.layers)[-1:])
    if output is not None:
        write_file(output, json.dumps(document, indent=1) + "\n")
    return document


def _nnvm(given: Iterable[_Node], heads: Sequence[str]) -> dict[str, Any]:
    nodes = list(given)
    entry = {node.name: [index, 0, 0] for index, node in enumerate(nodes)}
    return {
        "nodes": [
            {
                "op": node.op,
                "name": node.name,
                "attrs": {key: str(value) for key, value in node.attrs.items()},
                "inputs": [entry[name] for name in node.inputs],
            }
            for node in nodes
        ],
        "arg_nodes": [index for index, node in enumerate(nodes) if node.op == _ARGUMENT],
        "node_row_ptr": list(range(len(nodes) + 1)),
        "heads": [entry[name] for name in heads],
    }


def _as_read(graph: Graph) -> Iterable[_Node]:
    computed = {node.output for node in graph.nodes}
    read = [*graph.inputs, *(name for node in graph.nodes for name in node.inputs), *graph.outputs]
    for name in dict.fromkeys(read):
        if name not in computed:
            yield _Node(_ARGUMENT, name, (), _tensor_attrs(graph.tensors[name]))
    for node in graph.nodes:
        operation = node.operation
        attrs = _flat(operation) | _tensor_attrs(graph.tensors[node.output])
        attrs |= {"written_as": node.spelling, "source": node.position}
        kind = type(operation).__name__.lower()
        op = attrs.pop("function") if kind == "elementwise" else kind
        yield _Node(str(op), node.output, node.inputs, attrs)


def _as_lowered(network: IntegerNetwork, graph: Graph) -> Iterable[_Node]:
    def stream_attrs(stream: Stream) -> dict[str, object]:
        shape = (stream.height, stream.width, stream.channels)
        codes = f"{stream.low}..{stream.high}"
        return {"shape_hwc": shape, "format": describe_stream(stream, graph), "codes": codes}

    for view in network.inputs:
        yield _Node(_ARGUMENT, view.stream.name, (), stream_attrs(view.stream))
    for layer in network.layers:
        window = asdict(layer.window) if isinstance(layer, Windowed) else {}
        inputs = [stream.name for stream in layer.inputs]
        yield _Node(type(layer).__name__, layer.name, inputs, stream_attrs(layer.output) | window)


def _as_planned(summary: Summary) -> Iterable[_Node]:
    yield _Node(_ARGUMENT, _PORT, (), {})
    for name, layer in summary.layers.items():
        attrs: dict[str, object] = {"shape_hwc": layer.shape, "format": layer.format}
        if layer.window:
            attrs["window"] = layer.window
        attrs["cycles"] = layer.cycles
        if planned := summary.plan.layers.get(name):
            attrs |= planned.model_dump(exclude={"fifos"}) | layer.usage.model_dump()
            attrs["fifo_depths"] = [fifo.depth for fifo in planned.fifos]
        else:
            attrs |= layer.model_dump(include={"array_use", "ddr_bytes", "written_bytes"})
        if summary.plan.strip_width:
            attrs["strip_width"] = summary.plan.strip_width
        yield _Node(layer.kind, name, layer.inputs or (_PORT,) * (layer.kind != "Constant"), attrs)


def _tensor_attrs(tensor: Tensor) -> dict[str, object]:
    format = formats.describe(tensor.format) if tensor.format else "real"
    return {"__shape__": tensor.shape, "format": format}


def _flat(operation: Any) -> dict[str, object]:
    """An operation's fields, with those of its window among them."""
    attrs: dict[str, object] = {}
    for field in fields(operation):
        value = getattr(operation, field.name)
        attrs |= _flat(value) if is_dataclass(value) else {field.name: value}
    return attrs
