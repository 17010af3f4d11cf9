"""`run`: the integer reference, which says what the hardware must compute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow import readers
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.inputs import Samples, accuracy, load_codes, load_labels, to_reals
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant import lower, reference
from nnef_fpga.quant.network import IntegerNetwork, Ints, State

_CODES_AT_ONCE = 1 << 24
"""The reference holds every stream of the samples that it is given: this bounds its memory."""


@dataclass(frozen=True)
class Run:
    """Arrays by tensor name, in the model's layout. `tensors` is empty unless asked for."""

    outputs: dict[str, NDArray[Any]]
    tensors: dict[str, NDArray[Any]]
    accuracy: float | None
    notes: tuple[str, ...]


def run(
    model: StrPath,
    samples: Samples,
    *,
    codes: bool = False,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    dump: bool = False,
    labels: Samples | None = None,
    progress: Progress = silent,
) -> Run:
    """Evaluates a quantized model. Values in and out are real, or with `codes` codes.

    `shapes` fixes the inputs' open extents, and `until` makes the named tensors the outputs. `dump`
    keeps every tensor that has a format. With `labels`, the first output is scored.
    """
    progress("Reading the model")
    graph = readers.read(model_path(model), shapes=shapes, until=until)
    network = lower.lower(graph)
    inputs = load_codes(samples, network.inputs, codes=codes)
    count = len(next(iter(inputs.values())))
    classes = None if labels is None else load_labels(labels, count)
    progress("Running the integer reference")
    outputs = _outputs(network, inputs, count)
    reals = {view.name: to_reals(view.format, outputs[view.name]) for view in network.outputs}
    tensors: dict[str, NDArray[Any]] = dict(lower.dump(graph, inputs) if dump else {})
    if not codes:
        tensors = {name: to_reals(graph.tensors[name].format, x) for name, x in tensors.items()}
    return Run(
        outputs=dict(outputs if codes else reals),
        tensors=tensors,
        accuracy=None if classes is None else accuracy(reals[network.outputs[0].name], classes),
        notes=network.notes,
    )


def _outputs(network: IntegerNetwork, inputs: Mapping[str, Ints], count: int) -> dict[str, Ints]:
    frame = sum(layer.output.pixels * layer.output.channels for layer in network.layers)
    recurrent = any(isinstance(layer, State) for layer in network.layers)
    batch = count if recurrent else max(_CODES_AT_ONCE // max(frame, 1), 1)
    parts: dict[str, list[Ints]] = {view.name: [] for view in network.outputs}
    for start in range(0, count, batch):
        given = {name: x[start : start + batch] for name, x in inputs.items()}
        streams = reference.evaluate(network, given)
        for view in network.outputs:
            parts[view.name].append(reference.from_frames(view, streams[view.stream.name]))
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}
