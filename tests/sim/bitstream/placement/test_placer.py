"""The placer's program, on a small part of its own."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

from nnef_fpga.sim.bitstream.placement.placer import NoRoom, solve

pytestmark = pytest.mark.slow

ROWS, SLICE, DSP, RAM = 12, 0, 1, 2
COLUMNS = [(SLICE, x, x % 3 == 0) for x in range(8)] + [(DSP, 3.5, 0), (DSP, 9, 0), (RAM, 5.5, 0)]
SITES = [
    (resource, x, y, y % 2 == 0 if resource == RAM else memory)
    for resource, x, memory in COLUMNS
    for y in range(ROWS)
]


def draw(rng, cascades):
    """Pieces as (resource, height, memory, loose), and units as (piece, height, slot, ...)."""
    pieces = [(DSP, height, 0, 0) for height in cascades]
    pieces += [(RAM, 2, 1, 0), (RAM, 1, 0, 0)] * 3 + [(SLICE, 1, 1, 0)] * 8
    pieces += [(SLICE, rng.randint(1, 5), 0, 0) for _ in range(8)] + [(SLICE, 1, 0, 1)] * 120
    rng.shuffle(pieces)
    units = []
    for number, (resource, height, _, loose) in enumerate(pieces):
        control = rng.randint(-1, 3)
        if loose:
            units.append((number, 0, rng.choice([0, 0, 4]), control, 3, rng.random() < 0.6))
        elif resource == SLICE:
            units += [(number, h, lane, control, 3, 0) for h in range(height) for lane in range(4)]
        else:
            units += [(number, h, 0, -1, 30, 0) for h in range(height if resource == DSP else 1)]
    return pieces, units


def rows(pieces, units, seed=1):
    """One net from each unit to the next."""
    yield [seed]
    yield [len(COLUMNS)]
    for start in range(0, len(SITES), ROWS):
        yield SITES[start][0], ROWS, *(v for site in SITES[start:][:ROWS] for v in site[1:])
    for table in (
        pieces,
        [(*unit, 0, 0) for unit in units],
        [(n, 0.5) for n in range(len(units))],
        [(n, 1, n + 1, n % 3 > 0, 0.3) for n in range(len(units) - 1)],
    ):
        yield [len(table)]
        yield from table


@pytest.mark.parametrize("seed", range(4))
def test_every_rule_of_the_part_is_kept(tmp_path, seed):
    pieces, units = draw(random.Random(seed), cascades=[4, 4, 4, 3, 3, 2, 2, 1, 1])  # Every DSP.
    places = solve(rows(pieces, units), tmp_path, print)
    assert len(set(places)) == len(units)
    feet, held = defaultdict(set), defaultdict(dict)
    for (piece, height, slot, control, _, is_open), (site, found) in zip(
        units, places, strict=True
    ):
        resource, tall, memory, loose = pieces[piece]
        assert SITES[site][0] == resource and SITES[site][3] >= memory
        assert found // 4 == slot // 4 if loose else found == slot
        assert 0 <= site % ROWS - height <= ROWS - tall
        feet[piece].add(site - height)
        held[site][found] = control, is_open
    assert all(len(found) == 1 for found in feet.values())
    rigid = [(min(feet[n]), piece[1]) for n, piece in enumerate(pieces) if not piece[3]]
    covered = [foot + n for foot, tall in rigid for n in range(tall)]
    assert len(set(covered)) == len(covered)
    for slots in held.values():
        assert len({control for control, _ in slots.values()} - {-1}) <= 1
        assert all(slots[n][1] for n in range(4) if n in slots and n + 4 in slots)


def test_neighbours_lie_close_and_the_seed_decides_the_rest(tmp_path):
    pieces, units = [(SLICE, 1, 0, 1)] * 200, [(n, 0, 0, -1, 2, 1) for n in range(200)]
    first, again, other = (solve(rows(pieces, units, seed), tmp_path, print) for seed in (1, 1, 2))
    assert first == again != other
    points = [SITES[site][1:3] for site, _ in first]
    steps = pairwise(points)
    # A perfect snake has a length of 49, and a random order about 1,300.
    assert sum(abs(a[0] - b[0]) + abs(a[1] - b[1]) for a, b in steps) < 150


def test_a_design_that_is_too_large_is_told_so(tmp_path):
    with pytest.raises(NoRoom):
        solve(rows(*draw(random.Random(0), cascades=[4] * 6 + [1])), tmp_path, print)
