"""What a shared engine takes of a part, with its shell."""

from dataclasses import replace

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.ddr.axi import BURST_BEATS
from nnef_fpga.hw.parts.fifo import credit_fifo_resources
from nnef_fpga.hw.parts.memory import ram_resources
from nnef_fpga.hw.shared.compute.cost import compute_resources
from nnef_fpga.hw.shared.config import ADDRESS_BITS, BANKS, Engine
from nnef_fpga.hw.shared.movers import reader, writer
from nnef_fpga.hw.shared.movers.banks import URAM_BITS, URAM_WORDS
from nnef_fpga.hw.shared.movers.top import LOAD_WORDS
from nnef_fpga.hw.shared.stages.softmax import softmax_resources
from nnef_fpga.hw.shared.stages.transposer import transposer_resources

_FIXED = Resources(lut=2140, lutram=542, carry4=305, carry_sites=490)
"""Registers, lists of instructions and cutters: what Yosys counts beyond all other terms, with
16 lanes and two ports."""
_PORT_CONTROL = Resources(lut=130, lutram=28, carry4=14, carry_sites=35)
"""An allowance for the counters of one port, and its queue of bursts to write."""


def engine_resources(engine: Engine) -> Resources:
    """Of the whole design."""
    return compute_resources(engine) + mover_resources(engine) + _stage_resources(engine)


def mover_resources(engine: Engine) -> Resources:
    """Of all but the compute unit."""
    bits = engine.word_bits
    port = _PORT_CONTROL + Resources(lut=8 * engine.port_bytes * (engine.lanes > engine.port_bytes))
    for words in (reader.PORT_WORDS, writer.PORT_WORDS):
        port += credit_fifo_resources(bits, words)
    merging = Resources(lut=bits * (engine.ports > 1))
    loaded = credit_fifo_resources(bits + ADDRESS_BITS + 1, LOAD_WORDS)
    queue = credit_fifo_resources(
        bits + engine.transposes, max(engine.queue_words, BURST_BEATS), "bram"
    )
    return _FIXED + port * engine.ports + merging + loaded + queue + _bank_resources(engine)


def _stage_resources(engine: Engine) -> Resources:
    transposer = transposer_resources(engine) * engine.transposes
    return transposer + softmax_resources(engine) if engine.softmax_lanes else transposer


def _bank_resources(engine: Engine) -> Resources:
    depth, bits = engine.memory_words // BANKS, engine.word_bits
    bank = ram_resources(depth, bits, "bram")
    if engine.memory == "uram":
        blocks = ceil_div(depth, URAM_WORDS) * ceil_div(bits, URAM_BITS)
        bank = replace(bank, bram36=0, uram=blocks)
    # Each bank chooses its writer and its reader, and a store chooses its bank.
    return (bank + Resources(lut=bits + 2 * (depth - 1).bit_length())) * BANKS + Resources(lut=bits)
