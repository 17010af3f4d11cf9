"""Which layers wait for their own results: those of recurrent cells, and those around state."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_fpga.hw.block import Circuits
from nnef_fpga.quant.loops import in_groups


@dataclass(frozen=True)
class Cycle:
    """Layers in order, of which the `heads` give what comes back to them, `laps` times a frame."""

    layers: Sequence[str]
    heads: Sequence[str]
    laps: int


class Cycles:
    """`groups` has all layers in an order of evaluation, and those of a cycle together.

    Of the cycles, `cells` go round once a step and `frames` once a frame. One of `frames` may hold
    cells.
    """

    def __init__(self, circuits: Circuits) -> None:
        self.groups = [[name] for name in circuits]
        self.cells: list[Cycle] = []
        self.frames: list[Cycle] = []
        heads = {name: each.steps_a_frame for name, each in circuits.items() if each.feeds_back}
        if not heads:
            return
        sources = {name: [x.name for x in each.layer.inputs] for name, each in circuits.items()}
        states = {name: list[str]() for name, steps in heads.items() if steps == 1}

        def is_cycle(group: Sequence[str]) -> bool:
            return len(group) > 1 or group[0] in sources[group[0]]

        self.groups = in_groups(sources)
        for group in filter(is_cycle, self.groups):
            if own := [name for name in group if name in states]:
                self.frames.append(Cycle(group, own, 1))
        for group in filter(is_cycle, in_groups(sources | states)):
            if own := [name for name in group if name in heads and name not in states]:
                self.cells.append(Cycle(group, own, heads[own[0]]))

    @property
    def layers(self) -> set[str]:
        return {name for cycle in (*self.cells, *self.frames) for name in cycle.layers}
