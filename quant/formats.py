"""NNEF's quantizers: which real numbers a tensor can hold, and the code of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]
Ties = Literal["up", "even", "odd"]


@dataclass(frozen=True, eq=False)
class ZeroPoint:
    """`zero_point_linear_quantize`.

    In every format, parameters have the tensor's rank and broadcast against it, and reals are
    float32 values held in float64.
    """

    zero_point: NDArray[np.int64]
    scale: Reals
    bits: int
    signed: bool
    symmetric: bool
    ties: Ties = "up"
    """Where a real halfway between two codes goes: up, as in NNEF, or to the code that lies an
    even or odd number of steps from the zero point. ONNX rounds to even."""


@dataclass(frozen=True, eq=False)
class MinMax:
    """`min_max_linear_quantize`, and `linear_quantize`, which is its unsigned case."""

    min: Reals
    max: Reals
    bits: int
    signed: bool
    symmetric: bool


@dataclass(frozen=True, eq=False)
class Logarithmic:
    """`logarithmic_quantize`.

    Code 0 is zero. Codes `1..2**bits` are the powers of two in ascending order, and their negatives
    the negative values.
    """

    max: Reals
    bits: int


Format = ZeroPoint | MinMax | Logarithmic


def code_range(format: Format) -> tuple[int, int]:
    """The least and the greatest code."""
    if isinstance(format, Logarithmic):
        return -(1 << format.bits), 1 << format.bits
    if not format.signed:
        return 0, (1 << format.bits) - 1
    half = 1 << (format.bits - 1)
    return -half + format.symmetric, half - 1


def least_exponent(format: Logarithmic) -> NDArray[np.int64]:
    """The power of two that code 1 stands for."""
    return np.ceil(np.log2(format.max)).astype(np.int64) - ((1 << format.bits) - 1)


def quantize(format: Format, reals: ArrayLike) -> NDArray[np.int64]:
    """The nearest codes. `reals` may have more leading axes than the tensor."""
    x = np.asarray(reals, dtype=np.float64)
    low, high = code_range(format)
    if isinstance(format, ZeroPoint):
        steps = x / format.scale
        if format.ties == "up":
            codes = np.floor(steps + 0.5) + format.zero_point
        else:
            odd = format.ties == "odd"
            codes = np.rint(steps - odd) + odd + format.zero_point
    elif isinstance(format, MinMax):
        span = np.where(format.max > format.min, format.max - format.min, 1.0)
        inside = np.clip(x, format.min, format.max)
        codes = np.floor((inside - format.min) * (high - low) / span + 0.5) + low
    else:
        with np.errstate(divide="ignore"):
            exponents = np.floor(np.log2(np.abs(x)) + 0.5)
        codes = np.sign(x) * np.clip(exponents - least_exponent(format) + 1, 1, high)
    return np.asarray(np.clip(codes, low, high)).astype(np.int64)


def dequantize(format: Format, codes: ArrayLike) -> Reals:
    """The real values of codes. `codes` may have more leading axes than the tensor."""
    q = np.asarray(codes, dtype=np.int64)
    if isinstance(format, ZeroPoint):
        return np.asarray((q - format.zero_point) * format.scale)
    if isinstance(format, MinMax):
        low, high = code_range(format)
        return np.asarray((q - low) / (high - low) * (format.max - format.min) + format.min)
    return np.asarray(np.sign(q) * np.exp2(np.abs(q) - 1 + least_exponent(format)))


def describe(format: Format) -> str:
    """A short name, such as `int8` or `uint4 per channel`."""
    if isinstance(format, Logarithmic):
        name, parameter = f"log{format.bits}", format.max
    else:
        name = f"{'int' if format.signed else 'uint'}{format.bits}"
        parameter = format.scale if isinstance(format, ZeroPoint) else format.max
    return name + (" per channel" if np.size(parameter) > 1 else "")


def with_parameters(format: Format, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Format:
    """The format with each of its parameter arrays changed."""
    arrays = {key: x for key, x in vars(format).items() if isinstance(x, np.ndarray)}
    changed: dict[str, Any] = {key: change(x) for key, x in arrays.items()}
    return replace(format, **changed)


def with_rank(format: Format | None, rank: int) -> Format | None:
    """A format for a whole tensor, fitted to one of another rank. None if it varies by channel."""
    if format is None or any(np.size(each) > 1 for each in vars(format).values()):
        return None
    return with_parameters(format, lambda x: x.reshape((1,) * rank))
