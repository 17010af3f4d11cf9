"""Refuses calibration samples that would mislead, and finds the strays among the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals, ZeroPoint
from nnef_fpga.quant.indices import index_inputs

_STRAY_RATIO = 4
"""A stray is so many times as large as all other samples, and would cost them two bits."""

_SAMPLES_A_STRAY = 50
_LEAST_FOR_A_STRAY = 5
_OTHER_SCALE_RATIO = 16
_NAMED = 8


def screen(
    graph: g.Graph, samples: Mapping[str, NDArray[Any]], place: str
) -> tuple[dict[str, Reals], tuple[str, ...]]:
    """The samples to calibrate on, as reals, and a note on any that were left out.

    `place` says where they came from.
    """
    indices = index_inputs(graph)
    for name, array in samples.items():
        if array.dtype.kind in "iu" and not (
            name in indices or _takes_integers(graph.tensors[name])
        ):
            raise InputError(
                f"{place}: {name} holds integers ({array.dtype}, {array.min()} to {array.max()}), "
                "but the model takes real values. Scale them as in training, such as x / 255. If "
                "the model does take this range, convert them with x.astype('float32')."
            )
    reals = {name: np.asarray(array, np.float64) for name, array in samples.items()}
    count, notes = len(reals[graph.inputs[0]]), []
    kept = np.ones(count, bool)
    for name, array in reals.items():
        if graph.tensors[name].format is None and name not in indices:
            strays, note = _strays(array, f"{place}: in {name},")
            kept[strays] = False
            notes += [note] if note else []
    if not kept.all():
        reals = {name: array[kept] for name, array in reals.items()}
    _require_variety(graph, reals, place)
    return reals, tuple(notes)


def _takes_integers(tensor: g.Tensor) -> bool:
    format = tensor.format
    return isinstance(format, ZeroPoint) and bool((format.scale == 1).all())


def _strays(array: Reals, place: str) -> tuple[list[int], str]:
    """The few samples that lie beyond a gap in size. Many such samples are refused."""
    rows = array.reshape(len(array), -1)
    sizes = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    # Entry n is how much larger the n + 1 largest samples are than all others.
    gaps = (sizes[order[:-1]] / sizes[order[1:]])[: len(order) // 2]
    few = max(len(order) // _SAMPLES_A_STRAY, int(len(order) >= _LEAST_FOR_A_STRAY))

    def beyond(gap: int) -> tuple[list[int], str]:
        strays = sorted(order[: gap + 1].tolist())
        listed = ", ".join(map(str, strays[:_NAMED])) + ", ..." * (len(strays) > _NAMED)
        subject = f"samples {listed} reach" if gap else f"sample {listed} reaches"
        return strays, (
            f"{place} {subject} {sizes[order[0]]:.4g} (counted from 0), while no other exceeds "
            f"{sizes[order[gap + 1]]:.4g}."
        )

    if len(wide := np.flatnonzero(gaps[few:] >= _OTHER_SCALE_RATIO)):
        raise InputError(f"{beyond(few + wide[-1])[1]} Scale all samples alike, as in training.")
    if len(wide := np.flatnonzero(gaps[:few] >= _STRAY_RATIO)):
        strays, text = beyond(wide[-1])
        return strays, f"{text} Left out of the calibration: the model saturates on such values."
    return [], ""


def _require_variety(graph: g.Graph, samples: Mapping[str, Reals], place: str) -> None:
    advice = "Pass a few dozen different inputs, like those that the model will see."
    rows = {name: array.reshape(len(array), -1) for name, array in samples.items()}
    for name, array in rows.items():
        if graph.tensors[name].format is None and not array.any():
            raise InputError(f"{place}: {name} is constant, 0 in every sample. {advice}")
    if len(rows[graph.inputs[0]]) == 1:
        raise InputError(f"{place}: one sample cannot both set the ranges and check them. {advice}")
    if all((array == array[0]).all() for array in rows.values()):
        raise InputError(f"{place}: the data is constant: all samples are the same. {advice}")
    if all(array.shape[1] > 1 and (array == array[:, :1]).all() for array in rows.values()):
        raise InputError(f"{place}: each sample is constant, one value throughout. {advice}")
