"""Whether real values are on the scale that an input's format was made for.

The driver and the commands share these rules. `low` and `high` are the real values of the format's
least and greatest code, and broadcast against the samples.
"""

from __future__ import annotations

import numpy as np

_FAR_SHARE = 0.1
_LEAST_CODE_SPAN = 64
_LEAST_PICTURE_VALUES = 64
_MOST_STANDARDIZED = 4
_MASKED = -5000
"""In a format that ends at zero, a value below this is the mask of an attention layer."""

_IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
"""The mean and deviation of ImageNet's red, green and blue, as torchvision and timm apply them."""


def far_outside(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which values lie beyond the format by over half its width.

    Whole numbers over a wide span get only a tenth. They are codes or pixels, and those of another
    format miss this one by half at most, as -128 to 127 misses 0 to 255.
    """
    if np.max(high) <= 0:
        x = np.where(x < _MASKED, low, x)
    are_codes = float(x.max()) - float(x.min()) > _LEAST_CODE_SPAN and (x == np.floor(x)).all()
    margin = np.where(high > low, (high - low) / (10 if are_codes else 2), np.inf)
    return (x < low - margin) | (x > high + margin)


def wrong_scale(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
    """What is wrong with `x`, to follow its name in a sentence; empty if nothing is.

    Values are too large if over a tenth of them are far outside, or over half of those that are not
    zero, since sparse data is mostly zero on any scale. Pictures of 0 to 1, or standardized ones,
    are too small for a format of 0 to 255, in which they would all be black.
    """
    if x.size == 0:
        return ""
    least, most, bottom, top = (float(v) for v in (x.min(), x.max(), np.min(low), np.max(high)))
    ranges = f"holds {least:.4g} to {most:.4g}, but the model takes {bottom:.4g} to {top:.4g}"
    far = np.count_nonzero(far_outside(x, low, high))
    if far > min(_FAR_SHARE * x.size, np.count_nonzero(x) / 2):
        return f"{ranges}: {far / x.size:.0%} of the values lie far outside, and would saturate"
    for_pixels = _near((bottom, top), (0, 255), 0.01) and x.size >= _LEAST_PICTURE_VALUES
    if for_pixels and max(-least, most) <= _MOST_STANDARDIZED and (x != np.floor(x)).any():
        return f"{ranges}: all values would fall on its lowest codes"
    return ""


def stray_sample(samples: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
    """Names the first of `samples` that is on a wrong scale by itself; empty if none is."""
    if samples.size == 0:
        return ""
    far = far_outside(samples, low, high)
    for index in np.flatnonzero(far.any(axis=tuple(range(1, far.ndim)))):
        if problem := wrong_scale(samples[index : index + 1], low, high):
            return f"sample {index} {problem}"
    return ""


def picture_scaling(low: float, high: float) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The usual `mean` and `std` for which `(pixel - mean) / std` has this range, if there are any.

    Pixels are 0 to 255. Calibration may have met no white, or have clipped the ends. A symmetric
    format that ends at exactly 1 is what pictures of 0 to 1 and of -1 to 1 both get, and has none.
    """
    if _near((low, high), (-128, 127), 0.01):
        return (128.0,), (1.0,)
    if abs(low) <= 0.02 * high:
        if 0.25 <= high <= 1.1:
            return (0.0,), (255.0,)
        if 64 <= high <= 280:
            return (0.0,), (1.0,)
    if _near((low, high), (-1, 1), 0.05) and not (abs(high - 1) < 1e-6 and abs(low + 1) < 0.01):
        return (127.5,), (127.5,)
    if _near((low, high), (-2.118, 2.64), 0.04):
        return _IMAGENET
    return None


def _near(found: tuple[float, float], wanted: tuple[float, float], share: float) -> bool:
    slack = share * (wanted[1] - wanted[0])
    return abs(found[0] - wanted[0]) <= slack and abs(found[1] - wanted[1]) <= slack
