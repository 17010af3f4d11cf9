"""NNEF's binary tensor files: a 128-byte header, then items in row-major order."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Shape

_MAGIC = b"\x4e\xef"
_HEADER = struct.Struct("<2s2B2I8I2I76s")


class Item(IntEnum):
    """What a file holds. The last two are from revisions that kept the range in the header."""

    FLOAT = 0
    UNSIGNED = 1
    UNSIGNED_CODE = 2
    SIGNED_CODE = 3
    SIGNED = 4
    LOGICAL = 5
    LINEAR = 0x10
    LOGARITHMIC = 0x11


@dataclass(frozen=True, eq=False)
class Stored:
    """A file's items: float64 for reals, else int64. `span` is a range given in the header."""

    item: Item
    bits: int
    items: NDArray[Any]
    span: tuple[float, float] | None = None


def decode(name: str, content: bytes, shape: Shape) -> Stored:
    """Reads the file `name`, which the graph declares to have `shape`."""
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f'{name}: is a Git LFS pointer, not the tensor. Run "git lfs pull".')
    if not _MAGIC.startswith(content[:2]):
        raise InputError(f"{name}: is not an NNEF tensor file. Export the model again.")
    if len(content) < _HEADER.size:
        raise InputError(f"{name}: is truncated within its header. Copy or export it again.")
    _, major, minor, length, rank, *extents, bits, code, parameters = _HEADER.unpack_from(content)
    if major != 1:
        raise InputError(f"{name}: has version {major}.{minor}, and only version 1 is read.")
    if rank > limits.RANK:
        raise InputError(f"{name}: has rank {rank}, above the limit of {limits.RANK}.")
    if [n for n in extents[:rank] if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"{name}: holds a tensor of shape {extents[:rank]}, but the graph declares "
            f"{list(shape)}. Export the model again."
        )
    if code not in list(Item):
        raise InputError(f"{name}: has the item type {code:#x}, which NNEF does not define.")
    item = Item(code)
    if bits not in ((16, 32, 64) if item is Item.FLOAT else range(1, 65)):
        raise InputError(f"{name}: has items of {bits} bits, which NNEF does not define.")
    count = math.prod(shape)
    needed = (count * bits + 7) // 8
    body = memoryview(content)[_HEADER.size :]
    if len(body) != needed or length != needed:
        fault = "is truncated" if len(body) < needed else "has the wrong length"
        raise InputError(
            f"{name}: {fault}: its shape takes {needed} bytes, its header says {length}, "
            f"and {len(body)} are there. Copy or export it again."
        )
    if item is Item.FLOAT:
        with np.errstate(invalid="ignore"):
            reals = np.frombuffer(body, f"<f{bits // 8}").astype(np.float64)
        if np.isnan(reals).any():
            raise InputError(f"{name}: holds a NaN. Check the model before it is exported.")
        return Stored(item, bits, reals.reshape(shape))
    if item is Item.UNSIGNED and any(parameters[:4]):
        item = Item.SIGNED  # Earlier revisions had one integer type, with a flag for the sign.
    signed = item in (Item.SIGNED, Item.SIGNED_CODE)
    items = _integers(body, count, bits, signed).reshape(shape)
    if not signed and (items < 0).any():
        raise InputError(f"{name}: holds an integer of more than 63 bits.")
    if item is Item.LOGICAL:
        items = np.asarray(np.minimum(items, 1))
    low, high = struct.unpack_from("<2f", parameters)
    has_range = -math.inf < low < high < math.inf and bits <= 32
    if item not in (Item.LINEAR, Item.LOGARITHMIC):
        ranged = has_range and item is Item.UNSIGNED_CODE
        return Stored(item, bits, items, (low, high) if ranged else None)
    if not has_range:
        raise InputError(f"{name}: has no valid range: {low} to {high} in {bits} bits.")
    if item is Item.LINEAR:
        return Stored(item, bits, items, (low, high))
    if low != 0:
        raise InputError(f"{name}: holds signed logarithmic codes. Export it with float items.")
    exponents = items + math.ceil(math.log2(high)) - (2**bits - 1)
    return Stored(Item.FLOAT, 64, np.asarray(np.exp2(exponents.astype(np.float64))))


def _integers(body: memoryview, count: int, bits: int, signed: bool) -> NDArray[np.int64]:
    if bits in (8, 16, 32, 64):
        return np.frombuffer(body, f"<{'i' if signed else 'u'}{bits // 8}").astype(np.int64)
    octets = np.frombuffer(body, np.uint8)
    if bits % 8 == 0:
        octets = octets.reshape(count, -1)[:, ::-1].ravel()
    # Items that are not whole bytes form one stream of bits, the most significant first.
    items = np.zeros(count, np.int64)
    for column in np.unpackbits(octets, count=count * bits).reshape(count, bits).T:
        items <<= 1
        items |= column
    return (items << 64 - bits) >> 64 - bits if signed else items


def encode(items: NDArray[Any], *, codes: bool = False) -> bytes:
    """A file of whole-byte floats or integers, in the array's own type."""
    item = {
        "f": Item.FLOAT,
        "i": Item.SIGNED_CODE if codes else Item.SIGNED,
        "u": Item.UNSIGNED_CODE if codes else Item.UNSIGNED,
    }[items.dtype.kind]
    body = items.astype(items.dtype.newbyteorder("<")).tobytes()
    extents = items.shape + (0,) * (limits.RANK - items.ndim)
    bits = 8 * items.itemsize
    return _HEADER.pack(_MAGIC, 1, 0, len(body), items.ndim, *extents, bits, item, b"") + body
