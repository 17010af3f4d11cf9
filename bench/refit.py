"""Fits the cost model's constants to Yosys, and shows how well each kind of part is predicted.

Random instances of each part are synthesized side by side. A part with rows in `hw.costs.FITTED`
has them fitted by least squares; the others follow their structure, and are only checked.
"""

import argparse
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import numpy as np
from amaranth import Module, Shape
from amaranth.lib import wiring
from scipy.optimize import nnls

from nnef_fpga.hw import costs
from nnef_fpga.hw.arithmetic.requantizer import Requantization
from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.emit.verilog import emit
from nnef_fpga.hw.engine.accumulator import Accumulation, Accumulator
from nnef_fpga.hw.engine.products import ProductArray, Products
from nnef_fpga.hw.engine.reorder import Order, Reorder, Trim
from nnef_fpga.hw.engine.sweep import Sweep
from nnef_fpga.hw.engine.window import LineBuffer, Reads, line_buffer_resources
from nnef_fpga.hw.parts.fifo import StreamFifo, fifo_resources
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant.network import Linear, Stream, Window
from nnef_fpga.sim.synthesis.synth import Usage, count

T = TypeVar("T")
Factors = dict[str, tuple[float, float, float]]

_COLUMNS = "lut", "carry_sites", "carry4"
_LEAST_SIZE = 20  # Errors are relative, but a part smaller than this weighs no more.


@dataclass(frozen=True)
class Sample:
    block: wiring.Component
    predict: Callable[[], Resources]


def _pick(rng: np.random.Generator, *choices: T) -> T:
    return choices[rng.integers(len(choices))]


def _line_buffer(rng: np.random.Generator) -> Sample:
    size, stride = _pick(rng, 1, 1, 3, 3, 3, 5), _pick(rng, 1, 1, 2)
    side, channels = _pick(rng, 6, 8, 14, 25, 32, 48, 96), _pick(rng, 3, 8, 16, 24, 64)
    pixels, tile = _pick(rng, (1, 1), (1, 1), (1, 1), (2, 1), (3, 1), (1, 6))
    window = Window((size, size), stride=(stride, stride), before=(size // 2, size // 2))
    extent = ceil_div(side, stride)
    sweep = Sweep(window, (side, side), (extent, extent), pixels * tile)
    depthwise, simd = _pick(rng, False, False, size > 1), _pick(rng, 1, 1, 2)
    reads = Reads(
        sweep=sweep,
        fill=tuple(np.resize(rng.integers(0, 256, _pick(rng, 1, 1, 1, 1, 7)), channels).tolist()),
        bits=8,
        simd=simd,
        taps=_pick(rng, 1, size, min(size**2, 9) if pixels == 1 else 1),
        pixels=pixels,
        passes=ceil_div(channels, simd) if depthwise else _pick(rng, 1, 2, 4, 11),
        depthwise=depthwise,
        storage="bram" if sweep.least_pixels * channels > 128 * simd else "lut",
        buffer_pixels=sweep.least_pixels + _pick(rng, 2, 5, side),
    )
    return Sample(LineBuffer(reads), lambda: line_buffer_resources(reads))


def _accumulator(rng: np.random.Generator) -> Sample:
    largest, lanes = _pick(rng, False, False, False, True), _pick(rng, 1, 1, 2)
    pixels, tile = (1, 1) if largest else _pick(rng, (1, 1), (1, 1), (2, 1), (1, 6), (1, 20))
    accumulation = Accumulation(
        shape=Shape(8 if largest else _pick(rng, 17, 19, 22)),
        largest=largest,
        pixels=pixels,
        channels=lanes * _pick(rng, 1, 2, 3, 4, 8),
        lanes=lanes,
        tile=tile,
        steps=_pick(rng, 1, 9, 9, 9),
        passes=_pick(rng, 1, 4, 16, 50),
    )
    return Sample(Accumulator(accumulation), accumulation.resources)


def _reorder(rng: np.random.Generator) -> Sample:
    passes, pass_beats = _pick(rng, 1, 2, 5, 16), _pick(rng, 1, 2, 4)
    group = _pick(rng, 2, 3, 6, 20)
    order = Order(
        bits=8,
        pixels=_pick(rng, 64, 125, 600, 2304),
        pixel_beats=passes * pass_beats - _pick(rng, 0, 0, pass_beats - 1),
        group=group,
        passes=passes,
        pass_beats=pass_beats,
        overlap=group * pass_beats,
        storage="bram" if group * passes * pass_beats > 128 else "lut",
    )
    return Sample(Reorder(order) if order.shuffled else Trim(order), order.resources)


def _fifo(rng: np.random.Generator) -> Sample:
    depth = _pick(rng, 20, 20, 64, 128, 190, 500, 1000, 1500, 4000)
    storage = "bram" if depth > 256 else "lut"
    fifo = StreamFifo(width=8, depth=depth, storage=storage)
    return Sample(fifo, lambda: fifo_resources(8, depth, storage))


def _products(rng: np.random.Generator) -> Sample:
    depthwise, columns = _pick(rng, False, False, True), _pick(rng, 3, 4, 9, 16, 26)
    products = Products(
        source=Stream("x", 1, 1, 1, -128, 127),
        weight_range=_pick(rng, (-127, 127), (-127, 127), (-8, 7)),
        depthwise=depthwise,
        pixels=_pick(rng, 1, 1 + depthwise),
        channels=2 - depthwise,
        columns=columns,
        sum_bits=20,
        dsp_limit=_pick(rng, 0, columns // 2, 99),
        counters=_pick(rng, False, True, True),
    )
    return Sample(ProductArray(products), products.resources)


def _requantizer(rng: np.random.Generator) -> Sample:
    channels, reach = _pick(rng, 8, 32, 64), 1 << _pick(rng, 17, 19, 21)
    slopes = np.resize(rng.uniform(0.0005, 0.004, _pick(rng, 1, channels, channels)), channels)
    exact = (tuple(map(Fraction, each)) for each in (slopes, rng.uniform(-99, 99, channels)))
    rounding = Linear(*exact, (-128,) * channels, (127,) * channels)
    ends, output = np.full(channels, reach), Stream("y", 1, 1, channels, -128, 127)
    requantization = Requantization(rounding, -ends, ends, output)
    fold = Fold(requantizer=_pick(rng, "dsp", "dsp", "lut"))
    return Sample(requantization.block(fold), lambda: requantization.resources(fold))


PARTS: dict[str, tuple[Callable[[np.random.Generator], Sample], int]] = {
    "line_buffer": (_line_buffer, 40),
    "accumulator": (_accumulator, 24),
    "reorder": (_reorder, 24),
    "fifo": (_fifo, 12),
    "products": (_products, 8),
    "requantizer": (_requantizer, 8),
}
"""How to draw an instance of each part, and how many are drawn."""


class _Together(wiring.Component):
    def __init__(self, blocks: list[wiring.Component]) -> None:
        self._blocks = blocks
        super().__init__({f"p{n}": wiring.Out(block.signature) for n, block in enumerate(blocks)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for n, block in enumerate(self._blocks):
            m.submodules[f"block{n}"] = block
            wiring.connect(m, block, wiring.flipped(getattr(self, f"p{n}")))
        return m


def counted(samples: list[Sample]) -> np.ndarray:
    """Yosys's count of each sample, in `_COLUMNS`."""
    parts = count(emit(_Together([sample.block for sample in samples]), "top"), "top").parts
    usages = (Usage.of(parts.get(f"block{n}", {})) for n in range(len(samples)))
    return np.array([(use.lut, use.lut_sites - use.lut, use.carry4) for use in usages], float)


def predicted(samples: list[Sample]) -> np.ndarray:
    resources = (sample.predict() for sample in samples)
    return np.array([[getattr(each, column) for column in _COLUMNS] for each in resources])


def fit(part: str, samples: list[Sample], counts: np.ndarray) -> Factors:
    """The factors, none below 0, with the least relative error.

    A prediction is linear in them, so setting each to 1 in turn shows how much of its term a
    sample has. A term that no sample has keeps its factors.
    """
    terms = list(costs.FITTED[part])

    def with_only(chosen: str | None) -> np.ndarray:
        rows = {term: (float(term == chosen), 0.0, 0.0) for term in terms}
        with patch.dict(costs.FITTED, {part: rows}):
            return predicted(samples)

    structural = with_only(None)
    amounts = np.stack([(with_only(term) - structural)[:, 0] for term in terms], axis=1)
    weights = 1 / np.maximum(counts[:, :2].sum(axis=1, keepdims=True), _LEAST_SIZE)
    rests = ((counts - structural) * weights).T
    factors = np.array([nnls(amounts * weights, rest)[0] for rest in rests]).T.round(3)
    rows = zip(terms, factors.tolist(), amounts.any(axis=0), strict=True)
    return costs.FITTED[part] | {term: (a, b, c) for term, (a, b, c), seen in rows if seen}


def _errors(found: np.ndarray, counts: np.ndarray) -> Iterator[str]:
    for name, columns in ("LUTs", [0]), ("LUT sites", [0, 1]), ("CARRY4s", [2]):
        guess, truth = found[:, columns].sum(axis=1), counts[:, columns].sum(axis=1)
        bias, spread = (guess - truth).sum() / truth.sum(), abs(guess - truth).sum() / truth.sum()
        yield f"{name} {bias:+.1%} in all and {spread:.1%} each"


def rewritten(source: str, table: Mapping[str, Factors]) -> str:
    """The text of `hw/costs.py` with another table."""
    lines = []
    for part, rows in table.items():
        entries = (f'        "{term}": {factors},\n' for term, factors in rows.items())
        lines += [f'    "{part}": {{\n', *entries, "    },\n"]
    return re.sub(r"(?ms)(^FITTED[^\n]*\n).*?^}", lambda m: m[1] + "".join(lines) + "}", source)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.refit", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--write", action="store_true", help="store the constants in hw/costs.py")
    parser.add_argument("--seed", type=int, default=0, help="another seed checks on new instances")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    for part in given.parts or PARTS:
        draw, number = PARTS[part]
        rng = np.random.default_rng(given.seed)
        samples = [draw(rng) for _ in range(number)]
        counts = counted(samples)
        print(f"{part}: {', '.join(_errors(predicted(samples), counts))}", flush=True)
        if part in costs.FITTED:
            costs.FITTED[part] = fit(part, samples, counts)
            print(f"  refitted: {', '.join(_errors(predicted(samples), counts))}", flush=True)
    if given.write:
        path = Path(costs.__file__)
        path.write_text(rewritten(path.read_text("utf-8"), costs.FITTED), "utf-8")


if __name__ == "__main__":
    main()
