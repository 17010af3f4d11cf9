"""Takes a pass's parameters from the queue, while the pass before it runs."""

from enum import IntEnum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.logic import registered, split
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.cycles import RESCALE_WAIT_CYCLES
from nnef_fpga.hw.shared.instructions import COMPUTE
from nnef_fpga.hw.shared.passes import (
    TABLE_WORDS,
    Matrix,
    header_layout,
    header_words,
    rescale_words,
)


class _Step(IntEnum):
    HEADER = 0
    WEIGHTS = 1
    WAIT = 2
    RESCALES = 3
    DRAIN = 4
    TABLES = 5
    OFFER = 6


def job_layout(engine: Engine) -> data.StructLayout:
    """A pass that is ready to run, and whether it `ends` its instruction."""
    return data.StructLayout(
        {"instruction": COMPUTE, "header": header_layout(engine.slots), "ends": 1}
    )


def setting_layout(engine: Engine) -> data.StructLayout:
    """A word for row `index` of whichever is flagged: the weights, requantizers or tables."""
    flags = dict.fromkeys(("weights", "rescales", "tables"), 1)
    return data.StructLayout({**flags, "index": 8, "word": engine.word_bits})


class Setup(wiring.Component):
    """Offers a pass as a job once all its parameters have gone out on `setting`.

    A word is on `setting` a cycle after it is taken. Every row of a new matrix is set, with zeros
    where the queue has nothing for it. Tables wait until the rest of the unit is `drained`.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        super().__init__(
            {
                "instructions": In(stream.Signature(COMPUTE)),
                "parameters": In(stream.Signature(engine.word_bits)),
                "drained": In(1),
                "jobs": Out(stream.Signature(job_layout(engine))),
                "setting": Out(setting_layout(engine)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        engine, words = self._engine, self.parameters
        layout = header_layout(engine.slots)
        step, index = Signal(_Step), Signal(8)
        held = Signal(header_words(engine) * engine.word_bits, reset_less=True)
        shifted = Cat(held[engine.word_bits :], words.payload)
        header, coming = layout(held[: layout.size]), layout(shifted[: layout.size])
        age = Signal(range(RESCALE_WAIT_CYCLES), reset_less=True)
        waited = age == RESCALE_WAIT_CYCLES - 1
        with m.If(~waited):
            m.d.sync += age.eq(age + 1)

        def count(total: int, then: Value | _Step) -> None:
            m.d.sync += index.eq(index + 1)
            with m.If(index == total - 1):
                m.d.sync += [index.eq(0), step.eq(then)]

        def closing(of: data.View) -> Value:
            return Mux(of.tables, _Step.DRAIN, _Step.OFFER)

        lane_bits = engine.lanes.bit_length() - 1
        lane, slot = index[:lane_bits], index[lane_bits:][: len(header.used)]
        dense = header.matrix == Matrix.DENSE
        # Whether the row is a tap's, and whether it ends a word of the queue. These are registers,
        # since `ready` has far to go to the queue's block RAM.
        used, takes = Signal(reset_less=True), Signal(reset_less=True)
        kept = Signal(engine.lanes, init=(1 << engine.lanes) - 1)
        sets = {name: Signal(name=f"sets_{name}") for name in ("weights", "rescales", "tables")}
        passes = Signal(len(self.instructions.payload.passes), init=1)
        ends = registered(m, passes == self.instructions.payload.passes)

        with m.Switch(step):
            with m.Case(_Step.HEADER):
                m.d.comb += words.ready.eq(self.instructions.valid)
                m.d.sync += [age.eq(0), used.eq(1), takes.eq(coming.matrix == Matrix.DENSE)]
                with m.If(words.valid & words.ready):
                    m.d.sync += held.eq(shifted)
                    rest = Mux(coming.rescales, _Step.WAIT, closing(coming))
                    then = Mux(coming.matrix == Matrix.KEPT, rest, _Step.WEIGHTS)
                    count(header_words(engine), then)
            with m.Case(_Step.WEIGHTS):
                m.d.comb += [
                    words.ready.eq(takes),
                    kept.eq(Cat(used & (dense | (lane == n)) for n in range(engine.lanes))),
                ]
                with m.If(words.valid | ~used):
                    m.d.comb += sets["weights"].eq(1)
                    more = used & ~(lane.all() & (slot + 1 == header.used))
                    ends_word = dense | (lane == engine.lanes - 2)
                    m.d.sync += [used.eq(more), takes.eq(more & ends_word)]
                    rescaling = Mux(waited, _Step.RESCALES, _Step.WAIT)
                    count(engine.rows, Mux(header.rescales, rescaling, closing(header)))
            with m.Case(_Step.WAIT), m.If(waited):
                m.d.sync += step.eq(_Step.RESCALES)
            with m.Case(_Step.RESCALES):
                m.d.comb += [words.ready.eq(1), sets["rescales"].eq(words.valid)]
                with m.If(words.valid):
                    count(rescale_words(engine), closing(header))
            with m.Case(_Step.DRAIN), m.If(self.drained):
                m.d.sync += step.eq(_Step.TABLES)
            with m.Case(_Step.TABLES):
                m.d.comb += [words.ready.eq(1), sets["tables"].eq(words.valid)]
                with m.If(words.valid):
                    count(TABLE_WORDS, _Step.OFFER)
            with m.Case(_Step.OFFER):
                m.d.comb += self.jobs.valid.eq(1)
                with m.If(self.jobs.ready):
                    m.d.comb += self.instructions.ready.eq(ends)
                    m.d.sync += [step.eq(_Step.HEADER), passes.eq(Mux(ends, 1, passes + 1))]

        bytes_ = (Mux(keep, b, 0) for keep, b in zip(kept, split(words.payload, 8), strict=True))
        m.d.comb += [
            self.jobs.payload.instruction.eq(self.instructions.payload),
            self.jobs.payload.header.eq(header),
            self.jobs.payload.ends.eq(ends),
            self.setting.index.eq(registered(m, index)),
            self.setting.word.eq(registered(m, Cat(bytes_))),
            *(self.setting[name].eq(registered(m, flag)) for name, flag in sets.items()),
        ]
        return m
