"""A long table of a smooth function as pieces of parabolas, which give every entry exactly.

The table is cut into blocks, and each block is halved until a parabola fits each of its pieces.
Two entries always fit, so any table has such pieces; but only a smooth one has few.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.network import Ints

_GUARD_BITS = 3  # A parabola clears the rounding of `n` entries by about `1 / n`.
_EXCHANGES = 16
_POINTS = 4  # The best parabola through some entries is the best through four of them.

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Parabolas:
    """Block `b` has `2**place_bits` entries, in `2**halvings[b]` pieces from `first_pieces[b]` on.

    Each row of `coefficients` is a piece, as `evaluate` reads it.
    """

    place_bits: int
    halvings: Ints
    first_pieces: Ints
    coefficients: Ints

    @property
    def fraction_bits(self) -> int:
        return self.place_bits + _GUARD_BITS


def evaluate(coefficients: Ints, places: Ints, place_bits: int) -> Ints:
    """`[piece, place]`, by Horner's rule. Places span `place_bits`, and count from the middle."""
    return _horner(coefficients, places, place_bits)[1] >> (place_bits + _GUARD_BITS)


def _horner(coefficients: Ints, places: Ints, place_bits: int) -> tuple[Ints, Ints]:
    constant, linear, square = coefficients.T[..., None]
    slope = (square * places >> place_bits) + linear
    return slope, (slope * places >> place_bits) + constant


def fit(entries: Ints, place_bits: int, most_pieces: int) -> Parabolas | None:
    """The pieces of a table of whole blocks, or None if there would be more than `most_pieces`."""
    size = 1 << place_bits
    blocks, kinds = np.unique(entries.reshape(-1, size), axis=0, return_inverse=True)
    halvings, first_pieces = np.zeros((2, len(blocks)), np.int64)
    waiting, found, count = np.arange(len(blocks)), [], 0
    for level in range(place_bits):
        if count + (len(waiting) << level) > most_pieces:
            return None
        pieces = blocks[waiting].reshape(-1, size >> level)
        places = np.arange(-size // 2, size // 2, 1 << level)
        coefficients = _coefficients(pieces, places, place_bits)
        exact = (evaluate(coefficients, places, place_bits) == pieces).reshape(len(waiting), size)
        done = exact.all(axis=1)
        halvings[waiting[done]] = level
        first_pieces[waiting[done]] = count + (np.arange(done.sum()) << level)
        found.append(coefficients[np.repeat(done, 1 << level)])
        waiting, count = waiting[~done], count + len(found[-1])
        if not len(waiting):
            kinds = kinds.ravel()
            return Parabolas(place_bits, halvings[kinds], first_pieces[kinds], np.vstack(found))
    return None


def _coefficients(pieces: Ints, places: Ints, place_bits: int) -> Ints:
    """Whole numbers near the best parabolas. The constant is centred after the others' rounding."""
    bits = place_bits + _GUARD_BITS
    powers = (places[:, None] / (1 << place_bits)) ** np.arange(3)
    rises = (pieces - pieces[:, :1]).astype(np.float64)
    if len(places) < _POINTS:
        reals = np.outer(rises[:, 1], [0, 2, 0])
    else:
        reals = _least_largest_error(powers, rises)
    whole = np.rint(reals * (1 << bits)).astype(np.int64)
    whole[:, 0] = 0
    least = (pieces << bits) - _horner(whole, places, place_bits)[1]
    whole[:, 0] = (least.max(axis=1) + least.min(axis=1) + (1 << bits) - 1) >> 1
    return whole


def _least_largest_error(powers: Floats, values: Floats) -> Floats:
    """Remez's exchange, for all rows of `values` at once. It gives up at an error of one half."""
    signs = (-1.0) ** np.arange(_POINTS)
    start = np.rint(np.array([0, 0.25, 0.75, 1]) * (len(powers) - 1)).astype(np.int64)
    chosen = np.tile(start, (len(values), 1))
    best, rows = np.zeros((len(values), 3)), np.arange(len(values))

    def levelled(rows: Ints, points: Ints) -> Floats:
        """The parabolas that miss these points equally, above and below by turns, and the miss."""
        system = np.dstack([powers[points], np.broadcast_to(signs, points.shape)])
        return np.linalg.solve(system, values[rows[:, None], points][..., None])[..., 0]

    for _ in range(_EXCHANGES):
        solved = levelled(rows, chosen)
        best[rows], miss = solved[:, :3], np.abs(solved[:, 3])
        errors = np.abs(values[rows] - best[rows] @ powers.T)
        goes_on = (errors.max(axis=1) > miss + 1e-6) & (miss < 0.5)
        rows, chosen, worst = rows[goes_on], chosen[goes_on], errors[goes_on].argmax(axis=1)
        if not len(rows):
            break
        swaps = np.sort(np.where(np.eye(_POINTS)[:, None], worst[:, None], chosen), axis=2)
        misses = [np.abs(levelled(rows, points)[:, 3]) for points in swaps]
        chosen = swaps[np.argmax(misses, axis=0), np.arange(len(rows))]
    return best
