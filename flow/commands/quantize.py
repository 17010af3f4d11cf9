"""The `quantize` command: calibrates a model and writes it as a quantized NNEF folder."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from nnef_fpga.flow import nnef, readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.commands.convert import MODEL_RECORD
from nnef_fpga.flow.files import StrPath, write_files
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.inputs import PerChannel, Samples, load_samples, load_truth
from nnef_fpga.flow.inputs.pictures import inputs_in_pixels
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate import BITS, Calibrated, calibrate
from nnef_fpga.quant.calibrate.comparison import LayerError
from nnef_fpga.quant.calibrate.screening import screen
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.loops import steps_of
from nnef_fpga.quant.lower import check_meaning, check_scales

DEFAULT_BITS = 8
DEFAULT_MIN_DB = 22.0
_MOST_DB = 200
_SECONDS_BETWEEN_COUNTS = 3


@dataclass(frozen=True)
class Quantization:
    """What `quantize` wrote, and how near it is to the float model.

    `outputs` has the signal to error in dB of each output, or of each part of one that joins
    several quantities. `widened` has the bits of each tensor that got more than the least.
    `held_out` of the `samples` set no range, and only served to check. The accuracies are shares
    of 1, and None without labels. `notes` names samples that were left out, and says what became of
    the user's files in `path`.
    """

    path: Path
    samples: int
    held_out: int
    layers: tuple[LayerError, ...]
    outputs: dict[str, float]
    widened: dict[str, int]
    float_accuracy: float | None
    quantized_accuracy: float | None
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)


@checked
def quantize(
    model: StrPath,
    calibration: Samples,
    output: StrPath,
    *,
    bits: int | None = None,
    min_db: float | None = None,
    labels: Samples | None = None,
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    progress: Progress = silent,
) -> Quantization:
    """Gives a float or partly quantized model the formats that it lacks, and writes it to `output`.

    `calibration` holds typical inputs as real values, and `labels` their classes. Formats have 8
    bits, or more where that is needed for every output to reach a signal to error of `min_db`, 22
    by default. If 16 do not suffice, CheckError is raised and nothing is written. `bits` alone
    fixes the width; with `min_db` it is the least. `saturate`, `mean` and `std` are as in `run`.
    """
    if bits is not None and bits not in BITS:
        raise InputError(f"--bits must be a whole number from {BITS[0]} to {BITS[-1]}, not {bits}.")
    if min_db is not None and not 0 <= min_db <= _MOST_DB:
        raise InputError(
            f"--min-db must be a number of decibels from 0 to {_MOST_DB}, not {min_db}."
        )
    if bits is None and min_db is None:
        min_db = DEFAULT_MIN_DB
    if Path(os.path.realpath(output)) in _own_folders(Path(os.path.realpath(model))):
        raise InputError(f"{output}: this is the model's own folder. Pass another to -o.")
    progress = _paced(progress)
    progress("Reading the model")
    graph = _needed(
        readers.read(
            model_path(model), shapes=shapes, until=until, state=state, reset_state=reset_state
        )
    )
    samples = _samples(graph, calibration, saturate=saturate, mean=mean, std=std, progress=progress)
    count = len(samples[graph.inputs[0]])
    truth = load_truth(graph, graph.outputs, count, labels=labels, samples=calibration)
    done, notes = _calibrated(
        graph, samples, calibration, int(bits or DEFAULT_BITS), min_db, progress
    )
    layers = done.check.layers(done.graph, progress)
    float_accuracy = quantized_accuracy = None
    if truth:
        progress("Measuring the accuracy")
        float_accuracy, quantized_accuracy = (
            truth.accuracy(real.evaluate(each, samples)) for each in (graph, done.graph)
        )
    progress("Writing the model")
    reads = {"MODEL": model, "--calibration": calibration, "--labels": labels}
    notes += write_files(output, nnef.write_files(done.graph), reads=reads, record=MODEL_RECORD)
    return Quantization(
        path=Path(output),
        samples=count,
        held_out=done.held_out,
        layers=layers,
        outputs=done.outputs,
        widened=done.widened,
        float_accuracy=float_accuracy,
        quantized_accuracy=quantized_accuracy,
        notes=notes,
    )


def quantized_graph(
    graph: Graph, calibration: Samples, progress: Progress = silent, **how: Any
) -> tuple[Graph, tuple[str, ...]]:
    """The graph that `quantize` would write by default, and notes on how it came about.

    `how` is passed to `load_samples`.
    """
    graph = _needed(graph)
    samples = _samples(graph, calibration, progress=progress, **how)
    done, notes = _calibrated(
        graph, samples, calibration, DEFAULT_BITS, DEFAULT_MIN_DB, _paced(progress)
    )
    if done.widened:
        notes += (
            f"For {DEFAULT_MIN_DB:g} dB at every output, {len(done.widened)} tensors have more "
            f"than {DEFAULT_BITS} bits, up to {max(done.widened.values())}.",
        )
    return done.graph, notes


def _needed(graph: Graph) -> Graph:
    """The part of the graph that its outputs need, if that can be calibrated."""
    graph = cut(graph)
    check_meaning(graph)
    check_scales(graph)
    if steps_of(graph.nodes):
        nnef.write_files(graph)  # Refuses too many steps now, not after calibrating through them.
    return graph


def _samples(graph: Graph, calibration: Samples, **how: Any) -> dict[str, NDArray[Any]]:
    shapes = {name: graph.tensors[name].shape for name in graph.inputs}
    formats = {name: graph.tensors[name].format for name in graph.inputs}
    return load_samples(
        calibration, shapes, formats=formats, in_pixels=inputs_in_pixels(graph), **how
    )


def _calibrated(
    graph: Graph,
    samples: dict[str, NDArray[Any]],
    source: Samples,
    bits: int,
    min_db: float | None,
    progress: Progress,
) -> tuple[Calibrated, tuple[str, ...]]:
    place = str(source) if isinstance(source, str | os.PathLike) else "calibration"
    reals, notes = screen(graph, samples, place)
    return calibrate(graph, reals, bits=bits, min_db=min_db, progress=progress), notes


def _own_folders(model: Path) -> tuple[Path, ...]:
    """Where writing a model would replace this one."""
    return (model, model.parent) if model.suffix == ".nnef" and model.is_file() else (model,)


def _paced(progress: Progress) -> Progress:
    """Passes on the start of each step, and a count such as "Step: 3 of 9" every few seconds."""
    step, shown = "", 0.0

    def report(text: str) -> None:
        nonlocal step, shown
        name = text.partition(":")[0]
        if name != step or time.monotonic() - shown > _SECONDS_BETWEEN_COUNTS:
            progress(text if name == step else name)
            step, shown = name, time.monotonic()

    return report
