"""Large weights that are not read, since only a model's structure is wanted.

A stand-in repeats one item and takes no memory. It keeps taking none where an item-by-item
computation goes through `once_each`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnef_fpga.quant.lower.outline import MOST_WEIGHTS


def is_large(shape: Sequence[int]) -> bool:
    """Whether `inspect` judges a constant of this shape without its values."""
    return math.prod(shape) > MOST_WEIGHTS


def stand_in(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    return np.broadcast_to(np.ones((), dtype), shape)


def distinct(array: NDArray[Any]) -> NDArray[Any]:
    """A large array with an extent of 1 on each axis along which it only repeats itself."""
    if not is_large(array.shape):
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def once_each(function: Callable[[NDArray[Any]], Any], array: NDArray[Any]) -> NDArray[Any]:
    """An item-by-item function of the array, whose repeats stay repeats."""
    items = distinct(array)
    result: NDArray[Any] = function(items)
    return result if items.shape == array.shape else np.broadcast_to(result, array.shape)
