from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from bench import refit
from nnef_fpga.hw import costs


@pytest.mark.parametrize("part", costs.FITTED)
def test_a_fit_finds_the_constants_behind_the_counts(part):
    draw, number = refit.PARTS[part]
    rng = np.random.default_rng(0)
    samples = [draw(rng) for _ in range(number)]
    planted = {term: tuple(rng.uniform(1, 3, 3)) for term in costs.FITTED[part]}
    with patch.dict(costs.FITTED, {part: planted}):
        counts = refit.predicted(samples)
    assert refit.predicted(samples) != pytest.approx(counts, rel=0.05)
    with patch.dict(costs.FITTED, {part: refit.fit(part, samples, counts)}):
        assert refit.predicted(samples) == pytest.approx(counts, rel=0.01)


def test_writing_changes_only_the_constants():
    source = Path(costs.__file__).read_text()
    assert refit.rewritten(source, costs.FITTED) == source
    changed = costs.FITTED | {"fifo": costs.FITTED["fifo"] | {"fixed": (9.5, 0.0, 1.0)}}
    pairs = zip(source.splitlines(), refit.rewritten(source, changed).splitlines(), strict=True)
    assert [new.strip() for old, new in pairs if new != old] == ['"fixed": (9.5, 0.0, 1.0),']
