"""Arrays of exact numbers."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Number = Fraction | float
"""A float only where it is infinite or undefined."""

Column = NDArray[Any]
"""One `Number` for each channel, or a single one for all."""


def number(value: Any) -> Number:
    if type(value) is Fraction or (isinstance(value, float) and not math.isfinite(value)):
        return value
    return Fraction(value)


def column(values: ArrayLike | Fraction | Iterable[Number]) -> Column:
    """The values as exact numbers, in a flat array."""
    flat = np.asarray(values).ravel().tolist()
    return np.array([number(value) for value in flat], dtype=object)


def compact(values: Column) -> Column:
    """A single entry if all are equal."""
    return values[:1] if (values == values[0]).all() else values


def take(values: NDArray[Any], channels: ArrayLike) -> NDArray[Any]:
    """The entries of `channels`. A single entry stays single, and broadcasts."""
    return values if len(values) == 1 else values[np.asarray(channels)]


def spread(values: ArrayLike, channels: int) -> NDArray[Any]:
    """One entry for each channel."""
    return np.broadcast_to(values, (channels,)).copy()


def floats(values: Column) -> NDArray[np.float64]:
    """The nearest floats; infinite beyond their range."""
    limit = 2**1023
    return np.array(
        [v if not abs(v) > limit else math.inf if v > 0 else -math.inf for v in values],
        dtype=np.float64,
    )


def common_unit(values: Iterable[Number]) -> Fraction:
    """The largest number of which all finite values are whole multiples; 1 if all are zero."""
    finite = [value for value in values if not isinstance(value, float)]
    numerator = math.gcd(*(value.numerator for value in finite))
    return Fraction(numerator or 1, math.lcm(*(value.denominator for value in finite)))


def common_units(*columns: Column) -> Column:
    """`common_unit`, channel by channel."""
    return column(
        [common_unit(values) for values in zip(*np.broadcast_arrays(*columns), strict=True)]
    )


def nearest(values: Column) -> NDArray[Any]:
    """NNEF's `round`, as Python integers."""
    return (values + Fraction(1, 2)) // 1


def is_finite(values: Column) -> bool:
    return not any(isinstance(value, float) for value in values)


def is_whole(values: Column) -> bool:
    return all(value.denominator == 1 for value in values)
