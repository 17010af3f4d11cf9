"""A planned design with a shared engine: its program, its tail, and their predictions."""

from dataclasses import dataclass, replace
from functools import cached_property

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.ddr.axi import BEAT_BYTES
from nnef_fpga.hw.design import Design, Estimate, LayerEstimate
from nnef_fpga.hw.mixed import softmax, stage
from nnef_fpga.hw.mixed.softmax import LoadedSoftmax
from nnef_fpga.hw.mixed.split import Split
from nnef_fpga.hw.plan import Plan
from nnef_fpga.hw.shared.compiler import Compiled, Ddr, Port
from nnef_fpga.hw.shared.compiler.program import aligned
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.movers.cost import engine_resources
from nnef_fpga.hw.shell.ports import sending_layer
from nnef_fpga.hw.shell.transport import transport_resources
from nnef_fpga.quant.network import IntegerNetwork, Layer

SOFTMAX_UNIT = "softmax"
"""The entry of a plan's `engine` that says whether the softmax unit follows it."""
_BUSY_DDR = 0.85
"""A design that takes more of DDR's rate than this is held back by it."""


def engine_of(plan: Plan) -> Engine:
    return Engine.model_validate({k: v for k, v in plan.engine.items() if k != SOFTMAX_UNIT})


def tail_resources(blocks: Design | None, softmax_unit: bool) -> Resources:
    if blocks:
        return stage.RESOURCES + blocks.estimate.resources - transport_resources()
    return (stage.RESOURCES + softmax.RESOURCES) * softmax_unit


@dataclass(frozen=True, eq=False)
class SharedDesign:
    """`program` runs the body of `network`. Its tail, if any, is `blocks` or else `softmax`.

    The tail reads a tensor among the program's outputs, and writes after them.
    """

    network: IntegerNetwork
    parts: Split
    program: Compiled
    plan: Plan
    ddr: Ddr
    blocks: Design | None = None
    softmax: LoadedSoftmax | None = None

    @property
    def engine(self) -> Engine:
        return self.program.engine

    @property
    def softmax_unit(self) -> bool:
        """A design that is reused may have the unit, and no work for it."""
        return bool(self.plan.engine.get(SOFTMAX_UNIT))

    @property
    def layers(self) -> dict[str, Layer]:
        if self.blocks:
            return {layer.name: layer for layer in self.parts.body.layers} | self.blocks.layers
        return {layer.name: layer for layer in self.network.layers}

    @property
    def handed(self) -> Port:
        """Where the tail finds its input."""
        return self.program.outputs[self.parts.body.outputs[-1].stream.name]

    @property
    def tail_result(self) -> range:
        """Bytes among a frame's results."""
        size = self.handed.size if self.softmax else 0
        if self.blocks:
            size = (
                sending_layer(self.blocks.network, self.blocks.plan.port_bits).frame_beats
                * BEAT_BYTES
            )
        return range(self.program.output_bytes, self.program.output_bytes + size)

    @property
    def result_bytes(self) -> int:
        return aligned(self.tail_result.stop)

    @property
    def outputs(self) -> dict[str, Port]:
        """By stream. The outputs of `blocks` have no place each, but lie as on a port."""
        places = dict(self.program.outputs)
        if self.softmax and self.parts.tail:
            stream = self.parts.tail.outputs[0].stream
            offset = self.tail_result.start
            places[stream.name] = replace(self.handed, offset=offset, signed=stream.signed)
        return places

    @cached_property
    def image(self) -> bytes:
        """`weights.bin`."""
        prelude = b""
        if self.blocks or self.softmax:
            source = range(self.handed.offset, self.handed.offset + self.handed.size)
            settings = self.softmax.settings(self.handed.pixel) if self.softmax else None
            prelude = stage.header(source, self.tail_result, settings)
            prelude += self.softmax.table() if self.softmax else b""
        elif self.softmax_unit or self.plan.layers:
            size = stage.prelude_bytes(self.softmax_unit)
            prelude = stage.header(range(0), range(0)).ljust(size, b"\0")
        return prelude + self.program.image

    @property
    def engine_resources(self) -> Resources:
        """Of all but `blocks`."""
        return engine_resources(self.engine) + tail_resources(None, self.softmax_unit)

    @cached_property
    def estimate(self) -> Estimate:
        layers = dict.fromkeys(self.layers, LayerEstimate(0, Resources(), 0))
        for row in self.program.layers:
            if row.name in layers:
                figures = row.cycles, Resources(), row.read_bytes, row.written_bytes
                layers[row.name] = LayerEstimate(*figures)
        cycles = self.program.latency_cycles
        if self.blocks:
            layers |= self.blocks.estimate.layers
            cycles += self.blocks.estimate.latency_cycles
        elif self.softmax:
            size, spent = self.handed.size, self.softmax.cycles(self.handed.pixel)
            layers[self.softmax.layer.name] = LayerEstimate(spent, Resources(), size, size)
            cycles += spent
        elif self.softmax_unit:
            cycles += softmax.TABLE_WORDS
        if self.blocks or self.softmax_unit:
            cycles += stage.overhead_cycles(self.ddr.latency_cycles)
        traffic = sum(row.read_bytes + row.written_bytes for row in self.program.layers)
        traffic += self.handed.size + len(self.tail_result) if self.parts.tail else 0
        rate = min(self.ddr.bytes_per_cycle, self.engine.ports * self.engine.port_bytes)
        return Estimate(
            interval_cycles=cycles,
            latency_cycles=cycles,
            resources=engine_resources(self.engine)
            + tail_resources(self.blocks, self.softmax_unit),
            ddr_bytes=traffic,
            bandwidth_bound=traffic / rate > _BUSY_DDR * cycles,
            bottleneck=max(layers, key=lambda name: layers[name].cycles),
            layers=layers,
        )
