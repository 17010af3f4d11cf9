"""Samples for a model's inputs, checked against their shapes and formats."""

import warnings
from collections.abc import Container, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.boards.driver.scale import stray_sample, wrong_scale
from nnef_fpga.flow.inputs.arrays import (
    InputWarning,
    Samples,
    finite_numbers,
    place_of,
    read_arrays,
    sample_shape,
)
from nnef_fpga.flow.inputs.pictures import PerChannel, find_pictures, load_pictures
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Format, Reals, ZeroPoint, code_range, dequantize, quantize
from nnef_fpga.quant.graph import Shape
from nnef_fpga.quant.network import Ints, View

_MAX_PERMUTED_RANK = 6


def load_samples(
    source: Samples,
    shapes: Mapping[str, Shape],
    *,
    formats: Mapping[str, Format | None] | None = None,
    in_pixels: Container[str] = (),
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    progress: Progress = silent,
) -> dict[str, NDArray[Any]]:
    """One array `[samples, ...]` an input, given the inputs' shapes in the graph.

    Arrays keep their type. Pictures become `(pixel - mean) / std`, by default on the scale that
    their input's format suggests; without one 0 to 1, or 0 to 255 for those named `in_pixels`.
    Values on another scale than their format's need `saturate`.
    """
    place = place_of(source)
    ranges = {name: real_range(format) for name, format in (formats or {}).items() if format}
    if files := find_pictures(source):
        name, *others = shapes
        if others:
            raise InputError(
                f"{place}: the model has inputs {', '.join(shapes)}, and pictures feed only one. "
                "Pass an .npz keyed by them."
            )
        reals = (0.0, 255.0) if name in in_pixels else None
        if name in ranges:
            reals = ranges[name][0].min(), ranges[name][1].max()
        pictures = load_pictures(
            files, name, shapes[name], reals=reals, mean=mean, std=std, progress=progress
        )
        samples = {name: pictures}
    elif mean is not None or std is not None:
        raise InputError(
            f"{place}: --mean and --std scale pictures. Arrays hold the model's own values, so "
            "scale them before you save them."
        )
    else:
        samples = _arrays(source, shapes, place)
    for name, (low, high) in ranges.items():
        if name in samples and not saturate:
            _check_scale(samples[name], low, high, f"{place}: {name}", bool(files))
    return samples


def load_reals(
    source: Samples,
    shapes: Mapping[str, Shape],
    *,
    formats: Mapping[str, Format | None] | None = None,
    **how: Any,
) -> dict[str, Reals]:
    """`load_samples` as real values.

    Integers get a warning, since they are usually codes, but for inputs whose `formats` make
    codes and values the same.
    """
    samples = load_samples(source, shapes, formats=formats, **how)
    whole = [name for name, format in (formats or {}).items() if _is_whole(format)]
    for name, array in samples.items():
        if array.dtype.kind in "iu" and name not in whole:
            message = (
                f"{place_of(source)}: {name} holds integers ({array.dtype}), which are taken as "
                "real values. If they are codes, pass --codes."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
    return {name: array.astype(np.float64, copy=False) for name, array in samples.items()}


def load_codes(
    source: Samples, inputs: Sequence[View], *, codes: bool, **how: Any
) -> dict[str, Ints]:
    """`load_samples` as the codes of a network's inputs. With `codes`, arrays are codes already."""
    shapes = {view.name: view.shape for view in inputs}
    place = place_of(source)
    if codes and not find_pictures(source):
        samples = load_samples(source, shapes, **how)
        return {view.name: _checked_codes(samples[view.name], view, place) for view in inputs}
    formats = {view.name: view.format for view in inputs}
    reals = load_reals(source, shapes, formats=formats, **how)
    return {view.name: _quantized(reals[view.name], view, place) for view in inputs}


def to_reals(format: Format | None, codes: Ints) -> NDArray[Any]:
    """The values of samples' codes. Without a format, as for indices, they are their own values."""
    return codes if format is None else dequantize(format, codes).reshape(codes.shape)


def real_range(format: Format) -> tuple[Reals, Reals]:
    """The values of the least and the greatest code, which broadcast against the tensor."""
    low, high = code_range(format)
    return dequantize(format, low), dequantize(format, high)


def _arrays(source: Samples, shapes: Mapping[str, Shape], place: str) -> dict[str, NDArray[Any]]:
    given = _by_name(read_arrays(source), list(shapes), place)
    samples = {
        name: _shaped(finite_numbers(given[name], f"{place}: {name}"), shape, f"{place}: {name}")
        for name, shape in shapes.items()
    }
    if len({len(array) for array in samples.values()}) > 1:
        counts = ", ".join(f"{name} has {len(array)}" for name, array in samples.items())
        raise InputError(f"{place}: every input needs the same number of samples, but {counts}.")
    return samples


def _check_scale(x: NDArray[Any], low: Reals, high: Reals, place: str, pictures: bool) -> None:
    if problem := wrong_scale(x, low, high):
        if pictures:
            remedy = "Pass the --mean and --std that the model was trained with"
        elif x.dtype.kind in "iu":
            remedy = "Pass --codes if they are codes, or else scale them as in training"
        else:
            remedy = "Scale them as in training"
        raise InputError(f"{place} {problem}. {remedy}. To use them as they are, pass --saturate.")
    if problem := stray_sample(x, low, high):
        warnings.warn(f"{place}: {problem}.", InputWarning, stacklevel=3)


def _by_name(given: Any, names: list[str], place: str) -> Mapping[str, Any]:
    wanted = ", ".join(names)
    if not isinstance(given, Mapping):
        if len(names) > 1:
            raise InputError(f"{place}: the model has inputs {wanted}. Pass an .npz keyed by them.")
        return {names[0]: given}
    if len(given) == len(names) == 1:
        return {names[0]: next(iter(given.values()))}
    if missing := [name for name in names if name not in given]:
        held = ", ".join(map(str, given)) or "nothing"
        raise InputError(f"{place}: no array is named {missing[0]}. It holds {held}, not {wanted}.")
    return given


def _shaped(array: NDArray[Any], shape: Shape, place: str) -> NDArray[Any]:
    sample = sample_shape(shape)
    if array.shape[1:] not in (sample, shape) and array.shape != sample:
        wanted = ", ".join(["samples", *map(str, sample)])
        raise InputError(
            f"{place} has shape {list(array.shape)}, but the model takes [{wanted}]."
            + _remedy(array.shape, sample)
        )
    if array.size == 0:
        raise InputError(f"{place} has no samples.")
    return array.reshape(-1, *sample)


def _remedy(shape: Shape, sample: Shape) -> str:
    """The transpose or reshape that turns `shape` into samples, if there is one."""
    for kept in (1, 0):
        if len(shape) - kept == len(sample) <= _MAX_PERMUTED_RANK:
            axes = list(range(kept, len(shape)))
            # Moving the channels from one end to the other comes first: equal extents allow others.
            likely = [axes[-1:] + axes[:-1], axes[1:] + axes[:1]]
            for order in (*likely, *permutations(axes)):
                if tuple(shape[axis] for axis in order) == sample:
                    return f" Apply x.transpose({', '.join(map(str, [*range(kept), *order]))})."
    if np.prod(sample) in (np.prod(shape[1:]), np.prod(shape)):
        return f" If the order is right, apply x.reshape({', '.join(map(str, (-1, *sample)))})."
    return ""


def _is_whole(format: Format | None) -> bool:
    if isinstance(format, ZeroPoint):
        return bool((format.scale == 1).all() and not format.zero_point.any())
    return format is None


def _code_range(view: View) -> tuple[int, int]:
    return code_range(view.format) if view.format else (view.stream.low, view.stream.high)


def _checked_codes(array: NDArray[Any], view: View, place: str) -> Ints:
    if array.dtype.kind == "f" and (array != np.floor(array)).any():
        raise InputError(
            f"{place}: {view.name} holds fractions, so these are no codes. Leave out --codes."
        )
    low, high = _code_range(view)
    least, most = int(array.min()), int(array.max())
    if least < low or most > high:
        raise InputError(
            f"{place}: {view.name} holds {least} to {most}, but its codes are {low} to {high}. "
            "For real values, leave out --codes."
        )
    return array.astype(np.int64)


def _quantized(reals: Reals, view: View, place: str) -> Ints:
    if view.format is None:
        low, high = _code_range(view)
        if len(wrong := reals[(reals < low) | (reals > high) | (reals % 1 != 0)]):
            raise InputError(
                f"{place}: {view.name} holds {wrong[0]:g}, but its indices are the whole numbers "
                f"from {low} to {high}."
            )
        return reals.astype(np.int64)
    return quantize(view.format, reals.reshape(-1, *view.shape)).reshape(reals.shape)
