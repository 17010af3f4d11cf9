"""Constant tensors in exact numbers, kept as integers and few scales so that weights stay fast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import formats
from nnef_fpga.quant.formats import Format, Logarithmic, Reals
from nnef_fpga.quant.graph import Shape, Tensor
from nnef_fpga.quant.lower.values.functions import ERROR
from nnef_fpga.quant.lower.values.grid import grid_of
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.values.rationals import (
    Column,
    column,
    common_unit,
    floats,
    is_finite,
    nearest,
)
from nnef_fpga.quant.network import Ints

UNFORMATTED_WEIGHT_BITS = 16
WEIGHT_BITS = 40
UNDEFINED = "has a constant without a value, such as the root of a negative number. Correct it"


@dataclass(frozen=True, eq=False)
class Known:
    """Each element is `(codes + shift[group]) * scale[group]`; `group` has the shape of `codes`.

    Only a min/max format has a shift: the part of its zero point that is not whole.
    """

    codes: Ints
    group: Ints
    scale: Column
    shift: Column | None = None
    formatted: bool = False

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    def moved(self, move: Callable[[NDArray[Any]], NDArray[Any]]) -> "Known":
        """With the elements rearranged."""
        return replace(self, codes=move(self.codes), group=move(self.group))

    def exact(self) -> NDArray[Any]:
        codes, group = self.codes.ravel().astype(object), self.group.ravel()
        if self.shift is not None:
            codes = codes + self.shift[group]
        return (codes * self.scale[group]).reshape(self.shape)

    def approximate(self) -> Reals:
        shift = 0 if self.shift is None else floats(self.shift)[self.group]
        return np.asarray((self.codes + shift) * floats(self.scale)[self.group])


def from_numbers(numbers: NDArray[Any]) -> Known:
    group = np.arange(numbers.size).reshape(numbers.shape)
    return Known(np.ones(numbers.shape, np.int64), group, column(numbers))


def from_reals(reals: Reals) -> Known:
    finite = np.isfinite(reals)
    if not finite.all():
        return from_numbers(reals)
    mantissas, exponents = np.frexp(reals)
    least = int(exponents.min())
    powers = column([Fraction(2) ** (e - 53) for e in range(least, int(exponents.max()) + 1)])
    return Known(
        np.asarray(mantissas * 2.0**53).astype(np.int64), np.asarray(exponents - least), powers
    )


def from_codes(format: Format, codes: Ints) -> Known:
    if isinstance(format, Logarithmic):
        return replace(from_reals(formats.dequantize(format, codes)), formatted=True)
    grid, places = grid_of(format)
    whole = nearest(grid.zero)
    if max(abs(whole)) >= 2**WEIGHT_BITS:
        raise Refusal("has a format whose zero point lies too far from its codes")
    scale, shift, zeros = np.broadcast_arrays(grid.scale, whole - grid.zero, whole.astype(np.int64))
    centred = np.asarray(codes - zeros[places] if zeros.any() else codes)
    group = np.broadcast_to(places, centred.shape)
    return Known(centred, group, scale, shift if shift.any() else None, formatted=True)


def from_tensor(tensor: Tensor) -> Known:
    """A variable or literal. One whose data was not read gets a stand-in."""
    if tensor.format is not None:
        codes = tensor.data
        if codes is None:
            # A positive number has a root, and can divide.
            positive = np.maximum(formats.quantize(tensor.format, 0) + 1, 1)
            codes = np.full(tensor.shape, positive)
        return from_codes(tensor.format, codes.astype(np.int64, copy=False))
    if tensor.data is not None:
        return from_reals(tensor.data.astype(np.float64, copy=False))
    # Like trained numbers, these have no coarse common unit.
    stand_in = np.resize(np.array([0.7, 0.9, 0.3], np.float32), tensor.shape)
    return from_reals(stand_in.astype(np.float64))


def concatenate(parts: Sequence[Known], axis: int) -> Known:
    starts = np.cumsum([0, *(len(part.scale) for part in parts)])
    shift = np.concatenate([p.scale * 0 if p.shift is None else p.shift for p in parts])
    return Known(
        np.concatenate([part.codes for part in parts], axis),
        np.concatenate([p.group + start for p, start in zip(parts, starts, strict=False)], axis),
        np.concatenate([part.scale for part in parts]),
        shift if shift.any() else None,
        any(part.formatted for part in parts),
    )


def scaled(known: Known, factors: NDArray[Any]) -> Known:
    """Times a few exact numbers that broadcast against it, without touching each element."""
    pairs = known.group.astype(np.int64) * factors.size + np.arange(factors.size).reshape(
        factors.shape
    )
    used, group = np.unique(pairs, return_inverse=True)
    old, factor = np.divmod(used, factors.size)
    scale = known.scale[old] * factors.ravel()[factor]
    shift = None if known.shift is None else known.shift[old]
    return replace(known, group=group.reshape(known.shape), scale=scale, shift=shift)


def codes_in(format: Format, known: Known) -> Ints:
    """The exact codes of a constant."""
    reals = known.approximate()
    if np.isnan(reals).any():
        raise Refusal(UNDEFINED)
    if isinstance(format, Logarithmic):
        return formats.quantize(format, reals)
    grid, places = grid_of(format)
    margin = np.where(np.isfinite(reals), np.abs(reals), 0) * ERROR
    least, most = grid.enclose((reals - margin, reals + margin), places)
    codes = least.reshape(known.shape)
    doubtful = (least != most).reshape(known.shape)
    channels = np.broadcast_to(places, known.shape)[doubtful]
    numbers = known.moved(lambda x: x[doubtful]).exact()
    codes[doubtful] = [grid.code(*pair) for pair in zip(numbers, channels, strict=True)]
    return codes


def integer_rows(known: Known) -> tuple[Ints, Column]:
    """Integers, and the unit of each row (the first axis), whose products are the elements."""
    codes = known.codes.reshape(len(known.codes), -1)
    group, scale = known.group.reshape(codes.shape), known.scale
    if not is_finite(scale):
        raise Refusal("has weights that are infinite or undefined")
    limit = 2 ** (WEIGHT_BITS if known.formatted else UNFORMATTED_WEIGHT_BITS)
    even = known.shift is None and (group == group[:, :1]).all()
    if even and -limit < int(codes.min()) and int(codes.max()) < limit:
        return known.codes, scale[group[:, 0]]
    rows, units = [], []
    for row_codes, row_groups in zip(codes, group, strict=True):
        pairs, places = np.unique([row_codes, row_groups], axis=1, return_inverse=True)
        numbers = replace(known, codes=pairs[0], group=pairs[1]).exact()
        units.append(common_unit(numbers))
        if max(abs(numbers)) >= limit * units[-1]:
            raise NeedsFormat
        rows.append((numbers // units[-1]).astype(np.int64)[places.ravel()])
    return np.array(rows).reshape(known.shape), column(units)


def without_shifts(known: Known) -> tuple[Known, Column | None]:
    """Takes out the shift of each row (the first axis), in real units, if each row has one."""
    group = known.group.reshape(len(known.group), -1)
    if known.shift is None or (group != group[:, :1]).any():
        return known, None
    return replace(known, shift=None), (known.shift * known.scale)[group[:, 0]]
