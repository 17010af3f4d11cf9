"""The circuit for each kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnef_fpga.hw.block import Circuit
from nnef_fpga.hw.engine.choice import ConvCircuit
from nnef_fpga.hw.engine.matmul import MatMulCircuit
from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.engine.pool import PoolCircuit
from nnef_fpga.hw.engine.thinning import thin_first
from nnef_fpga.hw.movement.concat import ConcatCircuit
from nnef_fpga.hw.movement.constant import ConstantCircuit, StateCircuit
from nnef_fpga.hw.movement.recurrence import DelayCircuit, SteppedCircuit
from nnef_fpga.hw.movement.resample import ResampleCircuit, crop_first
from nnef_fpga.hw.movement.reshape import ReshapeCircuit
from nnef_fpga.hw.movement.select_channels import SelectChannelsCircuit
from nnef_fpga.hw.pipelines.add import AddCircuit
from nnef_fpga.hw.pipelines.channel_reduce import ChannelReduceCircuit
from nnef_fpga.hw.pipelines.extremum import ExtremumCircuit
from nnef_fpga.hw.pipelines.global_pool import GlobalPoolCircuit
from nnef_fpga.hw.pipelines.multiply import MultiplyCircuit
from nnef_fpga.hw.pipelines.position_scale import PositionScaleCircuit
from nnef_fpga.hw.pipelines.softmax import SoftmaxCircuit
from nnef_fpga.hw.pipelines.table import TableCircuit
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, PortBits
from nnef_fpga.hw.shell import ports
from nnef_fpga.hw.shell.joining import flat_at_the_port, joined_at_the_port
from nnef_fpga.hw.shell.receiver import ReceiveCircuit
from nnef_fpga.hw.shell.sender import SendCircuit
from nnef_fpga.quant import network as net
from nnef_fpga.quant import plugins


def _plug_in(layer: net.CustomLayer) -> Circuit[Any]:
    return plugins.require(layer.operation).circuit(layer)


def _stepped(layer: net.Stepped) -> Circuit[Any]:
    return SteppedCircuit(layer, _CIRCUITS[type(layer.cell)](layer.step))


_CIRCUITS: Mapping[type[net.Layer], Callable[[Any], Circuit[Any]]] = {
    ports.Receive: ReceiveCircuit,
    ports.Send: SendCircuit,
    net.Conv: ConvCircuit,
    net.Depthwise: MatrixCircuit,
    net.MatMul: MatMulCircuit,
    net.Pool: PoolCircuit,
    net.Add: AddCircuit,
    net.Multiply: MultiplyCircuit,
    net.Extremum: ExtremumCircuit,
    net.PositionScale: PositionScaleCircuit,
    net.Table: TableCircuit,
    net.Softmax: SoftmaxCircuit,
    net.GlobalPool: GlobalPoolCircuit,
    net.ChannelReduce: ChannelReduceCircuit,
    net.Resample: ResampleCircuit,
    net.SelectChannels: SelectChannelsCircuit,
    net.Concat: ConcatCircuit,
    net.Reshape: ReshapeCircuit,
    net.Constant: ConstantCircuit,
    net.State: StateCircuit,
    net.Stepped: _stepped,
    net.Delay: DelayCircuit,
    net.CustomLayer: _plug_in,
}


def stages(layer: net.Layer) -> Sequence[net.Layer]:
    """The layers that hardware has for one of the model's. The last gives its output."""
    if isinstance(layer, net.Stepped):
        return _in_steps(layer, stages(layer.step))
    if isinstance(layer, net.Resample):
        return crop_first(layer)
    return thin_first(layer) if isinstance(layer, net.Windowed) else [layer]


def _in_steps(layer: net.Stepped, cells: Sequence[net.Layer]) -> list[net.Layer]:
    whole = {
        cell.name: replace(cell.output, height=cell.output.height * layer.steps) for cell in cells
    }
    whole |= {stream.name: stream for stream in (*layer.inputs, layer.output)}
    return [
        net.Stepped(tuple(whole[x.name] for x in cell.inputs), whole[cell.name], cell, layer.steps)
        for cell in cells
    ]


def circuits(
    network: net.IntegerNetwork, input_pixels: int = 1, port_bits: PortBits = PLAIN_PORT_BITS
) -> dict[str, Circuit[Any]]:
    """By the name of each layer's output, from the input port's layers to the output port's one.

    Every layer but a `State` or a `Delay` comes after its inputs. The input is received
    `input_pixels` at once.
    """
    network = joined_at_the_port(flat_at_the_port(network), input_pixels)
    layers = ports.receiving_layers(network, port_bits)
    for layer in network.layers:
        layers += stages(layer)
    layers.append(ports.sending_layer(network, port_bits))
    return {layer.name: _CIRCUITS[type(layer)](layer) for layer in layers}
