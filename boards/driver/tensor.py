"""An input or output of the model: its format, its layout, and the checks on its samples."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .scale import stray_sample, wrong_scale


class Tensor:
    """An input or output of the model: its format, and how its samples lie in frames."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.name: str = entry["name"]
        self.shape = tuple(entry["shape"])
        """Of one sample, without a batch axis."""
        self.low, self.high = entry["range"]
        self.frame = tuple(entry["frame"])
        self._split, self._axes = entry["split"], entry["axes"]
        format = dict(entry["format"])
        self._kind = format.pop("kind")
        self._format = {key: np.array(value, np.float64) for key, value in format.items()}
        sizes = {math.prod(extents) for extents in (self.shape, self.frame, self._split)}
        if len(sizes) > 1 or sorted(self._axes) != list(range(len(self._split))):
            raise ValueError(f"the shape and the layout of {self.name} disagree")

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The real values of the least and the greatest code. They broadcast against samples."""
        return self.dequantize(np.int64(self.low)), self.dequantize(np.int64(self.high))

    def quantize(self, reals: np.ndarray) -> np.ndarray:
        """The nearest codes; ties go as in the model. Float32 arithmetic would move them."""
        x, f = np.asarray(reals, np.float64), self._format
        with np.errstate(divide="ignore", over="ignore"):
            if "tie_parity" in f:
                odd = f["tie_parity"]
                codes = np.rint(x / f["scale"] - odd) + odd + f["zero_point"]
            elif self._kind == "zero_point":
                codes = np.floor(x / f["scale"] + 0.5) + f["zero_point"]
            elif self._kind == "min_max":
                span = np.where(f["max"] > f["min"], f["max"] - f["min"], 1.0)
                above = np.clip(x, f["min"], f["max"]) - f["min"]
                codes = np.floor(above * (self.high - self.low) / span + 0.5) + self.low
            elif self._kind == "logarithmic":
                exponents = np.floor(np.log2(np.abs(x)) + 0.5)
                codes = np.sign(x) * np.clip(exponents - f["least_exponent"] + 1, 1, self.high)
            else:
                codes = np.floor(x + 0.5)
        return np.clip(codes, self.low, self.high).astype(
            np.int64 if self.high >> 31 > 0 else np.int32
        )

    def dequantize(self, codes: np.ndarray | np.integer) -> np.ndarray:
        q, f = np.asarray(codes, np.float64), self._format
        if self._kind == "zero_point":
            return (q - f["zero_point"]) * f["scale"]
        if self._kind == "min_max":
            return (q - self.low) / (self.high - self.low) * (f["max"] - f["min"]) + f["min"]
        if self._kind == "logarithmic":
            return np.sign(q) * np.exp2(np.abs(q) - 1 + f["least_exponent"])
        return q

    def picture(self, file: str | Path, mean: Any = None, std: Any = None) -> np.ndarray:
        """A picture file as one sample of real values: `(pixel - mean) / std`, at the input's size.

        Without `mean` and `std`, the usual ones for the input's range are taken.
        """
        from .pictures import Pictures  # Nothing else needs Pillow.

        low, high = self.limits
        reals = None if self._kind == "integer" else (float(low.min()), float(high.max()))
        pictures = Pictures(self.name, (1, *self.shape), reals, mean, std)
        return pictures.read(Path(file)).reshape(self.shape)

    def to_frames(self, samples: np.ndarray) -> np.ndarray:
        """Samples in the model's layout, as `[samples, height, width, channels]`."""
        split = np.reshape(samples, (-1, *self._split))
        return split.transpose(0, *(axis + 1 for axis in self._axes)).reshape(-1, *self.frame)

    def from_frames(self, frames: np.ndarray) -> np.ndarray:
        ordered = frames.reshape(-1, *(self._split[axis] for axis in self._axes))
        return ordered.transpose(0, *(np.argsort(self._axes) + 1)).reshape(-1, *self.shape)

    def check(self, x: np.ndarray, codes: bool, saturate: bool = False) -> None:
        """Raises ValueError unless `x` is one sample or a batch, of real values or of codes."""
        if x.dtype.kind not in "fiub":
            raise ValueError(f"{self.name} must be an array of numbers, not of {x.dtype}.")
        if self.shape not in (x.shape, x.shape[1:]):
            raise ValueError(
                f"{self.name} has shape {x.shape}, but one sample is {self.shape} and a batch is "
                f"({', '.join(map(str, ('N', *self.shape)))}).{self._transpose_hint(x.shape)}"
            )
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise ValueError(f"{self.name} holds a NaN, which has no code.")
        if self._kind == "integer" and ((x < self.low) | (x > self.high) | (x % 1 != 0)).any():
            raise ValueError(f"{self.name} takes the whole numbers {self.low}..{self.high}.")
        if codes and x.dtype.kind == "f" and (x != np.floor(x)).any():
            raise ValueError(f"{self.name} holds fractions. For real values, leave out codes=True.")
        if codes and x.size and not self.low <= x.min() <= x.max() <= self.high:
            raise ValueError(f"{self.name} holds codes outside {self.low}..{self.high}.")
        if codes or self._kind == "integer":
            return
        if not saturate:
            self._check_scale(x.reshape(-1, *self.shape))
        if x.dtype.kind != "f" and not self._codes_are_values:
            message = (
                f"{self.name} holds integers, taken as real values. For codes, pass codes=True."
            )
            warnings.warn(message, stacklevel=4)

    @property
    def _codes_are_values(self) -> bool:
        low, high = self.limits
        return bool((low == self.low).all() and (high == self.high).all())

    def _check_scale(self, samples: np.ndarray) -> None:
        low, high = self.limits
        if problem := wrong_scale(samples, low, high):
            real = samples.dtype.kind == "f"
            remedy = "Scale" if real else "Pass codes=True for codes, or else scale"
            raise ValueError(
                f"{self.name} {problem}. {remedy} the values as in training. "
                "To use them as they are, pass saturate=True."
            )
        if problem := stray_sample(samples, low, high):
            warnings.warn(f"{self.name}: {problem}.", stacklevel=5)

    def _transpose_hint(self, shape: tuple[int, ...]) -> str:
        batch = len(shape) - len(self.shape)
        if batch in (0, 1) and len(shape) <= 6:
            orders = itertools.permutations(range(batch, len(shape)))
            for axes in orders:
                if tuple(shape[axis] for axis in axes) == self.shape:
                    return f" Try x.transpose{(*range(batch), *axes)}."
        return ""
