"""A planned accelerator: what the planner gives, and what everything after it reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnef_fpga.hw.block import Circuit, Resources
from nnef_fpga.hw.plan import Plan
from nnef_fpga.quant.network import IntegerNetwork, Layer
from nnef_fpga.quant.strips import Strips


@dataclass(frozen=True)
class LayerEstimate:
    """Cycles and DDR bytes a frame; resources with the FIFOs and converters before the layer."""

    cycles: int
    resources: Resources
    ddr_bytes: int
    written_bytes: int = 0
    """`ddr_bytes` are those that are read. Only a shared engine writes any."""


@dataclass(frozen=True)
class Estimate:
    """What the cost models predict. With strips, a frame is the whole image."""

    interval_cycles: int
    latency_cycles: int
    resources: Resources
    ddr_bytes: int
    bandwidth_bound: bool
    bottleneck: str
    layers: Mapping[str, LayerEstimate]


@dataclass(frozen=True, eq=False)
class Design:
    """`network` is what the hardware computes: pruned, and one strip wide if there are `strips`.

    `circuits` has the keys of `plan.layers`, in order: the network's layers between those of the
    two ports.
    """

    network: IntegerNetwork
    strips: Strips | None
    circuits: Mapping[str, Circuit[Any]]
    plan: Plan
    estimate: Estimate

    @property
    def layers(self) -> dict[str, Layer]:
        return {name: circuit.layer for name, circuit in self.circuits.items()}
