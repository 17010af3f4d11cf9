"""The few ways to build each layer that can be part of a best plan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from nnef_fpga.hw.block import Circuit, Resources, ceil_div
from nnef_fpga.hw.ddr.read_master import CLIENT_BYTES_PER_CYCLE, read_master_resources
from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.parts.converter import converter_resources
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Stream

_SWITCHES = {
    "weights": ("lut", "bram"),
    "buffer": ("lut", "bram"),
    "reorder": ("lut", "bram"),
    "requantizer": ("dsp", "lut"),
}
# Prices, in LUTs, of a LUT that is RAM, a DSP and a BRAM36. An option is kept if some make it best.
_PRICES = np.array(list(product((0, 3), (10, 100, 300, 1e5), (5, 60, 200, 600, 1e5))))
_BURSTS_HELD, _BRAM36_BITS = 1.0, 32_768
_DDR_CLIENT = Resources(
    lut=read_master_resources(2).lut - read_master_resources(1).lut,
    lutram=read_master_resources(2).lutram - read_master_resources(1).lutram,
)


@dataclass(frozen=True)
class Option:
    """A fold with none of its products in DSPs.

    Up to `slots` times, `slot_dsps` DSPs may take the place of `slot_luts` LUTs.
    """

    fold: Fold
    resources: Resources
    cycles: int = 0
    ddr_bytes: int = 0
    slots: int = 0
    slot_dsps: int = 0
    slot_luts: float = 0
    lag_cycles: float = 0


def paced_cycles(circuit: Circuit[Any], fold: Fold) -> int:
    """Cycles a frame, with the wait for weights from a DDR that is otherwise idle."""
    return max(circuit.cycles(fold), round(circuit.ddr_bytes(fold) / CLIENT_BYTES_PER_CYCLE))


def variants(circuit: Circuit[Any], fold: Fold) -> list[Option]:
    """`fold`, with its memories and multipliers in each place that makes a difference."""
    switches = {k: v for k, v in _SWITCHES.items() if getattr(fold, k) in v}
    if fold.pixels * fold.tile == 1:
        del switches["reorder"]
    fold = fold.model_copy(update={"dsps": 0, **{k: v[0] for k, v in switches.items()}})
    base = circuit.resources(fold)
    option = Option(fold, base, paced_cycles(circuit, fold), circuit.ddr_bytes(fold))
    if isinstance(circuit, MatrixCircuit):
        products = circuit.products(fold)
        if slots := products.most_dsps // products.dsps_a_slot:
            in_dsps = replace(products, dsp_limit=products.most_dsps)
            saving = (products.resources().lut - in_dsps.resources().lut) / slots
            option = replace(option, slots=slots, slot_dsps=products.dsps_a_slot, slot_luts=saving)
    options = [option]
    for name, (_, other) in switches.items():
        change = circuit.resources(fold.model_copy(update={name: other})) + base * -1
        if change != Resources():
            options += [
                replace(
                    o, fold=o.fold.model_copy(update={name: other}), resources=o.resources + change
                )
                for o in options
            ]
    return options


class Catalogue:
    """The options of one layer, remembered across the intervals that the planner tries."""

    def __init__(self, circuit: Circuit[Any]) -> None:
        self.circuit = circuit
        self._variants: dict[Fold, list[Option]] = {}

    def options(self, cycles: int, *, interval: int, ddr_bytes: float) -> list[Option]:
        """Those that take at most `cycles`, and at most `ddr_bytes` from DDR."""
        circuit = self.circuit
        groups = [list(circuit.folds(cycles))]
        if ddr_bytes and isinstance(circuit, MatrixCircuit):
            most = min(ddr_bytes, cycles * CLIENT_BYTES_PER_CYCLE)
            streamed = list(circuit.streamed_folds(cycles, most))
            kinds = dict.fromkeys((fold.tile, fold.compressed) for fold in streamed)
            groups += [[f for f in streamed if (f.tile, f.compressed) == kind] for kind in kinds]
        return [kept for group in groups for kept in self._best(group, cycles, interval)]

    def _best(self, folds: Iterable[Fold], cycles: int, interval: int) -> list[Option]:
        options: list[Option] = []
        edges: list[Resources] = []
        for fold in folds:
            if paced_cycles(self.circuit, fold) <= cycles:
                if fold not in self._variants:
                    self._variants[fold] = variants(self.circuit, fold)
                options += self._variants[fold]
                edges += [self._edges(fold, interval)] * len(self._variants[fold])
        if not options:
            return []
        table = np.array(
            [
                (r.lut + edge.lut, r.lutram, r.dsp, r.bram36, o.slots, o.slot_dsps, o.slot_luts)
                for o, edge in zip(options, edges, strict=True)
                for r in [o.resources]
            ]
        )
        gains = np.maximum(table[:, 6:7] - table[:, 5:6] * _PRICES[:, 1], 0)
        costs = table[:, :1] + table[:, 1:4] @ _PRICES.T - table[:, 4:5] * gains
        return [
            replace(options[i], resources=options[i].resources + edges[i])
            for i in np.unique(costs.argmin(axis=0))
        ]

    def _edges(self, fold: Fold, interval: int) -> Resources:
        """A guess at what joins the layer to neighbours that have as few lanes as they can."""
        layer = self.circuit.layer

        def usual_lanes(tensor: Stream) -> int:
            return ceil_div(tensor.channels, max(interval // tensor.pixels, 1))

        total = _DDR_CLIENT if fold.weights == "ddr" else Resources()
        for tensor, lanes in zip(layer.inputs, self.circuit.input_lanes(fold), strict=True):
            total += converter_resources(tensor.channels, tensor.bits, usual_lanes(tensor), lanes)
        # A tile's results come in a burst, which the next buffer and any FIFO around must hold.
        burst_bits = (fold.tile - 1) * layer.output.channels * layer.output.bits
        return total + Resources(
            lut=layer.output.bits * fold.lanes, bram36=burst_bits * _BURSTS_HELD / _BRAM36_BITS
        )
