"""Which of a network's layers no engine can run, and why."""

from typing import Final

from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.fitting import Unfit
from nnef_fpga.hw.shared.operations.lowering import Walk, in_bytes, too_wide
from nnef_fpga.hw.shared.operations.operation import Refused
from nnef_fpga.hw.shared.operations.softmax import (
    MOST_SOFTMAX_LANES,
    has_inner_softmax,
)
from nnef_fpga.hw.shared.operations.wide import Blend, is_byte
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import IntegerNetwork


def ablest_engine(network: IntegerNetwork) -> Engine:
    """With every ability that is worth having for this network."""
    lanes: Final = MOST_SOFTMAX_LANES if has_inner_softmax(network) else 0
    return Engine(slopes=2, products=True, transposes=True, softmax_lanes=lanes)


def unsupported(network: IntegerNetwork, engine: Engine | None = None) -> dict[str, str]:
    """Why each layer that cannot run on `engine`, or on any, cannot.

    Of the roundings it tries only staircases, so it is quick and needs no real weights.
    """
    engine, reasons = engine or ablest_engine(network), {}
    layers = in_bytes(network).layers
    for layer in layers:
        walk = Walk(IntegerNetwork((), (), (layer,)), engine, ())
        walk.tensors = {stream.name: walk.tensor(stream) for stream in layer.inputs}
        try:
            walk.add(layer)
            if isinstance(getattr(layer, "rounding", None), net.Staircase):
                walk.operations[-1].rounding()
        except (Refused, Unfit) as error:
            reasons[layer.name] = str(error)
    # What is left to other circuits takes its wide sums along, and a resize that only it reads.
    alone = {layer.name for layer in layers if not isinstance(layer, Blend)}
    left: set[str] = set()
    wanted = {view.stream.name for view in network.outputs}
    for layer in reversed(network.layers):
        output = layer.output
        if layer.name in left and not is_byte(output.low, output.high):
            reasons.setdefault(layer.name, too_wide(output.low, output.high))
        elif layer.name in left - wanted and layer.name not in alone:
            reasons.setdefault(layer.name, "only layers that the engine lacks read its result")
        (left if layer.name in reasons else wanted).update(stream.name for stream in layer.inputs)
    return {layer.name: reasons[layer.name] for layer in network.layers if layer.name in reasons}
