"""Finds the cheapest widths at which every part of every output is accurate enough.

Rounding errors are nearly independent, so their energies add, and each falls by a known factor with
every bit. That model proposes widths, a measurement judges them, and its result corrects the model.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.choices import Choice, with_widths
from nnef_fpga.quant.calibrate.comparison import Check
from nnef_fpga.quant.calibrate.costs import MOST_BITS, costs
from nnef_fpga.quant.calibrate.sensitivity import sensitivities
from nnef_fpga.quant.formats import Reals

Widths = tuple[int, ...]

_FALL_A_BIT = 3.6
"""Halving the step would give 4, but some of each bit goes into a wider range."""

_LEAST_PROBE_BITS = 8
_UNSEEN_SHARE = 1e-5
"""A choice that did no harm on the few samples of the probe is taken to cause this share."""

_TRIES = 10
_CLOSE = 1.25
"""Within this ratio of the allowed error, about 1 dB, no narrower widths are looked for."""


def widen(
    graph: g.Graph,
    choices: Sequence[Choice],
    check: Check,
    least_bits: int,
    min_db: float,
    progress: Callable[[str], None],
) -> tuple[Widths, Reals]:
    """The widths and each part's error. If none reach `min_db`, the best of those tried."""
    allowed = check.signals / 10 ** (min_db / 10)
    tried: dict[Widths, Reals] = {}

    def excess(widths: Widths) -> Reals:
        if widths not in tried:
            if wider := sum(bits > least_bits for bits in widths):
                progress(f"Checking the outputs with {wider} of {len(widths)} formats wider")
            tried[widths] = check.errors(with_widths(graph, choices, widths))
        return np.nan_to_num(tried[widths] / allowed, nan=1e30, posinf=1e30)

    narrowest = (least_bits,) * len(choices)
    if not allowed.all() or not choices:
        return narrowest, check.errors(with_widths(graph, choices, narrowest))
    if (excess(narrowest) <= 1).all():
        return narrowest, tried[narrowest]

    prices = costs(graph, choices)
    prices[:, least_bits] = np.nan_to_num(prices[:, least_bits], posinf=0)
    probe_bits = max(least_bits, _LEAST_PROBE_BITS)
    shares = sensitivities(graph, choices, probe_bits, check, progress)
    shares = shares / np.maximum(shares.sum(axis=0), np.finfo(float).tiny) + _UNSEEN_SHARE
    falls = _FALL_A_BIT ** (least_bits - np.arange(MOST_BITS + 1.0))

    # A demand is the factor by which the model must say that a part's error falls.
    widths, demands = narrowest, np.ones(len(allowed))
    too_low, enough = np.zeros(len(allowed)), np.full(len(allowed), np.inf)
    for attempt in range(_TRIES):
        over = excess(widths)
        too_low = np.where(over > 1, np.maximum(too_low, demands), too_low)
        enough = np.where(over > 1, np.where(enough > too_low, enough, np.inf), demands)
        settled = (over * _CLOSE >= 1) | (enough < too_low * _CLOSE)
        if (over <= 1).all() and (settled | (demands <= 1)).all():
            break
        wanted = over / (falls[list(widths)] @ shares) * 1.05
        # Where the model has proved wrong, halve the bracket, or press ever harder.
        fallback = np.minimum(
            np.sqrt(too_low * np.minimum(enough, 1e30)), too_low * 1.1 * 1.3**attempt
        )
        demands = np.where((too_low * 1.1**attempt < wanted) & (wanted < enough), wanted, fallback)
        demands = np.where((over <= 1) & (settled | (wanted >= enough)), enough, demands)
        widths = _cheapest(shares * demands, falls, prices, least_bits)

    def rank(widths: Widths) -> tuple[float, float]:
        return max(excess(widths).max(), 1), prices[range(len(widths)), widths].sum()

    if min(map(rank, tried))[0] > 1:
        excess(tuple(int(np.flatnonzero(row < np.inf)[-1]) for row in prices))
    best = min(tried, key=rank)
    return best, tried[best]


def _cheapest(errors: Reals, falls: Reals, prices: Reals, least_bits: int) -> Widths:
    """Widths at which `errors[choice, part]`, each times its fall, sum to 1 or less if they can."""
    widths, rows = np.full(len(errors), least_bits), np.arange(len(errors))
    while ((totals := falls[widths] @ errors) > 1).any():
        # As [choice, bits, part]: the sums if that one choice had that width.
        after = totals + (falls - falls[widths][:, None])[..., None] * errors[:, None]
        gains = (np.log(np.maximum(totals, 1)) - np.log(np.maximum(after, 1))).sum(axis=-1)
        extra = prices - prices[rows, widths][:, None]
        wider = np.arange(len(falls)) > widths[:, None]
        merits = np.where(wider, gains / np.maximum(extra, 1e-12), 0)
        if merits.max() <= 0:
            return tuple(widths.tolist())
        choice, bits = np.unravel_index(merits.argmax(), merits.shape)
        widths[choice] = bits
    # Early steps may have become needless.
    while True:
        after = falls[widths] @ errors + (falls[widths - 1] - falls[widths])[:, None] * errors
        spare = (widths > least_bits) & (after <= 1).all(axis=1)
        if not spare.any():
            return tuple(widths.tolist())
        savings = prices[rows[spare], widths[spare]] - prices[rows[spare], widths[spare] - 1]
        widths[rows[spare][savings.argmax()]] -= 1
