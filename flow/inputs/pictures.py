"""Picture files, and folders of them, as samples. The driver's reader turns each into values."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from nnef_fpga.boards.driver.pictures import PerChannel, PictureError, Pictures, open_picture
from nnef_fpga.flow.files import PICTURE_SUFFIXES, visible_files
from nnef_fpga.flow.inputs.arrays import Samples, is_numpy_file, sample_shape
from nnef_fpga.flow.progress import Progress, counted
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.graph import Elementwise, Graph, Reshape, Shape, Transpose

_PIXEL_DIVISORS = 40, 300
"""These cover 255, 127.5 and the deviations of the usual data sets, in pixels."""


def find_pictures(source: Samples | None) -> list[Path]:
    """The picture files that `source` names, in the order of the samples; none if it is arrays."""
    if isinstance(source, list | tuple) and all(isinstance(s, str | PathLike) for s in source):
        return [Path(each) for each in source]
    if not isinstance(source, str | PathLike):
        return []
    path = Path(source)
    if not path.is_dir():
        return [] if path.suffix in (".npy", ".npz") or is_numpy_file(path) else [path]
    files = sorted(file for file in visible_files(path) if file.suffix.lower() in PICTURE_SUFFIXES)
    if not files:
        raise InputError(f"{path}: this folder holds no pictures. Pass arrays as one .npy file.")
    return files


def inputs_in_pixels(graph: Graph) -> set[str]:
    """The inputs that the model itself scales down from 0 to 255, as Keras's `Rescaling` does."""
    origin, found = {name: name for name in graph.inputs}, set()
    for node in graph.nodes:
        variables = [name for name in node.inputs if not graph.tensors[name].constant]
        if len(variables) != 1 or variables[0] not in origin:
            continue
        constant = next((graph.tensors[n] for n in node.inputs if n not in variables), None)
        match node.operation:
            case Reshape() | Transpose() | Elementwise("copy" | "add" | "sub"):
                origin[node.output] = origin[variables[0]]
            case Elementwise("mul" | "div" as function) if constant and constant.data is not None:
                with np.errstate(divide="ignore"):
                    divisor = constant.data if function == "div" else 1 / constant.data
                if _PIXEL_DIVISORS[0] <= divisor.min() and divisor.max() <= _PIXEL_DIVISORS[1]:
                    found.add(origin[variables[0]])
    return found


def load_pictures(
    files: Sequence[Path],
    name: str,
    shape: Shape,
    *,
    reals: tuple[float, float] | None,
    mean: PerChannel | None,
    std: PerChannel | None,
    progress: Progress,
) -> Reals:
    """Samples for the input `name`, whose format, if it has one, spans `reals`."""
    try:
        open_picture(files[0]).close()  # A file of another kind is told so first.
        pictures = Pictures(name, shape, reals, mean, std, flag="--")
        if len(files) % pictures.batch:
            raise InputError(
                f"{name} takes batches of {pictures.batch} pictures, and {len(files)} do not fill "
                "them."
            )
        samples = np.empty((len(files), math.prod(shape) // pictures.batch))
        steps = counted(files, f"Reading {pictures}", progress)
        for sample, file in zip(samples, steps, strict=True):
            sample[:] = pictures.read(file)
    except PictureError as error:
        raise InputError(str(error)) from error
    return samples.reshape(-1, *sample_shape(shape))
