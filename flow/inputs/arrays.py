"""NumPy's files, read and written."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnef_fpga.flow.files import StrPath, write_file
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Shape

Samples = StrPath | Sequence[StrPath] | ArrayLike | Mapping[str, ArrayLike]
"""An `.npy` or `.npz` file, an array, or arrays by input name, whose first axis counts samples;
or a picture file, a list of them, or a folder of them."""

_SIGNATURES = (b"\x93NUMPY", b"PK")


class InputWarning(UserWarning):
    """The input was taken, but is probably not what the user meant."""


def sample_shape(shape: Shape) -> Shape:
    """The shape of one sample of a tensor: the axis of samples stands in for a batch of 1."""
    return shape[1:] if shape[:1] == (1,) else shape


def place_of(source: object, otherwise: str = "input") -> str:
    """What a message calls `source`."""
    return str(Path(source)) if isinstance(source, str | PathLike) else otherwise


def is_numpy_file(path: Path) -> bool:
    """Whether the file starts as NumPy's do. One that cannot be read is refused."""
    try:
        if path.exists() and not path.is_file():  # A pipe would be waited for, and cannot seek.
            raise InputError(f"{path}: not a regular file. Save the data to one, and pass that.")
        with path.open("rb") as file:
            return file.read(6).startswith(_SIGNATURES)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from error


def read_arrays(source: Samples) -> Any:
    """A file's array, or its arrays by name. Anything else is returned as it is."""
    if not isinstance(source, str | PathLike):
        return source
    path = Path(source)
    if not is_numpy_file(path):
        raise InputError(
            f"{path}: not a NumPy file. Save the array with numpy.save, or several with "
            "numpy.savez."
        )
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                if file.read(1):
                    raise ValueError("it is longer than its header says")
                return content
            arrays = {name: x for name, x in content.items() if isinstance(x, np.ndarray)}
    except Exception as error:  # NumPy parses a header as Python, which fails in many ways.
        raise InputError(f"{path}: damaged, or no plain array of numbers: {error}") from error
    if not arrays:
        raise InputError(f"{path}: this archive holds no array. If it holds pictures, unpack it.")
    return arrays


def finite_numbers(given: Any, place: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{place} is no array of samples of one shape: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{place} must hold real numbers or integers, not {array.dtype}.")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        what = "NaN" if np.isnan(array[tuple(index)]) else "infinity"
        raise InputError(f"{place} holds {what} at {index.tolist()}. Values must be finite.")
    return array


def save_arrays(path: StrPath, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes an `.npz` file under exactly this name, whole or not at all."""
    # Not `np.savez`, whose keyword arguments clash with tensors named `file` or `allow_pickle`.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    write_file(path, buffer.getvalue())
