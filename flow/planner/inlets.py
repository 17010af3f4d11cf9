"""The ways in which frames can enter a design, and the least interval that each allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnef_fpga.hw.plan import PortBits
from nnef_fpga.hw.shell.joining import joinable_pixels, least_cycles
from nnef_fpga.quant.network import IntegerNetwork


@dataclass(frozen=True, order=True)
class Inlet:
    """A plan's `port_bits` and `input_pixels`."""

    port_bits: PortBits
    pixels: int = 1


def faster_inlets(
    network: IntegerNetwork, port_widths: Sequence[PortBits], worth: float
) -> list[tuple[Inlet, range]]:
    """Each with the intervals that no plainer one reaches, the fastest first.

    Joined pixels cost some zero weights, and wide ports another interface for those with a block
    design of their own. So one is left out unless it allows `worth` times their interval.
    """
    inlets = (Inlet(bits, pixels) for bits in port_widths for pixels in joinable_pixels(network))
    plainest = {
        least_cycles(network, inlet.pixels, inlet.port_bits): inlet
        for inlet in sorted(inlets, reverse=True)
    }
    found, beyond = [], max(plainest)
    for least in sorted(plainest, reverse=True):
        if least < beyond and least <= beyond * worth:
            found.append((plainest[least], range(least, beyond)))
            beyond = least
    return found[::-1]
