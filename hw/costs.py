"""What the cost models share: carry chains, and the constants that are fitted to Yosys.

A cost model follows the circuit's structure where that fixes the count, as for adders and RAM
cells. Control logic has no such rule, so its cost is a sum of terms with fitted factors.
A small number of LUTs that stands in a block's own cost function is an allowance for its
handshakes and counters. It is not fitted, and is checked only as part of whole designs.
"""

from nnef_fpga.hw.block import Resources, ceil_div

_SHORTEST_CHAIN = 3  # Yosys builds a narrower adder from LUTs.

# LUTs, carry sites and CARRY4s for one unit of each term. `python -m bench.refit --write` fits
# them to Yosys's counts of random instances of each part, and rewrites this table.
FITTED: dict[str, dict[str, tuple[float, float, float]]] = {
    "line_buffer": {
        "fixed": (30.239, 0.0, 2.431),
        "counter_bits": (0.0, 0.354, 0.097),
        "wrapping_bits": (2.4, 1.692, 0.627),
        "tiled": (0.0, 12.263, 4.457),
        "tile_bits": (3.658, 0.0, 0.0),
        "window_bits": (5.437, 1.99, 1.089),
        "border_tests": (0.392, 0.0, 0.0),
        "tap_bits": (0.212, 0.126, 0.1),
        "tap_table_bits": (0.105, 0.0, 0.0),
        "corner_bits": (1.567, 0.825, 0.474),
        "ports": (0.114, 3.922, 1.136),
        "wrapping_port_bits": (0.64, 0.349, 0.199),
        "fill_bits": (1.521, 0.0, 0.17),
    },
    "accumulator": {
        "fixed": (10.195, 0.0, 0.0),
        "counter_bits": (0.919, 0.679, 0.28),
        "compared_bits": (1.494, 0.0, 0.091),
        "selected_bits": (0.481, 0.024, 0.017),
        "tile_bits": (4.794, 0.825, 0.389),
    },
    "reorder": {
        "fixed": (7.458, 0.0, 0.0),
        "address_bits": (3.976, 2.483, 1.195),
        "wrapping_bits": (2.5, 1.0, 0.3),
        "counter_bits": (1.261, 0.22, 0.223),
    },
    "fifo": {
        "fixed": (4.92, 0.0, 2.923),
        "address_bits": (2.149, 1.712, 0.599),
        "wrapping": (3.65, 1.015, 0.0),
    },
}


def fitted(part: str, **amounts: float) -> Resources:
    """The cost of so many units of each of the part's terms."""
    lut = carry_sites = carry4 = 0.0
    for term, amount in amounts.items():
        factors = FITTED[part][term]
        lut += amount * factors[0]
        carry_sites += amount * factors[1]
        carry4 += amount * factors[2]
    return Resources(lut=lut, carry4=carry4, carry_sites=carry_sites)


def carry_chain(bits: int, fed: float, *, carries: bool = False) -> Resources:
    """The chain of an adder, without the LUTs that feed `fed` of its bits.

    If it `carries`, its result has one more bit, which lengthens the chain but takes no site.
    """
    if bits + carries < _SHORTEST_CHAIN:
        return Resources()
    return Resources(carry4=ceil_div(bits + carries, 4), carry_sites=max(bits - fed, 0))


def adder(bits: int, fed: float | None = None, *, carries: bool = False) -> Resources:
    """An adder with a LUT for each of `fed` bits, by default all. The rest only pass a carry."""
    fed = bits if fed is None else fed
    return Resources(lut=fed) + carry_chain(bits, fed, carries=carries)


def counter_chain(count: int) -> Resources:
    """The chain of a counter up to `count`, of which only the lowest bit has a LUT."""
    return carry_chain((count - 1).bit_length(), 1)


def comparison_chain(bits: int) -> Resources:
    """The chain that compares two values, which takes three bits of each at a step."""
    steps = ceil_div(bits, 3)
    return Resources(carry4=ceil_div(steps, 4) * (steps > 1))


def extremum(bits: int) -> Resources:
    """The larger of two values: a multiplexer a bit, and a comparison of two LUTs a step."""
    return Resources(lut=1.8 * bits) + comparison_chain(bits)
