"""The runtime that a source model comes with, behind one interface, for `compare`.

Each is an extra, and is imported only when a model of its format is opened.

May import: flow.readers, flow.readers.onnx, flow.readers.tflite, quant.
"""

from importlib import import_module
from pathlib import Path

from nnef_fpga.flow import readers
from nnef_fpga.flow.runtimes.source import Request, Source
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph

__all__ = ["Source", "open_source"]

_MODULES = {"tflite": "litert", "onnx": "onnx_runtime", "nnef": "plain"}


def open_source(path: Path, graph: Graph, state: readers.States) -> Source:
    """The model at `path` in its runtime, as far as the outputs of `graph`, which came from it.

    `state` names the source's inputs that `graph` keeps as variables, and the outputs they take.
    """
    if not path.exists():
        raise InputError(f"{path}: there is no such model.")
    if unknown := [name for name in (*state, *state.values()) if name not in graph.tensors]:
        raise InputError(f"--state: the model has no tensor named {unknown[0]}.")
    inputs, outputs = (
        {name: graph.tensors[name].shape for name in names}
        for names in ((*graph.inputs, *state), (*graph.outputs, *state.values()))
    )
    # Inner names are numbered, so they need not mean the same in both.
    names = {name for name in graph.tensors if not name.startswith("%")} | outputs.keys()
    try:
        module = import_module(f"{__name__}.{_MODULES[readers.source_format(path)]}")
        source: Source = module.open_source(Request(path, inputs, outputs, names))
    except ImportError as error:
        raise InputError(
            f"{path}: running it needs {error.name}. Install the runtimes with "
            'pip install "nnef-fpga[compare]".'
        ) from error
    return source
