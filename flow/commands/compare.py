"""`compare`: the integer reference beside the runtime that the model came with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnef_fpga.flow import readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.commands.run import run
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.inputs import PerChannel, Samples, load_codes, load_reals, to_reals
from nnef_fpga.flow.progress import Progress, counted, silent
from nnef_fpga.flow.runtimes import open_source
from nnef_fpga.quant.calibrate.comparison import decibels, variation
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.departures import LayerCheck, LayerChecker
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.lower import lower


@dataclass(frozen=True)
class OutputCheck:
    """An output of the whole network against the source's.

    Signal is what varies between samples or, if nothing does, the values themselves.
    `same_top_class` is a share of 1, and None unless the output is a list of scores.
    """

    name: str
    signal_to_error_db: float
    largest_error: float
    same_top_class: float | None


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Each of the `layers` was given the source's own inputs to it."""

    runtime: str
    samples: int
    outputs: tuple[OutputCheck, ...]
    layers: tuple[LayerCheck, ...]

    @property
    def departure(self) -> LayerCheck | None:
        """The first layer that is off by more than rounding."""
        return next((layer for layer in self.layers if layer.departs), None)


@checked
def compare(
    model: StrPath,
    samples: Samples,
    *,
    source: StrPath | None = None,
    codes: bool = False,
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Runs a quantized model and its source on the same inputs, and compares outputs and layers.

    A `.tflite` or `.onnx` file is its own source. A converted or quantized model, or a build
    folder, needs the `source` that it was made from. The other arguments are as in `run`.
    """
    if source is None and readers.source_format(model) == "nnef" and Path(model).exists():
        raise InputError(f"{model}: pass the file that this model was made from to --source.")
    progress("Reading the model")
    # A model that was made from the source has its state already.
    reading: dict[str, Any] = {"shapes": shapes, "until": until, "reset_state": reset_state}
    reading["state"] = None if source and readers.source_format(model) == "nnef" else state
    graph = readers.read(model_path(model), **reading)
    ports = {name: graph.tensors[name] for name in graph.inputs}
    how: dict[str, Any] = {"saturate": saturate, "mean": mean, "std": std, "progress": progress}
    if codes:
        given = load_codes(samples, lower(graph).inputs, codes=True, **how)
        reals = {name: to_reals(port.format, given[name]) for name, port in ports.items()}
    else:
        formats = {name: port.format for name, port in ports.items()}
        extents = {name: port.shape for name, port in ports.items()}
        reals = load_reals(samples, extents, formats=formats, **how)
    inputs = {name: reals[name].reshape(-1, *port.shape) for name, port in ports.items()}
    count = len(inputs[graph.inputs[0]])

    progress("Opening the source")
    opened = open_source(model_path(model if source is None else source), graph, state or {})
    progress("Running the integer reference")
    found = run(model, reals, saturate=True, **reading).outputs
    checker = LayerChecker(cut(graph), inputs, opened.quantized)
    traces = opened.traces(inputs, state or {}, reset_state)
    wanted: dict[str, list[Reals]] = {name: [] for name in graph.outputs}
    for _ in counted(range(count), f"Comparing each layer with {opened.runtime}", progress):
        trace = next(traces)
        checker.add(trace)
        for name, values in wanted.items():
            values.append(trace[name])

    outputs = []
    for name, ours in found.items():
        theirs = np.array(wanted[name])
        if ours.size != theirs.size:
            raise InputError(
                f"{source}: is not the model's source: its {name} has the shape "
                f"{list(theirs.shape[1:])}, not {list(graph.tensors[name].shape)}."
            )
        outputs.append(_output(name, ours.reshape(theirs.shape), theirs))
    return Comparison(opened.runtime, count, tuple(outputs), checker.checks())


def _output(name: str, ours: Reals, theirs: Reals) -> OutputCheck:
    count, errors = len(theirs), np.abs(ours - theirs)
    signal = variation(theirs) or float(np.square(theirs).sum()) / count
    same = None
    if sum(extent > 1 for extent in theirs.shape[1:]) == 1:
        # Codes often tie, and then any of the source's best classes is its answer.
        rows = theirs.reshape(count, -1)
        chosen = rows[np.arange(count), ours.reshape(count, -1).argmax(axis=1)]
        same = float(np.mean(chosen == rows.max(axis=1)))
    figure = decibels(signal, float(np.square(errors).sum()) / count)
    return OutputCheck(name, figure, float(errors.max()), same)
