"""The names of classes, and each sample's best ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import webencodings
from numpy.typing import NDArray

from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.inputs.scores import Scores
from nnef_fpga.quant.errors import InputError

Classes = StrPath | Sequence[str]
"""A text file with one name a line, in the order of the model's scores, or the names themselves."""

_NUMBERED = re.compile(r"([0-9]{1,6})[\s:,]+(\S.*)")


@dataclass(frozen=True)
class Guess:
    """One class for one sample. Without names, `name` is the index as text."""

    index: int
    name: str
    score: float


def load_classes(source: Classes) -> tuple[str, ...]:
    """The names by index. Lines such as `0 tench` give the index themselves, and may skip some."""
    if not isinstance(source, str | PathLike):
        return tuple(source)
    try:
        text, _ = webencodings.decode(Path(source).read_bytes(), "utf-8")
    except OSError as error:
        raise InputError(f"{source}: cannot read the classes: {error.strerror}.") from error
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines or "\0" in text:
        raise InputError(f"{source}: this is no text file with one class a line.")
    numbered = {int(m[1]): m[2] for line in lines if (m := _NUMBERED.fullmatch(line))}
    if len(numbered) < len(lines) or min(numbered) != 0:
        return tuple(lines)
    return tuple(numbered.get(index, str(index)) for index in range(max(numbered) + 1))


def check_names(names: Sequence[str], scores: Scores) -> None:
    """Refuses a list of another length than the scores, which would shift every name."""
    if names and scores.classes not in (None, len(names)):
        background = ' Some models have "background" as class 0.'
        raise InputError(
            f"--classes names {len(names)} classes, but {scores.name} has {scores.classes}."
            + background * (abs(len(names) - (scores.classes or 0)) == 1)
        )


def best_classes(
    scores: Scores, values: NDArray[Any], count: int, names: Sequence[str]
) -> tuple[tuple[Guess, ...], ...]:
    """For each item its `count` best classes, the best first; in a tie, the lower index."""

    def guess(index: int, score: float) -> Guess:
        return Guess(int(index), names[index] if index < len(names) else str(index), float(score))

    if scores.classes is None:
        return tuple((guess(int(index), 1),) for index in values.ravel())
    return tuple(
        tuple(guess(index, row[index]) for index in np.argsort(-row, kind="stable")[:count])
        for row in scores.by_class(values)
    )
