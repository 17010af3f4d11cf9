"""What a `Compute` instruction does, in NumPy: the twin of the compute unit."""

from collections.abc import Iterable, Sequence

import numpy as np

from nnef_fpga.hw.shared.config import ADDRESS_BITS, BANKS, SUM_BITS, Engine
from nnef_fpga.hw.shared.instructions import Axis, Compute
from nnef_fpga.hw.shared.passes import (
    DISTANCE_BITS,
    LARGEST_BITS,
    OUTSIDE,
    PRODUCT_BITS,
    TABLE_WORDS,
    Mode,
    Pass,
    Rescale,
    Tap,
    Words,
)
from nnef_fpga.quant.network import Ints

_ADDRESSES = 1 << ADDRESS_BITS


def wrapped(values: Ints, bits: int) -> Ints:
    """The low `bits` of each, as two's complement."""
    return values << (64 - bits) >> (64 - bits)


def requantize(rescales: Sequence[Rescale], accumulators: Ints) -> Words:
    """The bytes of `accumulators[..., lane]`."""
    upper = np.array([(r.multiplier, r.addend) for r in rescales]).T
    lower = np.array([r.lower or (r.multiplier, r.addend) for r in rescales]).T
    rest = np.array([(r.bias, r.shift, r.zero, r.below, r.above) for r in rescales]).T
    bias, shift, zero, below, above = rest
    limit = 1 << (DISTANCE_BITS - 1)
    u = wrapped(accumulators + bias, SUM_BITS).clip(-limit, limit - 1)
    line = np.where(u < 0, u * lower[0] + lower[1], u * upper[0] + upper[1])
    return np.asarray(zero + (line >> shift).clip(-below, above)).astype(np.uint8)


def reads(instruction: Compute, tap: Tap) -> Ints:
    """The address that `tap` reads for each pixel, or -1 where it is outside."""
    rows, columns = instruction.rows, instruction.columns
    addresses = _grid(instruction, rows.source_step, columns.source_step)
    addresses = (addresses + instruction.source + tap.offset) % _ADDRESSES
    inside = np.outer(_inside(rows, tap.row), _inside(columns, tap.column)).ravel()
    return np.where(inside & (tap.row != OUTSIDE), addresses, -1)


def writes(instruction: Compute, target: int) -> Ints:
    """The address that a pass with this `target` writes for each pixel."""
    addresses = _grid(instruction, instruction.rows.target_step, instruction.columns.target_step)
    return (addresses + instruction.target + target) % _ADDRESSES


def _grid(instruction: Compute, row_step: int, column_step: int) -> Ints:
    rows, columns = np.arange(instruction.rows.count), np.arange(instruction.columns.count)
    return np.add.outer(rows * row_step, columns * column_step).ravel()


def _inside(axis: Axis, tap: int) -> Ints:
    places = np.arange(axis.count) * axis.stride + tap
    return np.asarray((axis.low <= places) & (places < axis.high))


class ComputeModel:
    """Holds what lasts from one instruction to the next, and refuses what the circuit cannot do.

    The circuit writes a pixel's word some cycles after it has read for that pixel. So a word that
    an instruction writes may be read in it only by an earlier pass, or for the same pixel.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._weights = np.zeros((engine.slots, engine.lanes, engine.lanes), np.float32)
        self._rescales: Sequence[Rescale] = ()
        self._tables = np.zeros((TABLE_WORDS, engine.lanes), np.uint8)
        self._accumulators = np.zeros((engine.tile_pixels, engine.lanes), np.int64)

    def run(self, instruction: Compute, passes: Iterable[Pass], memory: Words) -> None:
        """Changes `memory`, which is the activation memory."""
        if not 1 <= instruction.pixels <= self._engine.tile_pixels:
            raise ValueError(f"a tile of {instruction.pixels} pixels does not fit the engine")
        accumulators = self._accumulators[: instruction.pixels]
        for step in passes:
            self._keep(step)
            sums = self._sums(instruction, step.taps, memory)
            accumulators[:] = wrapped(self._combine(step.mode, accumulators, sums), SUM_BITS)
            if step.target is not None:
                words = requantize(self._rescales, accumulators)
                if instruction.lookup:
                    words = self._tables[words, np.arange(self._engine.lanes)]
                memory[writes(instruction, step.target)] = words

    def _keep(self, step: Pass) -> None:
        if step.weights is not None:
            weights = step.weights
            if weights.ndim == 2:
                weights = weights[:, :, None] * np.eye(self._engine.lanes, dtype=np.int64)
            self._weights[len(weights) :] = 0
            self._weights[: len(weights)] = weights
        if step.rescales is not None:
            self._rescales = step.rescales
        if step.tables is not None:
            self._tables = step.tables.astype(np.uint8)

    def _sums(self, instruction: Compute, taps: Sequence[Tap], memory: Words) -> Ints:
        offsets = {tap.offset % _ADDRESSES for tap in taps if tap.row != OUTSIDE}
        if len({offset % BANKS for offset in offsets}) < len(offsets):
            raise ValueError(f"taps at offsets {sorted(offsets)} meet in one bank")
        # One tap's sums stay below 2**24, so they are exact as floats.
        sums = np.zeros((instruction.pixels, self._engine.lanes), np.int64)
        for tap, weights in zip(taps, self._weights, strict=False):
            addresses = reads(instruction, tap)
            words = memory[addresses]
            words[addresses < 0] = instruction.fill % 256
            codes = (words ^ np.uint8(128 * instruction.unsigned)).view(np.int8)
            sums += (codes.astype(np.float32) @ weights).astype(np.int64)
        return sums

    def _combine(self, mode: Mode, held: Ints, sums: Ints) -> Ints:
        match mode:
            case Mode.FIRST:
                return sums
            case Mode.ADD:
                return held + sums
            case Mode.UP:
                return (held << 8) + sums
            case Mode.DOWN:
                return (held >> 8) + sums
        if mode == Mode.PRODUCT and not self._engine.products:
            raise ValueError("this engine cannot multiply two tensors")
        bits = PRODUCT_BITS if mode == Mode.PRODUCT else LARGEST_BITS
        if any((wrapped(operand, bits) != operand).any() for operand in (held, sums)):
            raise ValueError(f"the operands of {mode.name} must fit {bits} bits")
        return held * sums if mode == Mode.PRODUCT else np.maximum(held, sums)
