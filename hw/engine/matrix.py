"""Convolutions, dense layers and depthwise convolutions."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice, product

import numpy as np
from amaranth import Shape, unsigned
from amaranth.lib import wiring

from nnef_fpga.hw.arithmetic.booth import LEAST_COUNTED
from nnef_fpga.hw.block import DspTrade, F, Resources, ceil_div, useful_folds
from nnef_fpga.hw.ddr.decompressor import LANES, MOST_FIELD_BITS, Compression, Decompressor
from nnef_fpga.hw.ddr.prefix_code import PrefixCode
from nnef_fpga.hw.ddr.read_master import BEAT_BYTES
from nnef_fpga.hw.ddr.weights import (
    WeightFeed,
    WeightRom,
    image_bytes,
    weight_feed_resources,
    weight_rom_resources,
    word_bytes,
)
from nnef_fpga.hw.engine.engine import Engine
from nnef_fpga.hw.engine.products import ProductArray, Products
from nnef_fpga.hw.engine.windowed import WindowedCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Conv, Depthwise, Ints

_PIXELS = (1, 2, 3, 4, 6, 8)
_FEW_PASSES = (2, 4, 8, 16)
_MOST_TAPS = 32
_MOST_PRODUCTS = 2048
_LONGEST_TILE = 128
_TILE_RATIO = 1.25
_LEAST_DDR_SHARE = 30
_WORTH_COMPRESSING = 0.95  # Of the bytes.
_SAME_SIZE = 1.01  # A borrow correction that adds less is left out of the estimate.
_STREAMED_FOLDS = (1, 2, 4, 8, 16, 32)
# Only the likeliest folds are costed in full: so many, and none much worse than the best.
_SHAPES, _WORST_SHAPE = 6, 1.35
_products = lru_cache(maxsize=1 << 12)(Products)


class MatrixCircuit(WindowedCircuit[Conv | Depthwise]):
    """Multiplies `pixels` x `pe` x `taps` x `simd` codes a cycle; `simd` is 1 if depthwise."""

    def __init__(self, layer: Conv | Depthwise) -> None:
        super().__init__(layer)
        self._weight_range = (int(layer.weights.min()), int(layer.weights.max()))
        self._mean_bits = cache(partial(_mean_bits, layer.weights))

    def folds(self, cycles: int) -> Iterator[Fold]:
        """With weights on chip, and no product in a DSP yet."""
        least = np.inf
        for pixels in _PIXELS[: bisect_right(_PIXELS, self.layer.output.width)]:
            shapes = sorted(self._shapes(pixels, cycles))
            found = 0
            for cost, taps, simd, pe in shapes:
                if cost > least * _WORST_SHAPE + 2 or found == _SHAPES // min(pixels, 3):
                    break
                for fold in self.completed(
                    Fold(pixels=pixels, taps=taps, simd=simd, pe=pe), cycles
                ):
                    least, found = min(least, cost), found + 1
                    yield fold
                    if taps * simd >= LEAST_COUNTED:
                        yield fold.model_copy(update={"adders": "counters"})

    def quick_folds(self, cycles: int) -> Iterator[Fold]:
        """A dense layer's first pass runs while its input comes, so few passes end sooner."""
        inputs, outputs = self.source.channels, self.layer.output.channels
        for passes in _FEW_PASSES if self.is_dense else ():
            pe = 2 * ceil_div(outputs, 2 * passes)
            simd = ceil_div(inputs, max(cycles // ceil_div(outputs, pe), 1))
            shape = Fold(pe=pe, simd=simd, adders="counters" if simd >= LEAST_COUNTED else "chains")
            if pe * simd <= _MOST_PRODUCTS:
                for fold in self.completed(shape, cycles):
                    yield fold
                    if pe % (2 * fold.lanes) == 0 and 2 * fold.lanes <= outputs:
                        yield fold.model_copy(update={"lanes": 2 * fold.lanes})

    def _shapes(self, pixels: int, cycles: int) -> Iterator[tuple[float, int, int, int]]:
        """A rough cost in products, with `taps`, `simd` and the least `pe` that is fast enough."""
        source, output = self.source, self.layer.output
        lanes = ceil_div(output.pixels * output.channels, cycles)
        simds = [1] if self.depthwise else useful_folds(source.channels)
        most_words = cycles // source.pixels
        for taps, simd in product(useful_folds(self.layer.window.taps), simds):
            passes = cycles // (ceil_div(output.pixels, pixels) * self.steps(simd, taps))
            if self.depthwise:
                passes = min(passes, most_words)
            elif ceil_div(source.channels, simd) > most_words:
                continue
            if passes and taps <= _MOST_TAPS:
                least = ceil_div(output.channels, passes)
                for pe in {ceil_div(least, n) * n for n in (1, 2, lanes, lanes + 1)}:
                    width = pe if self.depthwise else simd
                    paired = pixels % 2 == 0 if self.depthwise else pe % 2 == 0
                    products = pixels * taps * simd * pe
                    overhead = pixels * (taps * (1 + width / 4) + pe * 0.7)
                    if products <= _MOST_PRODUCTS:
                        yield products * (1 if paired else 1.3) + overhead, taps, simd, pe

    def dsp_trade(self, fold: Fold) -> DspTrade:
        products = self.products(fold)
        if not (times := products.most_dsps // products.dsps_a_slot):
            return DspTrade()
        change = replace(products, dsp_limit=products.most_dsps).resources() - products.resources()
        step = Resources(
            lut=change.lut_sites / times, carry4=change.carry4 / times, dsp=products.dsps_a_slot
        )
        return DspTrade(times, step)

    def weight_bytes(self) -> int:
        return self.layer.weights.size

    def streamed_folds(self, cycles: int, most_bytes: float) -> Iterator[Fold]:
        """With at most `most_bytes` a frame from DDR, in words that are cheap to cut from it."""
        output, weights = self.layer.output, self.layer.weights.size
        shapes = [
            (pe, simd)
            for pe, simd in product(_STREAMED_FOLDS, [1] if self.depthwise else _STREAMED_FOLDS)
            if pe <= output.channels and simd <= self.source.channels
        ]
        shapes.sort(key=lambda shape: (shape[0] * shape[1], shape[0] == 1, shape[0]))
        for tile in self._tiles(most_bytes * 8 / (weights * self.products(Fold()).field_bits)):
            folds = (
                fold
                for pe, simd in shapes
                if ceil_div(output.pixels, tile) * tile * weights <= cycles * pe * simd
                for fold in self.completed(Fold(pe=pe, simd=simd, tile=tile, weights="ddr"), cycles)
                if tile >= self.least_tile(fold)
            )
            for fold in islice(folds, 2):
                yield fold
                if compressed := self.compressed(fold):
                    yield compressed

    def nearby_folds(self, fold: F) -> Iterator[F]:
        """With the next tiles, half or twice the products either way, or the other compression."""
        tiles = useful_folds(self.layer.output.pixels)
        shorter, longer = [t for t in tiles if t < fold.tile], [t for t in tiles if t > fold.tile]
        changes = [{"tile": tile} for tile in (*shorter[-3:], *longer[:3])]
        changes += [
            {"pe": int(fold.pe * pe), "simd": int(fold.simd * simd)}
            for pe, simd in ((2, 1), (1, 2), (0.5, 1), (1, 0.5), (2, 0.5), (0.5, 2))
        ]
        changes.append({"compressed": not fold.compressed})
        for change in changes:
            if change.get("pe", 1) and change.get("simd", 1):
                other = fold.model_copy(update=change)
                dsps = min(fold.dsps, self.products(other).most_dsps)
                yield other.model_copy(update={"dsps": dsps})

    def compressed(self, fold: F) -> F | None:
        other = fold.model_copy(update={"compressed": True})
        return other if self.ddr_bytes(other) < self.ddr_bytes(fold) * _WORTH_COMPRESSING else None

    def _tiles(self, most_passes: float) -> Iterator[int]:
        """Ever longer tiles, until the weights are a small part of what DDR can give."""
        pixels, last = self.layer.output.pixels, 0
        for tile in useful_folds(pixels):
            passes = ceil_div(pixels, tile)
            if passes <= most_passes and last * _TILE_RATIO < tile <= _LONGEST_TILE:
                yield (last := tile)
                if passes * _LEAST_DDR_SHARE < most_passes:
                    return

    def check(self, fold: Fold) -> None:
        super().check(fold)
        most = self.products(fold).most_dsps
        if fold.dsps > most:
            raise ValueError(f"dsps can be at most {most} with these folds")
        if fold.weights != "ddr":
            return
        self._check_tile(fold, self.least_tile(fold), "for DDR to keep up,")
        if fold.compressed:
            if self.products(fold).field_bits > MOST_FIELD_BITS:
                raise ValueError("its weights have too many bits, so compressed must be false")
            least = ceil_div(self._decoded(fold, max(LANES)).cycles, self.words(fold)[0])
            self._check_tile(fold, least, "for its decoder to keep up, set compressed to false, or")

    def _check_tile(self, fold: Fold, least: int, advice: str) -> None:
        if fold.tile < least:
            longer = f", or raise tile to {least}" if least <= self.layer.output.pixels else ""
            raise ValueError(f"{advice} lower pe, simd or taps{longer}")

    def least_tile(self, fold: Fold) -> int:
        """The cycles that a word of weights takes to come from DDR."""
        return ceil_div(self.words(fold)[1], 8 * BEAT_BYTES)

    def sum_shape(self) -> Shape:
        return unsigned(self.requantization.accumulator_bits)

    def sum_latency(self, fold: Fold) -> int:
        return self.products(fold).latency

    def products(self, fold: Fold) -> Products:
        return _products(
            source=self.source,
            weight_range=self._weight_range,
            depthwise=self.depthwise,
            pixels=fold.pixels,
            channels=fold.pe,
            columns=fold.taps * fold.simd,
            sum_bits=self.requantization.accumulator_bits,
            dsp_limit=fold.dsps,
            counters=fold.adders == "counters",
        )

    def words(self, fold: Fold) -> tuple[int, int]:
        """The number of weight words, and the bits of each."""
        depth = self.passes(fold) * self.steps(fold.simd, fold.taps)
        return depth, fold.pe * fold.taps * fold.simd * self.products(fold).field_bits

    def ddr_bytes(self, fold: Fold) -> int:
        """For compressed weights, an estimate from the mean size of one."""
        if fold.weights != "ddr":
            return 0
        if not (compression := self._compression(fold)):
            return self.groups(fold) * image_bytes(*self.words(fold))
        mean_bits = self._mean_bits(compression.bits, self.products(fold).pairs_channels)
        return self.groups(fold) * compression.expected_bytes(mean_bits)

    def _compression(self, fold: Fold) -> Compression | None:
        """With the fewest lanes that keep up. None if none do, or the fold asks for none."""
        wanted = fold.weights == "ddr" and fold.compressed
        if not wanted or self.products(fold).field_bits > MOST_FIELD_BITS:
            return None
        cycles = self.words(fold)[0] * fold.tile
        choices = (self._decoded(fold, lanes) for lanes in LANES)
        return next((choice for choice in choices if choice.cycles <= cycles), None)

    def _decoded(self, fold: Fold, lanes: int) -> Compression:
        fields = self.words(fold)[0] * fold.pe * fold.taps * fold.simd
        return Compression(fields, self.products(fold).field_bits, lanes)

    def weight_resources(self, fold: Fold) -> Resources:
        if fold.weights == "ddr":
            return weight_feed_resources(*self.words(fold), self._compression(fold))
        return weight_rom_resources(*self.words(fold), fold.weights)

    def resources(self, fold: Fold) -> Resources:
        arithmetic = self.products(fold).resources()
        return super().resources(fold) + arithmetic + self.weight_resources(fold)

    def weight_image(self, fold: Fold) -> bytes:
        if fold.weights != "ddr":
            return b""
        fields, bits = self._fields(fold, self._arranged(fold)), self.products(fold).field_bits
        if compression := self._compression(fold):
            return compression.image(PrefixCode.of(fields, bits), fields)
        image = word_bytes(fields, bits).tobytes()
        return image.ljust(image_bytes(*self.words(fold)), b"\0")

    def block(self, fold: Fold) -> wiring.Component:
        schedule, products = self.schedule(fold), self.products(fold)
        arranged = self._arranged(fold)
        excess = np.concatenate([products.excess(one_pass).sum(axis=0) for one_pass in arranged])
        return Engine(
            schedule,
            arithmetic=ProductArray(products),
            requantizer=self.requantization.block(
                fold,
                excess=excess[: self.layer.output.channels],
                groups=schedule.accumulation.groups,
            ),
            weights=self._store(fold, self._fields(fold, arranged)),
        )

    def _store(self, fold: Fold, fields: Ints) -> wiring.Component:
        (depth, bits), field_bits = self.words(fold), self.products(fold).field_bits
        if fold.weights != "ddr":
            words = [int.from_bytes(word, "little") for word in word_bytes(fields, field_bits)]
            return WeightRom(words, bits, fold.weights)
        if compression := self._compression(fold):
            code = PrefixCode.of(fields, field_bits)
            return WeightFeed(depth, bits, Decompressor(compression, code))
        return WeightFeed(depth, bits)

    def _arranged(self, fold: Fold) -> Ints:
        """The weights as `[pass, step, channel, column]`, padded with zeros."""
        weights = _compact(self.layer.weights, self.products(fold).field_bits)
        weights = weights.reshape(self.layer.output.channels, self.layer.window.taps, -1)
        sizes = (fold.pe, fold.taps, fold.simd)
        weights = np.pad(weights, [(0, -n % k) for n, k in zip(weights.shape, sizes, strict=True)])
        passes, tap_steps = len(weights) // fold.pe, weights.shape[1] // fold.taps
        weights = weights.reshape(passes, fold.pe, tap_steps, fold.taps, -1, fold.simd)
        return weights.transpose(0, 2, 4, 1, 3, 5).reshape(
            passes, -1, fold.pe, fold.taps * fold.simd
        )

    def _fields(self, fold: Fold, arranged: Ints) -> Ints:
        """The weights as they are stored: `[word, field]`."""
        return self.products(fold).fields(arranged).reshape(self.words(fold)[0], -1)


def _compact(weights: Ints, bits: int) -> Ints:
    """In the narrowest type with room for masks and corrections, as they are copied often."""
    return weights.astype(np.min_scalar_type(-(1 << min(bits + 2, 63))))


def _mean_bits(weights: Ints, bits: int, paired: bool) -> float:
    """Of a compressed weight, wherever its product is built.

    Of a pair in a DSP, the upper weight is stored less one if the lower is negative. That borrow
    correction spreads narrow weights out.
    """
    weights = _compact(weights, bits)
    corrected = weights.copy()
    corrected[1::2] -= paired & (weights[:-1:2] < 0)
    plain, spread = (float(PrefixCode.of(w, bits).sizes(w).mean()) for w in (weights, corrected))
    return spread if spread > plain * _SAME_SIZE else plain
