"""Picture files as samples: upright, at the model's size, in its layout and on its scale."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnef_fpga.boards.driver.scale import picture_scaling
from nnef_fpga.flow.files import PICTURE_SUFFIXES, visible_files
from nnef_fpga.flow.inputs.arrays import Samples, is_numpy_file, sample_shape
from nnef_fpga.flow.progress import Progress, counted
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.graph import Shape

PerChannel = float | Sequence[float] | str
"""One number, or one for each of red, green and blue; as text, with commas between them."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB"}
_WHITE = 255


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
    _open(files[0]).close()  # A file of another kind is told so first, whatever the model takes.
    batch, channels, height, width, channels_first = _layout(name, shape)
    if len(files) % batch:
        raise InputError(
            f"{name} takes batches of {batch} pictures, and {len(files)} do not fill them."
        )
    offset, divisor = _scaling(name, channels, reals, mean, std)
    step = f"Reading pictures at {width}x{height}, as (pixel - {_text(offset)}) / {_text(divisor)}"
    samples = np.empty((len(files), channels * height * width))
    for sample, file in zip(samples, counted(files, step, progress), strict=True):
        values = (_pixels(file, channels, (width, height)) - offset) / divisor
        sample[:] = (values.transpose(2, 0, 1) if channels_first else values).ravel()
    return samples.reshape(-1, *sample_shape(shape))


def _layout(name: str, shape: Shape) -> tuple[int, int, int, int, bool]:
    """The batch, channels, height and width of an input, and whether its channels come first."""
    match shape:
        case (batch, first, middle, last) if (first in _MODES) != (last in _MODES):
            if first in _MODES:
                return batch, first, middle, last, True
            return batch, last, first, middle, False
        case (first, middle, last) if first == 1 or (first in _MODES) != (last in _MODES):
            return (1, 1, middle, last, True) if first == 1 else _layout(name, (1, *shape))
        case (batch, pixels) if pixels > 1 and math.isqrt(pixels) ** 2 == pixels:
            return batch, 1, math.isqrt(pixels), math.isqrt(pixels), True
        case (_, first, _, _) if first in _MODES:
            why = "whose channels could come first or last"
        case _:
            why = "which is no grey or RGB picture"
    raise InputError(f"{name} has shape {list(shape)}, {why}. Pass its samples as an .npy file.")


def _scaling(
    name: str,
    channels: int,
    reals: tuple[float, float] | None,
    mean: PerChannel | None,
    std: PerChannel | None,
) -> tuple[Reals, Reals]:
    """What to subtract from pixels of 0 to 255, and what to divide them by."""
    usual = picture_scaling(*(reals or (0, 1)))
    if mean is None and std is None:
        if usual is None or len(usual[0]) > channels:
            low, high = reals or (0, 1)
            raise InputError(
                f"{name} takes {low:.4g} to {high:.4g}, which does not tell how to scale pictures. "
                "Pass the --mean and --std that the model was trained with: --mean 0 --std 255 "
                "gives 0 to 1, and --mean 127.5 --std 127.5 gives -1 to 1."
            )
        return np.array(usual[0]), np.array(usual[1])
    offset = _per_channel("--mean", 0 if mean is None else mean, channels)
    divisor = _per_channel("--std", 1 if std is None else std, channels)
    if (divisor <= 0).any():
        raise InputError(f"--std must be above 0, not {_text(divisor)}.")
    # PyTorch states both for pixels of 0 to 1, where neither can exceed 1; TensorFlow for 0 to 255.
    as_they_are = usual == ((0,), (1,)) and not offset.any() and (divisor == 1).all()
    if as_they_are or max(np.abs(offset).max(), divisor.max()) > 1:
        return offset, divisor
    return offset * _WHITE, divisor * _WHITE


def _per_channel(option: str, given: PerChannel, channels: int) -> Reals:
    words = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        values = np.array(words, np.float64).ravel()
    except ValueError:
        values = np.empty(0)
    if len(values) not in (1, channels) or not np.isfinite(values).all():
        wanted = "one number, or three such as 0.485,0.456,0.406" if channels > 1 else "one number"
        raise InputError(f'{option}: for this model, give {wanted}, not "{given}".')
    return values


def _text(values: Reals) -> str:
    return ",".join(f"{value:g}" for value in values)


def _open(file: Path) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(
            f"{file}: not a NumPy file, nor a picture that can be read. Save arrays with "
            f"numpy.save, and pictures as one of {', '.join(_FORMATS)}."
        ) from None
    except Exception as error:  # Pillow's decoders share no other base.
        why = getattr(error, "strerror", None) or error
        raise InputError(f"{file}: cannot read it: {why}.") from error


def _pixels(file: Path, channels: int, size: tuple[int, int]) -> Reals:
    """`[height, width, channels]`, from 0 to 255."""
    with _open(file) as stored:
        try:
            picture = ImageOps.exif_transpose(stored)
        except Exception as error:
            raise InputError(f"{file}: the picture is damaged or cut short: {error}.") from error
    if picture.mode == "F" or picture.mode.startswith("I"):  # Pillow's `convert` would clip these.
        grey = np.asarray(picture, np.float32) / (1 if picture.mode == "F" else 0xFFFF)
        if not ((grey >= 0) & (grey <= 1)).all():
            raise InputError(f"{file}: its values have no fixed white. Pass them as an .npy file.")
        picture = Image.fromarray(grey * _WHITE)
    else:
        if picture.has_transparency_data:
            paper = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(paper, picture.convert("RGBA"))
        picture = picture.convert("RGB").convert(_MODES[channels])
    values = np.asarray(picture.resize(size, Image.Resampling.BILINEAR), np.float64)
    return np.broadcast_to(np.atleast_3d(values), (size[1], size[0], channels))
