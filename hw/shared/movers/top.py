"""The whole shared engine, which runs its program once for each start."""

from amaranth import Cat, Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.logic import flagged
from nnef_fpga.hw.manifest import Bus
from nnef_fpga.hw.parts.fifo import CreditFifo
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import Stage
from nnef_fpga.hw.shared.movers.banks import Banks, spare_write
from nnef_fpga.hw.shared.movers.bursts import Cutter, Geometry, Sink
from nnef_fpga.hw.shared.movers.lists import LENGTH_BITS, Lists
from nnef_fpga.hw.shared.movers.reader import Reader
from nnef_fpga.hw.shared.movers.writer import Writer
from nnef_fpga.hw.shared.stages.softmax import SoftmaxStage
from nnef_fpga.hw.shared.stages.transposer import Transposer

LOAD_WORDS = 32
"""That may wait for their bank before they hold up the parameters behind them."""


def orders_signature(form: axi.Form) -> wiring.Signature:
    """What the shell tells an engine, and hears from it.

    `start` is a pulse, and `busy` is 1 from the next cycle until the frame's last write has been
    answered. The three addresses hold still meanwhile. With `stop`, or after an error, no more
    bursts begin; only then does it become `quiet`, and may be reset. Errors last until a reset.
    `finished` counts the frame's `Compute` instructions.
    """
    return wiring.Signature(
        {
            **dict.fromkeys(("start", "stop"), Out(1)),
            **dict.fromkeys(("image", "source", "result"), Out(form.address_bits)),
            **dict.fromkeys(("busy", "quiet", "read_error", "write_error"), In(1)),
            "finished": In(LENGTH_BITS),
        }
    )


def frame_signature(engine: Engine, bus: Bus) -> wiring.Signature:
    """Of whatever the shell runs for each frame."""
    form = Geometry(engine, bus).form
    return wiring.Signature(
        {
            "orders": In(orders_signature(form)),
            "reads": Out(axi.reads(form)).array(engine.ports),
            "writes": Out(axi.writes(form)).array(engine.ports),
        }
    )


class SharedEngine(wiring.Component):
    """Joins the four units, around a `compute` unit that has `compute_signature`."""

    def __init__(self, engine: Engine, bus: Bus, compute: wiring.Component) -> None:
        self._geometry, self._compute = Geometry(engine, bus), compute
        super().__init__(frame_signature(engine, bus))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, engine, orders = self._geometry, self._geometry.engine, self.orders
        m.submodules.compute = compute = self._compute
        m.submodules.lists = lists = Lists(geometry)
        m.submodules.banks = banks = Banks(engine)
        m.submodules.reader = reader = Reader(geometry, clients=3)
        m.submodules.writer = writer = Writer(geometry)
        m.submodules.fetch = fetch = Cutter(geometry, Sink.QUEUE)
        m.submodules.load = load = Cutter(geometry)
        m.submodules.store = store = Cutter(geometry)
        for first, second in (
            (lists.fetches, fetch.i),
            (lists.loads, load.i),
            (lists.computes, compute.instructions),
            (lists.stores, store.i),
            (lists.bursts, reader.i[0]),
            (load.o, reader.i[1]),
            (reader.o, lists.words),
            (store.o, writer.i),
            (writer.memory, banks.store),
            (compute.write, banks.write),
            *zip(compute.reads, banks.reads, strict=True),
            *zip(reader.buses, map(wiring.flipped, self.reads), strict=True),
            *zip(writer.buses, map(wiring.flipped, self.writes), strict=True),
        ):
            wiring.connect(m, first, second)

        # Parameters claim their place before they are asked for, so they never hold up a load.
        given, asked = reader.o.payload, reader.i[2]
        m.submodules.parameters = queue = CreditFifo(
            width=engine.word_bits + engine.transposes,
            depth=max(engine.queue_words, geometry.burst_words),
            claim=geometry.burst_words,
            storage="bram",
        )
        parameters = _through(m, queue.o, Transposer(engine) if engine.transposes else None)
        wiring.connect(m, parameters, compute.parameters)
        m.d.comb += [
            asked.payload.eq(fetch.o.payload),
            asked.valid.eq(fetch.o.valid & queue.room),
            fetch.o.ready.eq(asked.ready & queue.room),
            queue.reserve.eq(asked.valid & asked.ready),
            queue.unclaimed.eq(~asked.payload.length),
            queue.write.eq(reader.o.valid & (given.sink == Sink.QUEUE)),
            queue.data.eq(Cat(given.word, given.stage == Stage.TRANSPOSE)),
        ]

        entry = data.StructLayout({"write": spare_write(engine), "last": 1})
        staged = engine.stage_bits * bool(engine.softmax_lanes)
        m.submodules.loaded = loaded = CreditFifo(width=entry.size + staged, depth=LOAD_WORDS)
        landing = _through(m, loaded.o, SoftmaxStage(engine) if staged else None)
        oldest = data.View(entry, landing.payload)
        m.d.comb += [
            reader.room.eq(loaded.room),
            loaded.reserve.eq(reader.taken & (reader.taken_sink == Sink.MEMORY)),
            loaded.write.eq(reader.o.valid & (given.sink == Sink.MEMORY)),
            loaded.data.eq(Cat(given.word, given.chip, given.last, given.stage)),
            banks.load.payload.eq(oldest.write),
            banks.load.valid.eq(landing.valid),
            landing.ready.eq(banks.load.ready),
        ]

        # A word that failed may be an instruction. This stops the bursts before it can act.
        stop = flagged(m, orders.stop | reader.error | writer.error)
        for unit in (reader, writer):
            m.d.comb += [
                unit.bases.eq(Cat(orders.image, orders.source, orders.result)),
                unit.stop.eq(stop),
            ]
        m.d.comb += [
            lists.start.eq(orders.start),
            lists.finished.fetches.eq(flagged(m, queue.write & given.last)),
            lists.finished.loads.eq(flagged(m, landing.valid & landing.ready & oldest.last)),
            lists.finished.computes.eq(compute.finished),
            lists.finished.stores.eq(writer.finished),
            orders.busy.eq(lists.busy),
            orders.quiet.eq(flagged(m, stop & reader.quiet & writer.quiet)),
            orders.read_error.eq(reader.error),
            orders.write_error.eq(writer.error),
            orders.finished.eq(lists.computed),
        ]
        return m


def _through(
    m: Module, words: stream.Interface, stage: wiring.Component | None
) -> stream.Interface:
    """The words after a stage, if the engine has it."""
    if stage is None:
        return words
    m.submodules[type(stage).__name__.lower()] = stage
    wiring.connect(m, words, stage.i)
    return stage.o
