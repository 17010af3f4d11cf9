"""How fast layers get their weights from DDR."""

from dataclasses import dataclass
from typing import Any

from nnef_fpga.hw.block import Circuit
from nnef_fpga.hw.ddr.read_master import BEAT_BYTES, BURST_BYTES, CLIENT_BYTES_PER_CYCLE
from nnef_fpga.hw.plan import Fold

_CLIENT_BURSTS, _ALL_BURSTS = 4, 32  # That the read master keeps in flight.
_TURNAROUND_CYCLES = 9  # In the read master, from room in a FIFO to data in it.
_HELD_BYTES = 3 * BEAT_BYTES  # In registers after the FIFO, which has room before they are used.


@dataclass(frozen=True)
class Ddr:
    """A DDR's sustained rate and its delay, in cycles of the design's clock."""

    sustained_bytes_per_cycle: float
    latency_cycles: int

    @property
    def bytes_per_cycle(self) -> float:
        """For all layers together."""
        round_trip = self.latency_cycles + _TURNAROUND_CYCLES + BURST_BYTES / BEAT_BYTES
        return min(self.sustained_bytes_per_cycle, _ALL_BURSTS * BURST_BYTES / round_trip)

    def paced_cycles(self, circuit: Circuit[Any], fold: Fold) -> int:
        """Cycles a frame, with the wait for weights from a DDR that is otherwise idle.

        Each place for a burst in the layer's FIFO takes turns: it waits for its burst, and the
        layer then uses that up.
        """
        cycles, traffic = circuit.cycles(fold), circuit.ddr_bytes(fold)
        if not traffic:
            return cycles
        waiting = traffic / BURST_BYTES * (self.latency_cycles + _TURNAROUND_CYCLES)
        using = max(cycles * (1 - _HELD_BYTES / BURST_BYTES), traffic / BEAT_BYTES)
        turns = (waiting + using) / _CLIENT_BURSTS
        return max(cycles, round(traffic / CLIENT_BYTES_PER_CYCLE), round(turns))

    def most_bytes(self, cycles: int) -> float:
        """What one layer can read in so many cycles, if it needs them all to compute."""
        bursts = cycles * (_CLIENT_BURSTS - 1) / (self.latency_cycles + _TURNAROUND_CYCLES)
        return min(cycles * CLIENT_BYTES_PER_CYCLE, bursts * BURST_BYTES)
