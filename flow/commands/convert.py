"""`convert`: writes any model as standard NNEF."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnef_fpga.flow import nnef, readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath, write_files
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Shape
from nnef_fpga.quant.lower import check_meaning

MODEL_RECORD = ".nnef-fpga-model.json"
"""Not a build's, so that neither command deletes what the other wrote in the same folder."""


@dataclass(frozen=True)
class Conversion:
    """An NNEF folder, to pass on as a path. `notes` says what became of the user's files in it."""

    path: Path
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    quantized: bool
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)


@checked
def convert(
    model: StrPath,
    output: StrPath,
    *,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    progress: Progress = silent,
) -> Conversion:
    """Writes the model to the folder `output`, with its own names, shapes and layouts.

    `shapes` fixes the inputs' open extents, and `until` makes the named tensors the outputs.
    `state` feeds outputs back to inputs, and `reset_state` starts each frame from the first state.
    """
    source = Path(os.path.realpath(model_path(model)))
    if Path(os.path.realpath(output)) == (
        source.parent if source.suffix == ".nnef" and source.is_file() else source
    ):
        raise InputError(f"{output}: this is the model's own folder. Pass another to -o.")
    progress("Reading the model")
    graph = cut(
        readers.read(
            model_path(model), shapes=shapes, until=until, state=state, reset_state=reset_state
        )
    )
    check_meaning(graph)
    progress("Writing the model")
    notes = write_files(
        output, nnef.write_files(graph), reads={"MODEL": model}, record=MODEL_RECORD
    )
    inputs, outputs = (
        {name: graph.tensors[name].shape for name in names}
        for names in (graph.inputs, graph.outputs)
    )
    quantized = all(graph.tensors[name].format is not None for name in graph.inputs)
    return Conversion(Path(output), inputs, outputs, quantized, notes)
