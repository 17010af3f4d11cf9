"""The activation memory. The compute unit comes first, and loads and stores use what it leaves."""

from amaranth import Module, Mux
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import flagged, registered, select
from nnef_fpga.hw.parts.memory import ram
from nnef_fpga.hw.shared.config import ADDRESS_BITS, BANKS, READ_CYCLES, Engine
from nnef_fpga.hw.shared.signatures import compute_signature

SPARE_READ_CYCLES = READ_CYCLES + 1
URAM_WORDS, URAM_BITS = 4096, 72

_BANK_BITS = (BANKS - 1).bit_length()


def spare_read(engine: Engine) -> wiring.Signature:
    """`data` comes `SPARE_READ_CYCLES` after a cycle with `valid` and `ready`."""
    request = {"valid": Out(1), "ready": In(1), "addr": Out(ADDRESS_BITS)}
    return wiring.Signature({**request, "data": In(engine.word_bits)})


def spare_write(engine: Engine) -> data.StructLayout:
    return data.StructLayout({"data": engine.word_bits, "addr": ADDRESS_BITS})


class Banks(wiring.Component):
    """Each bank takes one read and one write a cycle. A write lands two cycles after it is given.

    `reads` and `write` are the compute unit's. `load` and `store` wait while it uses their bank.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        compute = compute_signature(engine).flip().members
        super().__init__(
            {
                "reads": compute["reads"],
                "write": compute["write"],
                "load": In(stream.Signature(spare_write(engine))),
                "store": In(spare_read(engine)),
            }
        )

    def _bank(self) -> memory.Memory:
        depth, bits = self._engine.memory_words // BANKS, self._engine.word_bits
        if self._engine.memory == "bram":
            return ram(depth, bits, "bram")
        attrs = {"ram_style": "ultra", "no_rw_check": 1}
        return memory.Memory(shape=bits, depth=depth, init=[], attrs=attrs)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write, load, store = self.write, self.load.payload, self.store
        written, loaded, stored = (port.addr[:_BANK_BITS] for port in (write, load, store))
        for number, read in enumerate(self.reads):
            m.submodules[f"bank{number}"] = bank = self._bank()
            writer, reader = bank.write_port(), bank.read_port()
            computing = write.en & (written == number)
            write_row = Mux(computing, write.addr, load.addr)[_BANK_BITS:]
            read_row = Mux(read.en, read.addr, store.addr[_BANK_BITS:])
            m.d.comb += [
                writer.en.eq(flagged(m, computing | self.load.valid & (loaded == number))),
                writer.addr.eq(registered(m, write_row)),
                writer.data.eq(registered(m, Mux(computing, write.data, load.data))),
                reader.en.eq(registered(m, read.en | store.valid & (stored == number))),
                reader.addr.eq(registered(m, read_row)),
                read.data.eq(registered(m, reader.data, READ_CYCLES - 2)),
            ]
        word = select(registered(m, stored, READ_CYCLES), [read.data for read in self.reads])
        m.d.comb += [
            self.load.ready.eq(~write.en | (written != loaded)),
            store.ready.eq(~select(stored, [read.en for read in self.reads])),
            store.data.eq(registered(m, word)),
        ]
        return m
