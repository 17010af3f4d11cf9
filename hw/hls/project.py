"""From an integer network and its folds to the files of a Vitis HLS project."""

import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnef_fpga.hw.hls.dataflow import dataflow
from nnef_fpga.hw.hls.node import Node, precision
from nnef_fpga.hw.hls.record import INPUT_VECTORS, OUTPUT_VECTORS, HlsLayer, HlsRecord, Port
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints, Stream, View
from nnef_fpga.quant.reference import evaluate, from_frames

_TEST_FRAMES = 2
_MOST_TRACED_BITS = 19  # hls4ml logs six digits.
_STEPS = {
    "reset": 1,
    "csim": 1,
    "synth": 1,
    "cosim": 0,
    "validation": 0,
    "export": 1,
    "vsynth": 0,
    "fifo_opt": 0,
}


@dataclass(frozen=True)
class Project:
    files: Mapping[str, bytes]
    record: HlsRecord


def check(network: IntegerNetwork) -> None:
    """Raises the InputError that `generate` would, without the need of a plan."""
    if importlib.util.find_spec("hls4ml") is None:
        raise InputError('--backend hls4ml needs hls4ml. In the checkout: pip install ".[hls4ml]"')
    dataflow(network, {})


def generate(
    network: IntegerNetwork, folds: Mapping[str, Fold], *, part: str, clock_mhz: float
) -> Project:
    from nnef_fpga.hw.hls import model_graph  # It imports hls4ml, which is an extra.

    flow = dataflow(network, folds)
    layers = {layer.name: _layer(layer.output, flow.layers[layer.name]) for layer in network.layers}
    traced = {layer.trace for layer in layers.values() if layer.trace}
    files = model_graph.write(flow, traced, part=part, clock_mhz=clock_mhz)
    options = "".join(f"    {step:<11}{chosen}\n" for step, chosen in _STEPS.items())
    files["build_opt.tcl"] = f"array set opt {{\n{options}}}\n".encode()
    files |= _test_vectors(network)
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(name.encode() + hashlib.sha256(content).digest())
    record = HlsRecord(
        design_hash=digest.hexdigest()[:32],
        hls4ml=importlib.metadata.version("hls4ml"),
        inputs=_ports(network.inputs, flow.inputs),
        outputs=_ports(network.outputs, flow.outputs),
        layers=layers,
    )
    return Project(files, record)


def vectors(tensors: Iterable[Ints]) -> bytes:
    """Frames as the test bench reads them: a line a sample, with each tensor in turn."""
    rows = np.hstack([frames.reshape(len(frames), -1) for frames in tensors])
    return "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist()).encode()


def _test_vectors(network: IntegerNetwork) -> dict[str, bytes]:
    rng, codes = np.random.default_rng(0), {}
    for view in network.inputs:
        stream = view.stream
        frames = rng.integers(stream.low, stream.high + 1, (_TEST_FRAMES, *_shape(stream)))
        codes[view.name] = from_frames(view, frames)
    streams = evaluate(network, codes)
    return {
        name: vectors(streams[view.stream.name] for view in views)
        for name, views in ((INPUT_VECTORS, network.inputs), (OUTPUT_VECTORS, network.outputs))
    }


def _layer(stream: Stream, nodes: Sequence[Node]) -> HlsLayer:
    engines = [node for node in nodes if "weight" in node.tables]
    return HlsLayer(
        processes=tuple(node.operation for node in nodes),
        shape=_shape(stream),
        reuse_factor=max((node.reuse_factor for node in engines), default=None),
        multipliers=sum(n.tables["weight"].size // n.reuse_factor for n in engines) or None,
        trace=nodes[-1].name if nodes and stream.bits <= _MOST_TRACED_BITS else None,
        kept=stream.kept,
    )


def _ports(views: Sequence[View], nodes: Mapping[str, Node]) -> dict[str, Port]:
    return {
        view.name: Port(
            name=nodes[view.name].name,
            shape=_shape(view.stream),
            type=precision(*nodes[view.name].range),
            lanes=nodes[view.name].lanes,
        )
        for view in views
    }


def _shape(stream: Stream) -> tuple[int, int, int]:
    return stream.height, stream.width, stream.channels
