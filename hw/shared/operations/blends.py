"""The operation of a blend: pixels whose taps and weights are alike share a kernel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnef_fpga.hw.shared.operations.kernels import Site, weighted
from nnef_fpga.hw.shared.operations.moves import progressions, require_few
from nnef_fpga.hw.shared.operations.operation import CONSTANT, Operation, Run, Step, Sweep
from nnef_fpga.hw.shared.operations.wide import Along, Blend
from nnef_fpga.hw.shared.passes import Matrix
from nnef_fpga.quant.network import Ints

_Pattern = tuple[tuple[int, int], ...]
"""For each term on one axis: its tap, or -1 if it reads no code, and its factor."""


def _patterns(terms: Sequence[Along], reading: Sequence[bool]) -> dict[_Pattern, list[Run]]:
    sources = np.array([term.sources for term in terms]).T
    factors = np.array([term.factors for term in terms]).T
    sources = np.where((factors != 0) & np.array(reading), sources, -1)
    alike = defaultdict(list)
    for position, (read, scales) in enumerate(zip(sources.tolist(), factors.tolist(), strict=True)):
        first = min((source for source in read if source >= 0), default=0)
        taps = (max(source - first, -1) for source in read)
        alike[tuple(zip(taps, scales, strict=True))].append((position, first))
    return {
        pattern: [run._replace(reach=max(max(pattern)[0], 0)) for run in progressions(pairs)]
        for pattern, pairs in alike.items()
    }


def blend(site: Site, layer: Blend) -> Operation:
    reading = [bool(term.gains.any()) for term in layer.terms]
    down = _patterns([term.rows for term in layer.terms], reading)
    across = _patterns([term.columns for term in layer.terms], reading)
    require_few(sum(map(len, down.values())) * sum(map(len, across.values())))

    def sums(rows: _Pattern, columns: _Pattern) -> tuple[dict[tuple[int, int], Ints], Ints]:
        """The weights by tap, and the constant that the accumulator has on top."""
        weights: dict[tuple[int, int], Ints] = {}
        constant = np.zeros(site.output.channels, np.int64)
        for term, (y, tall), (x, broad) in zip(layer.terms, rows, columns, strict=True):
            gains, inside = tall * broad * term.gains, min(y, x) >= 0
            constant += tall * broad * term.offsets
            constant += gains * (site.offsets[0] if inside else term.fill)
            if inside:
                weights[y, x] = weights.get((y, x), 0) + gains
        return weights, constant

    # The requantizer adds the constant of most pixels, so that those need no tap for it.
    rows, columns = (max(a, key=lambda p: sum(r.length for r in a[p])) for a in (down, across))
    usual = sums(rows, columns)[1]

    def steps(rows: _Pattern, columns: _Pattern, block: int) -> list[Step]:
        weights, constant = sums(rows, columns)
        taps = np.array([*((0, block, y, x) for y, x in weights), (CONSTANT, 0, 0, 0)])
        return weighted(taps, site.in_block(np.array([*weights.values(), constant - usual]), block))

    sweeps = []
    for rows, row_runs in down.items():
        for columns, column_runs in across.items():
            taps = {(y, x) for (y, _), (x, _) in zip(rows, columns, strict=True) if min(y, x) >= 0}
            kernel = site.kernel(partial(steps, rows, columns), max(len(taps), 1), Matrix.DIAGONAL)
            sweeps += [Sweep(row, column, kernel) for row in row_runs for column in column_runs]
    rounding = partial(site.fit, layer.last, layer.last.rounding, usual)
    return replace(site.operation(sweeps, rounding), reach="block")
