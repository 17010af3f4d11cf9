"""Has hls4ml build its model graph from a dataflow, and write the project."""

import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from hls4ml.backends import get_backend
from hls4ml.model import ModelGraph

from nnef_fpga.hw.hls import extension
from nnef_fpga.hw.hls.dataflow import Dataflow
from nnef_fpga.hw.hls.node import Node, beat_lanes, precision, range_of
from nnef_fpga.hw.hls.record import TOP

_LEAST_DEPTH = 2


def write(flow: Dataflow, traced: set[str], *, part: str, clock_mhz: float) -> dict[str, bytes]:
    """The project's files. In C simulation, the nodes named in `traced` log their codes."""
    extension.register()
    config = get_backend(extension.BACKEND).create_initial_config(
        part=part, clock_period=round(1000 / clock_mhz, 3), io_type="io_stream"
    )
    config["HLSConfig"] = {
        "Model": {"Precision": "ap_int<32>", "ReuseFactor": 1, "Strategy": "Resource"},
        "LayerName": {node.name: _settings(node, node.name in traced) for node in flow.nodes},
    }
    config |= {"Backend": extension.BACKEND, "ProjectName": TOP, "TraceOutput": True}
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        with contextlib.redirect_stdout(io.StringIO()):
            model = ModelGraph.from_layer_list(
                config | {"OutputDir": scratch},
                [_description(node) for node in flow.nodes],
                inputs=[node.name for node in flow.inputs.values()],
                outputs=[node.name for node in flow.outputs.values()],
            )
            _size_fifos(model, flow)
            _split_wide_beats(model)
            for table in model.get_weight_variables():
                table.data = table.data.astype(np.int64)
                table.precision_fmt = "{:d}"  # hls4ml's own goes through a float.
            model.write()
        paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
    # The same design must give the same bytes.
    stamp = model.config.get_config_value("Stamp")
    files["build_lib.sh"] = files["build_lib.sh"].replace(stamp.encode(), b"library")
    lines = files["hls4ml_config.yml"].splitlines(keepends=True)
    varying = b"OutputDir:", b"Stamp:"
    files["hls4ml_config.yml"] = b"".join(line for line in lines if not line.startswith(varying))
    return files


def _settings(node: Node, traced: bool) -> dict[str, Any]:
    ranges = {name: range_of(entries) for name, entries in node.tables.items()}
    ranges |= {**node.types, "result": node.range}
    return {
        "Precision": {name: precision(*values) for name, values in ranges.items()},
        "ReuseFactor": node.reuse_factor,
        "Trace": traced,
    }


def _description(node: Node) -> dict[str, Any]:
    common = {"name": node.name, "inputs": [source.name for source in node.inputs]}
    if node.kernel:
        return common | {"class_name": extension.NnefKernel.__name__, "node": node}
    if not node.inputs:
        return common | {"class_name": node.operation, "input_shape": list(node.shape)}
    key = "depthwise_data" if node.operation == "DepthwiseConv2D" else "weight_data"
    weights = dict.fromkeys([key] if node.tables else [], node.tables.get("weight"))
    layout = {"class_name": node.operation, "data_format": "channels_last"}
    return {**common, **layout, **node.constants, **weights}


def _size_fifos(model: ModelGraph, flow: Dataflow) -> None:
    """hls4ml gives every stream a whole frame. Only the branches of a fork keep that.

    They are its clones, and as they never hold the fork back, no depth elsewhere can deadlock.
    A layer's output gets a row, which evens out the bursts of a stride.
    """
    readers = Counter(source.name for node in flow.nodes for source in node.inputs)
    ends = {chain[-1].name for chain in flow.layers.values() if chain}
    for node in flow.nodes:
        wide = node.name in ends and readers[node.name] == 1 and len(node.shape) == 3
        depth = max(node.shape[1] if wide else 0, _LEAST_DEPTH)
        model.graph[node.name].get_output_variable().pragma = "stream", depth


def _split_wide_beats(model: ModelGraph) -> None:
    """hls4ml puts a whole pixel in each beat, however wide. A FIFO keeps its depth in pixels."""
    for layer in model.get_layers():
        for stream in layer.get_variables():
            channels = int(stream.shape[-1])
            stream.type.n_elem = lanes = beat_lanes(channels, stream.type.precision.width)
            stream.pragma = "stream", stream.pragma[1] * (channels // lanes)
