"""The `quantize` command: calibrates a model and writes it as a quantized NNEF folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.flow import nnef
from nnef_fpga.flow.files import StrPath, write_files
from nnef_fpga.flow.inputs import Samples, accuracy, load_labels, load_samples
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant.calibrate import calibrate
from nnef_fpga.quant.calibrate.comparison import LayerError, compare
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.lower import check_scales

_RECORD = ".nnef-fpga-model.json"
"""Not a build's, so that neither command deletes what the other wrote in the same folder."""


@dataclass(frozen=True)
class Quantization:
    """What `quantize` wrote, measured on the calibration samples.

    The accuracies are those of the first output, as shares of 1, and None without labels. `notes`
    says what became of the user's files in `path`.
    """

    path: Path
    samples: int
    layers: tuple[LayerError, ...]
    float_accuracy: float | None
    quantized_accuracy: float | None
    notes: tuple[str, ...]


def quantize(
    model: StrPath,
    calibration: Samples,
    output: StrPath,
    *,
    bits: int = 8,
    labels: Samples | None = None,
    progress: Progress = silent,
) -> Quantization:
    """Gives a float or partly quantized model the formats that it lacks, and writes it to `output`.

    `calibration` holds typical inputs as real values, and `labels` their classes.
    """
    if Path(output).resolve() in _own_folders(Path(model).resolve()):
        raise InputError(f"{output}: this is the model's own folder. Pass another to -o.")
    progress("Reading the model")
    graph = nnef.read(model)
    samples = _samples(graph, calibration)
    count = len(samples[graph.inputs[0]])
    classes = None if labels is None else load_labels(labels, count)
    progress(f"Calibrating on {count} samples")
    quantized = quantized_graph(graph, samples, bits=bits)
    progress("Measuring the error")
    comparison = compare(graph, quantized, samples)
    float_accuracy, quantized_accuracy = (
        None if classes is None else accuracy(outputs[graph.outputs[0]], classes)
        for outputs in (comparison.float_outputs, comparison.quantized_outputs)
    )
    progress("Writing the model")
    notes = write_files(output, nnef.write_files(quantized), record=_RECORD)
    return Quantization(
        Path(output), count, comparison.layers, float_accuracy, quantized_accuracy, notes
    )


def quantized_graph(graph: Graph, calibration: Samples, *, bits: int = 8) -> Graph:
    """The graph that `quantize` would write."""
    check_scales(graph)
    return calibrate(graph, _samples(graph, calibration), bits=bits)


def quantized_files(model: StrPath, calibration: Samples, bits: int = 8) -> dict[str, bytes]:
    """The files that `quantize` would write."""
    return nnef.write_files(quantized_graph(nnef.read(model), calibration, bits=bits))


def _samples(graph: Graph, calibration: Samples) -> dict[str, Reals]:
    samples = load_samples(calibration, {name: graph.tensors[name].shape for name in graph.inputs})
    return {name: array.astype(np.float64) for name, array in samples.items()}


def _own_folders(model: Path) -> tuple[Path, ...]:
    """Where writing a model would replace this one."""
    return (model, model.parent) if model.suffix == ".nnef" and model.is_file() else (model,)
