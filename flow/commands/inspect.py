"""`inspect`: can this model run, and about how fast? It needs no `.dat` file."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_fpga.boards.board import Board
from nnef_fpga.flow import readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.rough import Rough, rough
from nnef_fpga.flow.target import find_board
from nnef_fpga.quant.graph import Shape
from nnef_fpga.quant.lower import Survey, survey


@dataclass(frozen=True)
class Inspection:
    """`speed` is rough, for `board`: cycles a frame of each architecture, and the likely one."""

    name: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    survey: Survey
    board: Board
    speed: Rough
    notes: tuple[str, ...]

    @property
    def interval_cycles(self) -> int:
        return self.speed.cycles[self.speed.likely]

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
    speed, notes = rough(graph, found, target), readers.state_notes(graph)
    return Inspection(graph.name, inputs, outputs, found, target, speed, notes)
