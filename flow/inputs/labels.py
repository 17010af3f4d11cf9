"""Each sample's true class, from an array or from the subfolder that its picture lies in."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.files import is_litter
from nnef_fpga.flow.inputs.arrays import (
    InputWarning,
    Samples,
    finite_numbers,
    place_of,
    read_arrays,
)
from nnef_fpga.flow.inputs.classes import check_names
from nnef_fpga.flow.inputs.pictures import find_pictures
from nnef_fpga.flow.inputs.scores import Scores, accuracy, choose_scores, find_scores
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.network import Ints


@dataclass(frozen=True, eq=False)
class Truth:
    """The output that is scored, and the class of each of its rows."""

    scores: Scores
    labels: Ints

    @property
    def output(self) -> str:
        return self.scores.name

    def accuracy(self, outputs: Mapping[str, NDArray[Any]]) -> float:
        """The share of right answers among real `outputs`, which are keyed by name."""
        values = outputs[self.output]
        if self.scores.classes is None or self.labels.max() >= self.scores.classes:
            return float(np.mean(np.floor(values.ravel() + 0.5) == self.labels))
        return accuracy(self.scores.by_class(values), self.labels)


def load_truth(
    graph: Graph,
    outputs: Sequence[str],
    count: int,
    *,
    labels: Samples | None,
    samples: Samples | None = None,
    names: Sequence[str] = (),
) -> Truth | None:
    """What `count` samples should give, by `labels`, or else by the subfolders of `samples`.

    `names` are those of the classes. Subfolders that were not asked for as labels, and do not fit
    the model, only get a warning.
    """
    if labels is not None:
        return _truth(find_scores(graph, outputs), count, labels, samples, names)
    if (folder := _folder(samples)) is None or all(
        file.parent == folder for file in find_pictures(folder)
    ):
        return None
    try:
        return _truth(find_scores(graph, outputs), count, folder, samples, names)
    except InputError as error:
        warnings.warn(f"There is no accuracy. {error}", InputWarning, stacklevel=2)
        return None


def _truth(
    found: Sequence[Scores],
    count: int,
    labels: Samples,
    samples: Samples | None,
    names: Sequence[str],
) -> Truth:
    place = place_of(labels, "labels")
    classes = None
    if folder := _folder(labels):
        given, classes = _by_subfolder(folder, names)
    else:
        _check_order(find_pictures(samples), place)
        key, given = _label_array(labels, [scores.name for scores in found], place)
        found = [scores for scores in found if scores.name == key] or found
    indices, one_hot = _indices(given, count, found[0].batch, place)
    scores = choose_scores(found, len(names) or classes or one_hot or int(indices.max()) + 1)
    check_names(names, scores)
    if scores.batch != found[0].batch:
        raise InputError(f"{place}: {scores.name} has no row for each label.")
    if (classes or one_hot) and scores.classes not in (None, classes or one_hot):
        what = f"{classes} subfolders" if classes else f"one-hot rows of {one_hot}"
        remedy = " Name them by their classes' indices, or pass --classes." if classes else ""
        raise InputError(
            f"{place}: there are {what}, but {scores.name} has {scores.classes} classes.{remedy}"
        )
    return Truth(scores, _in_range(indices, scores, place))


def _label_array(source: Samples, outputs: Sequence[str], place: str) -> tuple[str, NDArray[Any]]:
    """The labels and their key. Among several arrays, it is `labels` or an output's name."""
    given, key = read_arrays(source), ""
    if isinstance(given, Mapping):
        keys = list(given) if len(given) == 1 else [k for k in ("labels", *outputs) if k in given]
        if not keys:
            held = ", ".join(map(str, given)) or "nothing"
            raise InputError(f"{place}: no array is named labels. It holds {held}.")
        key, given = keys[0], given[keys[0]]
    return key, finite_numbers(given, place)


def _indices(labels: NDArray[Any], count: int, batch: int, place: str) -> tuple[Ints, int | None]:
    """One class an item, and the width of the rows if they were one-hot."""
    items = count * batch
    if labels.size == 0 or not (labels.shape[:1] == (items,) or labels.shape[:2] == (count, batch)):
        batches = f" in batches of {batch}" if batch > 1 else ""
        raise InputError(
            f"{place}: {items} samples{batches} need {items} labels, not {list(labels.shape)}."
        )
    rows = labels.reshape(items, -1).astype(np.float64)
    if rows.shape[1] == 1:
        if (rows != np.floor(rows)).any() or np.abs(rows).max() >= 1 << 31:
            raise InputError(f"{place}: labels must be class indices, counted from 0.")
        return rows[:, 0].astype(np.int64), None
    tied = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) > 1
    wrong = (rows < 0).any(axis=1) | (np.abs(rows.sum(axis=1) - 1) > 0.01) | tied
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{place}: rows of {rows.shape[1]} numbers could be one-hot, or columns such as an id "
            f"and a label. Row {row} is not one-hot: {np.array2string(rows[row], threshold=12)}. "
            "Save the label's column alone, as in labels[:, 1]."
        )
    return rows.argmax(axis=1), rows.shape[1]


def _in_range(indices: Ints, scores: Scores, place: str) -> Ints:
    least, most = int(indices.min()), int(indices.max())
    if scores.classes == 2 and least == -1 and (np.abs(indices) == 1).all():
        return (indices + 1) // 2
    if least < 0:
        raise InputError(f"{place}: labels must be class indices, counted from 0, not {least}.")
    if scores.classes is None or most < scores.classes:
        return indices
    if least > 0 and most == scores.classes:
        raise InputError(
            f"{place}: the labels are {least} to {most}, so they count from 1 or belong to another "
            f"model. {scores.name} has {scores.classes} classes, counted from 0."
        )
    if scores.width == 1 and scores.function != "sigmoid" and most <= _reach(scores):
        return indices  # The output is the class itself, to be rounded.
    raise InputError(
        f"{place}: there is a label {most}, but {scores.name} has {scores.classes} classes, "
        "counted from 0."
    )


def _reach(scores: Scores) -> float:
    return scores.reals[1] + 0.5 if scores.reals else np.inf


def _folder(source: Samples | None) -> Path | None:
    return Path(source) if isinstance(source, str | PathLike) and Path(source).is_dir() else None


def _by_subfolder(folder: Path, names: Sequence[str]) -> tuple[Ints, int | None]:
    """Each picture's class, and the number of classes if only the subfolders' order gives them."""
    files = find_pictures(folder)
    if stray := [file for file in files if file.parent.parent != folder or file.parent == folder]:
        raise InputError(f"{stray[0]}: to have a class, it must lie in a subfolder of {folder}.")
    used = sorted({file.parent.name for file in files})
    listed = {name: _find_name(name, names) for name in used}
    classes = None
    if all(len(found) == 1 for found in listed.values()):
        index = {name: found[0] for name, found in listed.items()}
    elif all(re.fullmatch("[0-9]{1,9}", name) for name in used):
        index = {name: int(name) for name in used}
    elif names:
        name = next(name for name, found in listed.items() if len(found) != 1)
        raise InputError(f"{folder / name}: --classes has {len(listed[name])} lines of this name.")
    else:
        every = sorted(p.name for p in folder.iterdir() if p.is_dir() and not is_litter(p.name))
        index, classes = {name: number for number, name in enumerate(every)}, len(every)
    return np.array([index[file.parent.name] for file in files]), classes


def _find_name(folder: str, names: Sequence[str]) -> list[int]:
    """The classes of this name, or else of this first word, as in `n01440764 tench`."""

    def words(text: str) -> list[str]:
        return re.split(r"[\s_,]+", text.casefold())

    wanted = words(folder)
    whole = [index for index, name in enumerate(names) if words(name) == wanted]
    return whole or [index for index, name in enumerate(names) if words(name)[:1] == wanted]


def _check_order(files: Sequence[Path], place: str) -> None:
    """Refuses a list of labels for a folder's pictures, where `10.png` sorts before `2.png`."""

    def by_number(file: Path) -> list[str]:
        return [re.sub("[0-9]+", lambda number: number[0].zfill(24), part) for part in file.parts]

    if list(files) == sorted(files):
        for by_letter, other in zip(files, sorted(files, key=by_number), strict=True):
            if by_letter != other:
                raise InputError(
                    f"{place}: the labels could follow the pictures' names letter by letter "
                    f"({by_letter.name} before {other.name}) or by their numbers. Pad the numbers "
                    "with zeros, or put each class in a subfolder."
                )
