"""The few ways to build each layer that can be part of a best plan."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from math import ceil
from typing import Any

import numpy as np

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.hw.block import Circuit, DspTrade, Resources, ceil_div
from nnef_fpga.hw.ddr.read_master import read_master_resources
from nnef_fpga.hw.parts.edge import Edge
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Stream

KINDS = ("lut_sites", "lutram", "dsp", "bram36", "carry4", "uram")
"""What a budget limits, in the order of `vector`."""

_SWITCHES = {
    "weights": ("lut", "bram"),
    "buffer": ("lut", "bram"),
    "reorder": ("lut", "bram"),
    "requantizer": ("dsp", "lut"),
}
# Prices, in LUT sites, of each of `KINDS`. An option is kept if some make it best.
_PRICES = np.array(
    list(product((1,), (0, 3), (10, 100, 300, 1e5), (5, 60, 200, 600, 1e5), (0, 6), (1000,)))
)
_BRAM36_BITS = 32_768
_DDR_CLIENT = read_master_resources(2) - read_master_resources(1)


@dataclass(frozen=True)
class Option:
    """A fold whose `dsps` is 0, with its costs and the `trade` that would raise it."""

    fold: Fold
    resources: Resources
    cycles: int = 0
    ddr_bytes: int = 0
    trade: DspTrade = field(default_factory=DspTrade)
    lag_cycles: float = 0


def vector(resources: Resources) -> np.ndarray:
    return np.array([getattr(resources, kind) for kind in KINDS], float)


def from_vector(amounts: np.ndarray) -> Resources:
    """The inverse of `vector`, with all sites counted as LUTs."""
    sites, lutram, dsp, bram36, carry4, uram = amounts
    return Resources(sites, lutram, ceil(dsp), bram36, carry4, ceil(uram))


def remembering(circuit: Circuit[Any], *methods: str, answers: int) -> Circuit[Any]:
    """A copy of `circuit` that keeps the latest `answers` of each of these methods."""
    twin = copy(circuit)
    for method in methods:
        setattr(twin, method, lru_cache(answers)(getattr(circuit, method)))
    return twin


def variants(circuit: Circuit[Any], fold: Fold, ddr: Ddr) -> list[Option]:
    """`fold`, with its memories and multipliers in each place that makes a difference."""
    switches = {k: v for k, v in _SWITCHES.items() if getattr(fold, k) in v}
    if fold.pixels * fold.tile == 1:
        del switches["reorder"]
    fold = fold.model_copy(update={"dsps": 0, **{k: v[0] for k, v in switches.items()}})
    base = circuit.resources(fold)
    cycles, traffic = ddr.paced_cycles(circuit, fold), circuit.ddr_bytes(fold)
    options = [Option(fold, base, cycles, traffic, circuit.dsp_trade(fold))]
    for name, (_, other) in switches.items():
        change = circuit.resources(fold.model_copy(update={name: other})) - base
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

    def __init__(self, circuit: Circuit[Any], ddr: Ddr) -> None:
        self.circuit, self._ddr = circuit, ddr
        self._variants: dict[Fold, tuple[list[Option], np.ndarray]] = {}

    def options(self, cycles: int, *, interval: int, ddr_bytes: float) -> list[Option]:
        """Those that take at most `cycles`, and at most `ddr_bytes` from DDR."""
        circuit = self.circuit
        groups = [list(circuit.folds(cycles))]
        if ddr_bytes:
            most = min(ddr_bytes, self._ddr.most_bytes(cycles))
            streamed = list(circuit.streamed_folds(cycles, most))
            kinds = dict.fromkeys((fold.tile, fold.compressed) for fold in streamed)
            groups += [[f for f in streamed if (f.tile, f.compressed) == kind] for kind in kinds]
        return [kept for group in groups for kept in self._best(group, cycles, interval)]

    def quick_options(self, cycles: int, *, interval: int) -> list[Option]:
        """Those that are worth having only for their latency."""
        folds = self.circuit.quick_folds(cycles)
        return [kept for fold in folds for kept in self._best([fold], cycles, interval)]

    def _best(self, folds: Iterable[Fold], cycles: int, interval: int) -> list[Option]:
        options: list[Option] = []
        edges: list[Resources] = []
        tables = []
        for fold in folds:
            if self._ddr.paced_cycles(self.circuit, fold) <= cycles:
                found, costs = self._priced(fold)
                edge = self._edges(fold, interval)
                options += found
                edges += [edge] * len(found)
                tables.append(costs + edge.lut_sites)
        if not options:
            return []
        return [
            replace(options[i], resources=options[i].resources + edges[i])
            for i in np.unique(np.concatenate(tables).argmin(axis=0))
        ]

    def _priced(self, fold: Fold) -> tuple[list[Option], np.ndarray]:
        """The variants of a fold, and what each costs at each row of `_PRICES`."""
        if fold not in self._variants:
            found = variants(self.circuit, fold, self._ddr)
            trade = found[0].trade
            trades = trade.times * np.minimum(_PRICES @ vector(trade.step), 0)
            costs = np.array([vector(option.resources) for option in found]) @ _PRICES.T + trades
            self._variants[fold] = found, costs
        return self._variants[fold]

    def _edges(self, fold: Fold, interval: int) -> Resources:
        """A guess at what joins the layer to neighbours that have as few lanes as they can."""
        layer = self.circuit.layer

        def usual_lanes(tensor: Stream) -> int:
            return ceil_div(tensor.channels, max(interval // tensor.pixels, 1))

        total = _DDR_CLIENT if fold.weights == "ddr" else Resources()
        for tensor, lanes in zip(layer.inputs, self.circuit.input_lanes(fold), strict=True):
            total += Edge(tensor, usual_lanes(tensor), lanes).converter_resources
        # A tile's results come in a burst, which the next buffer and any FIFO around must hold.
        burst_bits = (fold.tile - 1) * layer.output.channels * layer.output.bits
        return total + Resources(
            lut=layer.output.bits * fold.lanes, bram36=burst_bits / _BRAM36_BITS
        )
