"""The compute unit: setup, walker, array, accumulators and requantizers in one pipeline."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring

from nnef_fpga.hw.logic import flagged, registered
from nnef_fpga.hw.shared.compute.accumulators import ACCUMULATE_CYCLES, LEAD_CYCLES, Accumulators
from nnef_fpga.hw.shared.compute.array import Array, ArrayShape
from nnef_fpga.hw.shared.compute.rescaler import RESCALE_CYCLES, Rescaler
from nnef_fpga.hw.shared.compute.setup import Setup
from nnef_fpga.hw.shared.compute.walker import GATHER_CYCLES, Walker
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.cycles import FINISH_CYCLES
from nnef_fpga.hw.shared.signatures import compute_signature


class ComputeUnit(wiring.Component):
    """Runs `Compute` instructions as `ComputeModel` does, in the cycles of `hw.shared.cycles`.

    Only the setup ever waits. Once a pass has started, its pixels go through without a stall.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        super().__init__(compute_signature(engine))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        engine, shape = self._engine, ArrayShape(self._engine)
        m.submodules.setup = setup = Setup(engine)
        m.submodules.walker = walker = Walker(engine)
        m.submodules.array = array = Array(engine)
        m.submodules.accumulators = accumulators = Accumulators(engine, shape.sum_bits)
        m.submodules.rescaler = rescaler = Rescaler(engine)
        wiring.connect(m, wiring.flipped(self.instructions), setup.instructions)
        wiring.connect(m, wiring.flipped(self.parameters), setup.parameters)
        wiring.connect(m, setup.jobs, walker.jobs)
        for outer, inner in zip(self.reads, walker.reads, strict=True):
            wiring.connect(m, wiring.flipped(outer), inner)

        def late(field: str, cycle: int) -> Value:
            return registered(m, walker.pixel[field], cycle)

        summed = GATHER_CYCLES + shape.latency
        totalled = summed + ACCUMULATE_CYCLES
        written = totalled + RESCALE_CYCLES
        assert written <= FINISH_CYCLES
        # The next pass's weights follow this one's first codes to the array, and never pass them.
        setting = registered(m, setup.setting.as_value(), GATHER_CYCLES - 1)
        busy = Signal(range(FINISH_CYCLES))
        m.d.sync += busy.eq(Mux(walker.pixel.valid, FINISH_CYCLES - 2, busy - busy.any()))
        m.d.comb += [
            setup.drained.eq(~busy.any() & ~walker.pixel.valid),
            array.setting.eq(setting),
            array.first.eq(late("first", GATHER_CYCLES)),
            array.codes.eq(walker.codes),
            accumulators.first.eq(late("first", summed - LEAD_CYCLES)),
            accumulators.valid.eq(late("valid", summed - LEAD_CYCLES)),
            accumulators.mode.eq(late("mode", summed - LEAD_CYCLES)),
            accumulators.sums.eq(array.sums),
            rescaler.setting.eq(setting),
            rescaler.first.eq(late("first", totalled - 1)),
            rescaler.lookup.eq(late("lookup", totalled)),
            rescaler.totals.eq(accumulators.totals),
            self.write.en.eq(flagged(m, walker.pixel.writes, written)),
            self.write.addr.eq(late("target", written)),
            self.write.data.eq(rescaler.word),
            self.finished.eq(flagged(m, walker.pixel.finishes, FINISH_CYCLES)),
        ]
        return m
