"""What the cost models predict for a whole plan."""

from collections.abc import Mapping
from math import ceil

from nnef_fpga.flow.planner.contention import contended_cycles
from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.schedule import Buffers, Dataflow
from nnef_fpga.hw.block import Circuits, Resources
from nnef_fpga.hw.design import Estimate, LayerEstimate
from nnef_fpga.hw.emit.top import overhead_resources
from nnef_fpga.hw.parts.edge import links
from nnef_fpga.hw.plan import Fold, LayerPlan

_NOTICEABLE = 1.005  # An interval longer than computing by more than this is the DDR's doing.


def dataflow(circuits: Circuits, folds: Mapping[str, Fold], ddr: Ddr) -> Dataflow:
    stretch = {
        name: ddr.paced_cycles(circuit, folds[name]) / circuit.cycles(folds[name])
        for name, circuit in circuits.items()
    }
    return Dataflow(circuits, folds, stretch)


def ddr_bytes(circuits: Circuits, folds: Mapping[str, Fold]) -> int:
    return sum(circuit.ddr_bytes(folds[name]) for name, circuit in circuits.items())


def steady_cycles(circuits: Circuits, folds: Mapping[str, Fold], ddr: Ddr) -> int:
    """The interval that the layers and the DDR allow."""
    slowest = max(ddr.paced_cycles(circuit, folds[name]) for name, circuit in circuits.items())
    return max(slowest, ceil(ddr_bytes(circuits, folds) / ddr.bytes_per_cycle))


def size_buffers(circuits: Circuits, folds: Mapping[str, Fold], ddr: Ddr) -> Buffers:
    """Buffers that are enough for the interval of these folds."""
    flow = dataflow(circuits, folds, ddr)
    interval = max(steady_cycles(circuits, folds, ddr), flow.loop_cycles())
    return flow.buffers(interval)


def shared_resources(folds: Mapping[str, Fold]) -> Resources:
    return overhead_resources(sum(fold.weights == "ddr" for fold in folds.values()))


def layer_resources(circuits: Circuits, layers: Mapping[str, LayerPlan]) -> dict[str, Resources]:
    """The resources of each layer, with the edges into it and the fork after it."""
    return {
        name: own.resources + circuits[name].resources(layers[name])
        for name, own in links(circuits, layers).items()
    }


def total_resources(circuits: Circuits, layers: Mapping[str, LayerPlan]) -> Resources:
    return sum(layer_resources(circuits, layers).values(), shared_resources(layers))


def interval_cycles(circuits: Circuits, layers: Mapping[str, LayerPlan], ddr: Ddr) -> int:
    """Of one strip, with the waits for recurrent state and for a turn at the DDR."""
    return max(
        steady_cycles(circuits, layers, ddr),
        dataflow(circuits, layers, ddr).loop_cycles(),
        contended_cycles(circuits, layers, ddr),
    )


def estimate(
    circuits: Circuits, layers: Mapping[str, LayerPlan], *, ddr: Ddr, strips: int
) -> Estimate:
    parts = {}
    for name, resources in layer_resources(circuits, layers).items():
        cycles, traffic = (
            circuits[name].cycles(layers[name]),
            circuits[name].ddr_bytes(layers[name]),
        )
        parts[name] = LayerEstimate(cycles * strips, resources, traffic * strips)
    interval = interval_cycles(circuits, layers, ddr)
    flow = dataflow(circuits, layers, ddr)
    bottleneck = max(parts, key=lambda name: parts[name].cycles)
    traffic = ddr_bytes(circuits, layers)
    latency = max(flow.latency_cycles(), ceil(traffic / ddr.bytes_per_cycle))
    computing = max(parts[bottleneck].cycles, flow.loop_cycles() * strips)
    return Estimate(
        interval_cycles=interval * strips,
        latency_cycles=latency + interval * (strips - 1),
        resources=sum((part.resources for part in parts.values()), shared_resources(layers)),
        ddr_bytes=traffic * strips,
        bandwidth_bound=interval * strips > computing * _NOTICEABLE,
        bottleneck=bottleneck,
        layers=parts,
    )
