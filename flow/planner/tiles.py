"""Trades tile lengths between streamed layers, by the buffers that they really need.

A tile costs memory in its neighbours too, and memory comes in whole blocks. The integer program
sees neither, so this local search sizes all buffers anew for each change that it tries.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from math import exp, log
from typing import Any, get_args

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import size_buffers, steady_cycles, total_resources
from nnef_fpga.flow.planner.options import remembering
from nnef_fpga.hw.block import Circuit, Circuits, Resources
from nnef_fpga.hw.parts.edge import Edge, links
from nnef_fpga.hw.plan import Fifo, Fold, LayerPlan, Storage

_LUTS_A_DSP, _CARRY4S_A_DSP, _LUTS_A_BRAM36 = 75, 20, 600
_MOST_WORK = 150_000_000  # Pixels scheduled: about a minute.
_PIXELS_A_LAYER = 2_000  # What a layer costs to schedule, whatever its size.
_MOST_KEPT_PIXELS = 1 << 16
_BUSIEST = 0.7  # The share of the interval that a streamed layer may work.
_MEMORY_PRICE = 2  # At the budget, a percent of the memory is worth so many of the interval.
_PRICE_SCALE = 0.01  # Each such share of the budget multiplies that price by e.


@dataclass(frozen=True)
class _Trial:
    """`memory` and `logic` are shares of the budget."""

    folds: Mapping[str, Fold]
    cycles: int
    memory: float
    logic: float

    @property
    def cost(self) -> float:
        excesses = (min((share - 1) / _PRICE_SCALE, 100) for share in (self.memory, self.logic))
        return log(self.cycles) + _MEMORY_PRICE * _PRICE_SCALE * sum(map(exp, excesses))


def retiled(
    circuits: Circuits,
    folds: Mapping[str, Fold],
    budget: Resources,
    ddr: Ddr,
    effort: float = 1,
) -> list[Mapping[str, Fold]]:
    """Variations of `folds` that are likely to fit, each slower and smaller than the last."""
    circuits = {name: _remembering_timings(circuit) for name, circuit in circuits.items()}

    def trial(folds: Mapping[str, Fold]) -> _Trial:
        used = _resources(circuits, folds, ddr)
        cycles = steady_cycles(circuits, folds, ddr)
        memory, logic, carries = (
            measure(used) / max(measure(budget), 1) for measure in (_memory, _logic, _carries)
        )
        return _Trial(folds, cycles, memory, max(logic, carries))

    streamed = [(name, each) for name, each in circuits.items() if folds[name].weights == "ddr"]
    work = sum(circuit.layer.output.pixels + _PIXELS_A_LAYER for circuit in circuits.values())
    best, unchanged = trial(folds), 0
    trials = [best]
    for name, circuit in cycle(streamed):
        others = _neighbours(circuit, best.folds[name], best.cycles, ddr)
        tried = [trial({**best.folds, name: fold}) for fold in others]
        trials += tried
        chosen = min([best, *tried], key=lambda each: each.cost)
        best, unchanged = chosen, unchanged + 1 if chosen is best else 0
        if unchanged == len(streamed) or len(trials) * work > _MOST_WORK * effort:
            break
    front: list[_Trial] = []
    for each in sorted(trials, key=lambda each: (each.cycles, each.memory)):
        if max(each.memory, each.logic) <= 1 and (not front or each.memory < front[-1].memory):
            front.append(each)
    return [each.folds for each in front]


def _remembering_timings(circuit: Circuit[Any]) -> Circuit[Any]:
    """Each try changes few layers. The timings of a large image take too much memory to keep."""
    streams = *circuit.layer.inputs, circuit.layer.output
    small = all(stream.pixels <= _MOST_KEPT_PIXELS for stream in streams)
    return remembering(circuit, "timing", answers=16) if small else circuit


def _memory(resources: Resources) -> float:
    return resources.lutram + resources.bram36 * _LUTS_A_BRAM36


def _logic(resources: Resources) -> float:
    return resources.lut_sites + resources.dsp * _LUTS_A_DSP


def _carries(resources: Resources) -> float:
    """A DSP takes the place of a product's carry chains."""
    return resources.carry4 + resources.dsp * _CARRY4S_A_DSP


def _neighbours(circuit: Circuit[Any], fold: Fold, interval: int, ddr: Ddr) -> Iterator[Fold]:
    """Those of the circuit's nearby folds that can be built, and leave the layer time to spare."""
    slowest = max(ddr.paced_cycles(circuit, fold), interval * _BUSIEST)
    for other in circuit.nearby_folds(fold):
        try:
            circuit.check(other)
        except ValueError:
            continue
        if ddr.paced_cycles(circuit, other) <= slowest:
            yield other


def _resources(circuits: Circuits, folds: Mapping[str, Fold], ddr: Ddr) -> Resources:
    buffers = size_buffers(circuits, folds, ddr)
    layers = {}
    for name, own in links(circuits, folds).items():
        fifos = tuple(map(_smallest_fifo, own.edges, buffers.fifos[name]))
        sizes = {"buffer_pixels": buffers.pixels[name], "fifos": fifos}
        layers[name] = LayerPlan.model_validate(dict(folds[name]) | sizes)
    return total_resources(circuits, layers)


def _smallest_fifo(edge: Edge, depth: int) -> Fifo:
    fifos = (Fifo(depth=depth, storage=storage) for storage in get_args(Storage))
    return min(fifos, key=lambda fifo: _memory(edge.with_fifo(fifo).fifo_resources))
