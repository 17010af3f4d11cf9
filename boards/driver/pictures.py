"""A picture file as a sample: upright, at the model's size, in its layout and on its scale.

The commands and the driver share it, so it keeps to what a board's Pillow 9.0 has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .scale import picture_scaling

PerChannel = float | Sequence[float] | str
"""One number, or one for each of red, green and blue; as text, with commas between them."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB"}
_WHITE = 255
_LEAST_PIXEL_RANGE = 16
_BILINEAR = getattr(Image, "Resampling", Image).BILINEAR


class PictureError(ValueError):
    """A file is no picture, or the input takes none."""


class Pictures:
    """Reads pictures for the input `name`, whose format, if it has one, spans `reals`.

    `shape` has the batch axis. Messages put `flag` before the names of `mean` and `std`.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        reals: tuple[float, float] | None,
        mean: PerChannel | None,
        std: PerChannel | None,
        *,
        flag: str = "",
    ) -> None:
        self.batch, self._channels, height, width, self._channels_first = _layout(name, shape)
        self._size = width, height
        self._offset, self._divisor = _scaling(name, self._channels, reals, mean, std, flag)

    def __str__(self) -> str:
        width, height = self._size
        scaling = f"(pixel - {_text(self._offset)}) / {_text(self._divisor)}"
        return f"pictures at {width}x{height}, as {scaling}"

    def read(self, file: Path) -> np.ndarray:
        """The values in the order of the input's axes, in one row."""
        values = (_pixels(file, self._channels, self._size) - self._offset) / self._divisor
        return (values.transpose(2, 0, 1) if self._channels_first else values).ravel()


def _layout(name: str, shape: tuple[int, ...]) -> tuple[int, int, int, int, bool]:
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
    raise PictureError(f"{name} has shape {list(shape)}, {why}. Pass its samples as an .npy file.")


def _scaling(
    name: str,
    channels: int,
    reals: tuple[float, float] | None,
    mean: PerChannel | None,
    std: PerChannel | None,
    flag: str,
) -> tuple[np.ndarray, np.ndarray]:
    """What to subtract from pixels of 0 to 255, and what to divide them by."""
    usual = picture_scaling(*(reals or (0, 1)))
    if mean is None and std is None:
        if usual is None or len(usual[0]) > channels:
            low, high = reals or (0, 1)
            raise PictureError(
                f"{name} takes {low:.4g} to {high:.4g}, which does not tell how to scale pictures. "
                "Pass the --mean and --std that the model was trained with: --mean 0 --std 255 "
                "gives 0 to 1, and --mean 127.5 --std 127.5 gives -1 to 1."
            )
        return np.array(usual[0]), np.array(usual[1])
    offset = _per_channel(f"{flag}mean", 0 if mean is None else mean, channels)
    divisor = _per_channel(f"{flag}std", 1 if std is None else std, channels)
    if (divisor <= 0).any():
        raise PictureError(f"{flag}std must be above 0, not {_text(divisor)}.")
    # PyTorch states both for pixels of 0 to 1, where neither can exceed 1; TensorFlow for 0 to 255.
    # 0 and 1 are the one way to ask for plain pixels, unless the format is for 0 to 1.
    for_fractions = reals is not None and reals[1] < _LEAST_PIXEL_RANGE
    as_they_are = not for_fractions and not offset.any() and (divisor == 1).all()
    if as_they_are or max(np.abs(offset).max(), divisor.max()) > 1:
        return offset, divisor
    return offset * _WHITE, divisor * _WHITE


def _per_channel(option: str, given: PerChannel, channels: int) -> np.ndarray:
    words = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        values = np.array(words, np.float64).ravel()
    except ValueError:
        values = np.empty(0)
    if len(values) not in (1, channels) or not np.isfinite(values).all():
        wanted = "one number, or three such as 0.485,0.456,0.406" if channels > 1 else "one number"
        raise PictureError(f'{option}: for this model, give {wanted}, not "{given}".')
    return values


def _text(values: np.ndarray) -> str:
    return ",".join(f"{value:g}" for value in values)


def open_picture(file: Path) -> Image.Image:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        raise PictureError(
            f"{file}: not a NumPy file, nor a picture that can be read. Save arrays with "
            f"numpy.save, and pictures as one of {', '.join(formats)}."
        ) from None
    except Exception as error:  # Pillow's decoders share no other base.
        why = getattr(error, "strerror", None) or error
        raise PictureError(f"{file}: cannot read it: {why}.") from error


def _pixels(file: Path, channels: int, size: tuple[int, int]) -> np.ndarray:
    """`[height, width, channels]`, from 0 to 255."""
    with open_picture(file) as stored:
        try:
            picture = ImageOps.exif_transpose(stored)
        except Exception as error:
            raise PictureError(f"{file}: the picture is damaged or cut short: {error}.") from error
    if picture.mode == "F" or picture.mode.startswith("I"):  # Pillow's `convert` would clip these.
        grey = np.asarray(picture, np.float32) / (1 if picture.mode == "F" else 0xFFFF)
        if not ((grey >= 0) & (grey <= 1)).all():
            raise PictureError(
                f"{file}: its values have no fixed white. Pass them as an .npy file."
            )
        picture = Image.fromarray(grey * _WHITE)
    else:
        if picture.mode not in _MODES.values() or "transparency" in picture.info:
            paper = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(paper, picture.convert("RGBA"))
        picture = picture.convert("RGB").convert(_MODES[channels])
    values = np.asarray(picture.resize(size, _BILINEAR), np.float64)
    return np.broadcast_to(np.atleast_3d(values), (size[1], size[0], channels))
