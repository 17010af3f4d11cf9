"""Why a node cannot be read, and the limits on the size of what it makes."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.graph import Shape

_FREELY_FOLDED_ITEMS = 1 << 24
"""Beyond this, a folded constant may not be much larger than those that it is made from."""


class Unsupported(Exception):
    """The node is valid, but has no meaning in NNEF's primitives. The message is the reason."""


class Malformed(Exception):
    """The node breaks its own format's rules. The message says how."""


def check_shape(shape: Sequence[int]) -> Shape:
    """Refuses a shape beyond the limits, before anything of that size is allocated."""
    shape = tuple(map(int, shape))
    if len(shape) > limits.RANK:
        raise Unsupported(f"a rank of {len(shape)} is above the limit of {limits.RANK}")
    if any(extent < 0 for extent in shape):
        raise Malformed(f"the shape {list(shape)} has a negative extent")
    if math.prod(extent or 1 for extent in shape) > limits.TENSOR_ITEMS:
        raise Unsupported(
            f"the shape {list(shape)} has more than the limit of {limits.TENSOR_ITEMS:,} items"
        )
    return shape


def check_folding(shape: Sequence[int], operands: Sequence[NDArray[Any]] = ()) -> Shape:
    """Refuses a constant that a few bytes of a file would blow up to fill the memory."""
    shape = check_shape(shape)
    if math.prod(shape) > max(_FREELY_FOLDED_ITEMS, 4 * sum(x.size for x in operands)):
        raise Unsupported(f"it would make a constant of the shape {list(shape)}")
    return shape
