"""`inspect`: can this model run, and about how fast? It needs no `.dat` file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnef_fpga.boards.board import Board
from nnef_fpga.flow import readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.target import find_board
from nnef_fpga.quant.graph import Shape
from nnef_fpga.quant.lower import Survey, survey

_PRODUCTS_A_DSP = 2
_PORT_BYTES = 8


@dataclass(frozen=True)
class Inspection:
    """`interval_cycles` is a rough figure for `board`: the MACs over its DSPs, or its ports."""

    name: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    survey: Survey
    board: Board
    interval_cycles: int
    notes: tuple[str, ...]

    @property
    def unsupported(self) -> list[str]:
        return [str(each) for each in self.survey.problems if each.kind == "unsupported"]

    @property
    def format_problems(self) -> list[str]:
        """What `quantize` mends."""
        return [str(each) for each in self.survey.problems if each.kind == "format"]


@checked
def inspect(
    model: StrPath,
    *,
    board: Board | StrPath = "pynq-z2",
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
) -> Inspection:
    """A model's layers, formats, MACs and bytes, and all that keeps it from being built."""
    target = find_board(board)
    graph = readers.read(
        model_path(model),
        shapes=shapes,
        until=until,
        state=state,
        reset_state=reset_state,
        data=False,
    )
    found = survey(graph)
    inputs, outputs = (
        {name: graph.tensors[name].shape for name in names}
        for names in (graph.inputs, graph.outputs)
    )
    cycles = max(
        found.macs / max(target.budget.dsp * _PRODUCTS_A_DSP, 1),
        *(sum(map(math.prod, port.values())) / _PORT_BYTES for port in (inputs, outputs)),
    )
    interval, notes = max(math.ceil(cycles), 1), readers.state_notes(graph)
    return Inspection(graph.name, inputs, outputs, found, target, interval, notes)
