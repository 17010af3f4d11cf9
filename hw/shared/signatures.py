"""Where the compute unit meets the rest of the engine."""

from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.shared.config import ADDRESS_BITS, BANKS, Engine
from nnef_fpga.hw.shared.instructions import COMPUTE


def compute_signature(engine: Engine) -> wiring.Signature:
    """As the compute unit sees it. Its reads and writes are never refused.

    An instruction is offered once its `After` holds. `finished` is 1 for a cycle for each
    instruction, in order, no sooner than its last write. `reads[n].addr` counts the words of bank
    `n`, and `data` follows `READ_CYCLES` later. `write.addr` counts the words of the whole memory.
    All that the unit drives on these ports comes straight from registers.
    """
    bits, bank_bits = engine.word_bits, ADDRESS_BITS - (BANKS - 1).bit_length()
    read = wiring.Signature({"en": Out(1), "addr": Out(bank_bits), "data": In(bits)})
    write = wiring.Signature({"en": Out(1), "addr": Out(ADDRESS_BITS), "data": Out(bits)})
    return wiring.Signature(
        {
            "instructions": In(stream.Signature(COMPUTE)),
            "parameters": In(stream.Signature(bits)),
            "finished": Out(1),
            "reads": Out(read).array(BANKS),
            "write": Out(write),
        }
    )
