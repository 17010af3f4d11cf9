"""A lossless code for weights: the low bits as they are, then a Huffman code of the top four."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.network import Ints

SYMBOL_BITS = 4
"""Trained weights are near even in the bits below these: coding those would gain about 1%."""
LONGEST_WORD = 7
"""So that a decoder's table takes two LUTs a bit."""


@dataclass(frozen=True)
class PrefixCode:
    """For fields of `bits`. `lengths` has each symbol's word length, or 0 if it never occurs."""

    bits: int
    lengths: tuple[int, ...]

    @staticmethod
    def of(fields: Ints, bits: int) -> "PrefixCode":
        """The shortest for `fields`, by the package-merge algorithm of Larmore and Hirschberg."""
        symbols = _symbols(fields, bits)
        counts = [np.count_nonzero(symbols == symbol) for symbol in range(1 << SYMBOL_BITS)]
        leaves = sorted((count, [symbol]) for symbol, count in enumerate(counts) if count)
        row = leaves
        for _ in range(LONGEST_WORD - 1):
            pairs = zip(row[::2], row[1::2], strict=False)
            row = sorted(leaves + [(a[0] + b[0], a[1] + b[1]) for a, b in pairs])
        chosen = [symbol for _, package in row[: max(2 * len(leaves) - 2, 1)] for symbol in package]
        return PrefixCode(bits, tuple(np.bincount(chosen).tolist()))

    @property
    def low_bits(self) -> int:
        return _low_bits(self.bits)

    @property
    def words(self) -> dict[int, int]:
        """By symbol, with the first bit lowest."""
        words, used = {}, 0
        for length, symbol in sorted((n, symbol) for symbol, n in enumerate(self.lengths) if n):
            words[symbol] = int(f"{used:0{LONGEST_WORD}b}"[:length][::-1], 2)
            used += 1 << (LONGEST_WORD - length)
        return words

    def sizes(self, fields: Ints) -> NDArray[np.int8]:
        """The bits that each field takes."""
        return np.array(self.lengths, np.int8)[_symbols(fields, self.bits)] + self.low_bits

    def encode(self, fields: Ints) -> Ints:
        """Each field's bits, the first lowest."""
        words = np.array([self.words.get(symbol, 0) for symbol in range(len(self.lengths))])
        low = fields & ((1 << self.low_bits) - 1)
        return low | words[_symbols(fields, self.bits)] << self.low_bits

    def table(self) -> list[int]:
        """The symbol that each run of `LONGEST_WORD` bits starts with."""
        table = [len(self.lengths) - 1] * (1 << LONGEST_WORD)
        for symbol, word in self.words.items():
            for run in range(word, len(table), 1 << self.lengths[symbol]):
                table[run] = symbol
        return table


def _low_bits(bits: int) -> int:
    return max(bits - SYMBOL_BITS, 0)


def _symbols(fields: Ints, bits: int) -> Ints:
    return (fields & ((1 << bits) - 1)) >> _low_bits(bits)
