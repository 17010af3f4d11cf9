"""Takes a design with a shared engine apart, so that each layer can be simulated alone."""

from dataclasses import replace

import numpy as np

from nnef_fpga.hw.mixed.design import SharedDesign, engine_of
from nnef_fpga.hw.mixed.softmax import LoadedSoftmax
from nnef_fpga.hw.mixed.split import Split, plain_view, split
from nnef_fpga.hw.plan import Plan
from nnef_fpga.hw.shared.compiler import Ddr, compile_network, unsupported
from nnef_fpga.hw.shared.operations.wide import without_wide_sums
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Layer, SelectChannels


def halves(network: IntegerNetwork, plan: Plan) -> Split:
    """As they were when `plan` was made for this network."""
    parts = split(network, unsupported(network, engine_of(plan)))
    if parts is None:
        raise InputError('model/ does not suit the engine of this build. Run "nnef-fpga build".')
    return parts


def single_layers(parts: Split, plan: Plan) -> dict[str, Split]:
    """A network for each layer that needs a program, by its output. Blocks need none.

    A sum that is wider than a byte goes with the layer that rounds it. The softmax unit works with
    the tables after it, on a copy that the engine makes.
    """
    layers = without_wide_sums(parts.body.layers, [view.stream.name for view in parts.body.outputs])
    found = {layer.name: Split(_alone(layer), None) for layer in layers}
    if parts.tail and not plan.layers:
        handed = parts.body.outputs[-1].stream
        copy = SelectChannels((handed,), parts.tail.inputs[0].stream, np.arange(handed.channels))
        found[parts.tail.outputs[0].stream.name] = Split(_alone(copy), parts.tail)
    return found


def compiled(single: Split, plan: Plan, ddr: Ddr) -> SharedDesign:
    body, tail = single.body, single.tail
    handed = [body.outputs[-1].stream.name] if tail else []
    program = compile_network(body, engine_of(plan), ddr, pixel_major=handed)
    whole = replace(body, outputs=tail.outputs, layers=body.layers + tail.layers) if tail else body
    softmax = LoadedSoftmax.of(tail) if tail else None
    return SharedDesign(whole, single, program, plan, ddr, softmax=softmax)


def _alone(layer: Layer) -> IntegerNetwork:
    inputs = {stream.name: plain_view(stream) for stream in layer.inputs}
    return IntegerNetwork(tuple(inputs.values()), (plain_view(layer.output),), (layer,))
