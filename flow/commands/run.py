"""`run`: the integer reference, which says what the hardware must compute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from nnef_fpga.flow import readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.inputs import PerChannel, Samples, load_codes, load_truth, to_reals
from nnef_fpga.flow.inputs.classes import Classes, Guess, best_classes, check_names, load_classes
from nnef_fpga.flow.inputs.pictures import find_pictures
from nnef_fpga.flow.inputs.scores import choose_scores, find_scores
from nnef_fpga.flow.progress import Progress, counted, silent
from nnef_fpga.quant import lower, reference
from nnef_fpga.quant.network import IntegerNetwork, Ints, State
from nnef_fpga.quant.undefined import require_defined

_CODES_AT_ONCE = 1 << 24
"""The reference holds every stream of the samples that it is given: this bounds its memory."""


@dataclass(frozen=True)
class Run:
    """Arrays by tensor name, in the model's layout. `tensors` is empty unless asked for.

    `accuracy` and `top`, each sample's best classes, are those of the output named `scored`.
    `pictures` are the files that the samples came from, if any, in their order.
    """

    outputs: dict[str, NDArray[Any]]
    tensors: dict[str, NDArray[Any]]
    accuracy: float | None
    scored: str | None
    top: tuple[tuple[Guess, ...], ...]
    pictures: tuple[Path, ...]
    notes: tuple[str, ...]


@checked
def run(
    model: StrPath,
    samples: Samples,
    *,
    codes: bool = False,
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    dump: bool = False,
    labels: Samples | None = None,
    top: PositiveInt | None = None,
    classes: Classes | None = None,
    progress: Progress = silent,
) -> Run:
    """Evaluates a quantized model. Values in and out are real, or with `codes` codes.

    `shapes` fixes the inputs' open extents, and `until` makes the named tensors the outputs. `dump`
    keeps every tensor that has a format. Pictures become `(pixel - mean) / std`, and `saturate`
    accepts samples far outside their format. The output that holds class scores is compared with
    `labels`, or with the pictures' subfolders; `top` keeps its best, named by `classes`.
    `state` feeds outputs back to inputs, and `reset_state` starts each sample from the first state.
    """
    names = () if classes is None else load_classes(classes)
    progress("Reading the model")
    graph = readers.read(
        model_path(model), shapes=shapes, until=until, state=state, reset_state=reset_state
    )
    network = lower.lower(graph)
    inputs = load_codes(
        samples,
        network.inputs,
        codes=codes,
        saturate=saturate,
        mean=mean,
        std=std,
        progress=progress,
    )
    count = len(next(iter(inputs.values())))
    truth = load_truth(graph, graph.outputs, count, labels=labels, samples=samples, names=names)
    scores = truth.scores if truth else None
    if names and not truth:
        top = top or 1
    if top and not scores:
        scores = choose_scores(find_scores(graph, graph.outputs), len(names))
        check_names(names, scores)
    outputs = _outputs(network, inputs, count, progress)
    reals = {view.name: to_reals(view.format, outputs[view.name]) for view in network.outputs}
    if dump:
        progress("Evaluating every tensor")
    tensors: dict[str, NDArray[Any]] = dict(lower.dump(graph, inputs) if dump else {})
    if not codes:
        tensors = {name: to_reals(graph.tensors[name].format, x) for name, x in tensors.items()}
    return Run(
        outputs=dict(outputs if codes else reals),
        tensors=tensors,
        accuracy=truth.accuracy(reals) if truth else None,
        scored=scores.name if scores else None,
        top=best_classes(scores, reals[scores.name], top, names) if scores and top else (),
        pictures=tuple(find_pictures(samples)),
        notes=network.notes + readers.state_notes(graph),
    )


def _outputs(
    network: IntegerNetwork, inputs: Mapping[str, Ints], count: int, progress: Progress
) -> dict[str, Ints]:
    frame = sum(layer.output.pixels * layer.output.channels for layer in network.layers)
    recurrent = any(isinstance(layer, State) for layer in network.layers)
    batch = count if recurrent else max(_CODES_AT_ONCE // max(frame, 1), 1)
    parts: dict[str, list[Ints]] = {view.name: [] for view in network.outputs}
    for start in counted(range(0, count, batch), "Running the integer reference", progress):
        given = {name: x[start : start + batch] for name, x in inputs.items()}
        streams = reference.evaluate(network, given)
        require_defined(network, streams, start)
        for view in network.outputs:
            parts[view.name].append(reference.from_frames(view, streams[view.stream.name]))
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}
