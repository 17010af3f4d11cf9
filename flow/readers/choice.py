"""Chooses a file's reader, and gives any model the form in which it is stored."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol

from nnef_fpga.flow import nnef
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.readers.ends import with_formatted_ends
from nnef_fpga.flow.readers.shapes import check_fixed
from nnef_fpga.flow.readers.streaming import States, check_states, with_state, without_state
from nnef_fpga.flow.recipes import recipe_for
from nnef_fpga.quant.cutting import chosen_outputs, cut
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.lower import check_meaning

Shapes = Mapping[str, Sequence[int]]
"""Extents for the inputs that a model leaves open, by name."""
SourceFormat = Literal["nnef", "tflite", "onnx"]

_BY_SUFFIX: dict[str, SourceFormat] = {
    ".tflite": "tflite",
    ".lite": "tflite",
    ".tfl": "tflite",
    ".onnx": "onnx",
}


class Reader(Protocol):
    """The module of one format. Each is imported when first used, since its schema loads slowly."""

    def read(self, path: Path, shapes: Shapes, data: bool = True) -> Graph:
        """The whole model. A node without a meaning in NNEF becomes an `Unsupported`."""


def source_format(path: StrPath) -> SourceFormat:
    """The format that a model's name announces."""
    return "nnef" if Path(path).is_dir() else _BY_SUFFIX.get(Path(path).suffix.lower(), "nnef")


def read(
    path: StrPath,
    *,
    shapes: Shapes | None = None,
    until: Sequence[str] = (),
    state: States | None = None,
    reset_state: bool = False,
    data: bool = True,
) -> Graph:
    """The model in an NNEF folder or archive, a `.tflite` file or an `.onnx` file.

    `until` makes those tensors the outputs, and drops what follows them. `state` feeds outputs back
    to inputs, and `reset_state` starts each frame from the initial state. Without `data`, the
    tensor files of an NNEF model need not be there, and the large weights of any other model
    are stand-ins.
    """
    format, state = source_format(path), state or {}
    if recipe := recipe_for(path):
        raise InputError(f"{path}: only its framework can open this file. {recipe}")
    if format == "nnef":
        graph = nnef.read(path, data=data)
        check_fixed(path, {name: graph.tensors[name].shape for name in graph.inputs}, shapes or {})
    elif Path(path).is_file():
        reader: Reader = import_module(f"{__package__}.{format}")
        graph = reader.read(Path(path), shapes or {}, data)
    else:
        raise InputError(f"{path}: there is no such model.")
    check_states(path, graph, state)
    outputs = chosen_outputs(graph, until)
    if until or state:
        graph = cut(graph, [*outputs, *state.values()])
    if format != "nnef":
        graph = with_formatted_ends(graph)
    graph = with_state(graph, state, outputs if until else ())
    return without_state(graph) if reset_state else graph


def stored(
    path: StrPath,
    *,
    shapes: Shapes | None = None,
    until: Sequence[str] = (),
    state: States | None = None,
    reset_state: bool = False,
) -> tuple[Graph, dict[str, bytes]]:
    """The files of an NNEF folder that holds the model, and the graph as it is read from them.

    What is built from that graph can be built again from the folder. An NNEF model is kept whole
    and as it is, unless its state changes. Any other is converted, as far as `until`.
    """
    if source_format(path) == "nnef" and not state and not reset_state:
        return read(path, shapes=shapes), nnef.model_files(path)
    graph = cut(read(path, shapes=shapes, until=until, state=state, reset_state=reset_state))
    check_meaning(graph)
    files = nnef.write_files(graph)
    return nnef.read_files(files), files
