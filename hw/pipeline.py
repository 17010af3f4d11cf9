"""Layers whose arithmetic runs with no enable, into a FIFO whose slots are claimed first."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Circuit, L, Resources, Span, Timing, beats, ceil_div, code_stream
from nnef_fpga.hw.costs import counter_chain
from nnef_fpga.hw.logic import counter, flagged
from nnef_fpga.hw.parts.fifo import CREDIT_LATENCY, CreditFifo, credit_depth, credit_fifo_resources
from nnef_fpga.hw.plan import Fold

_MANY_LANES = 256
"""Spare lanes can save a few channels their tables. Beyond so many, they are only slow to cost."""


def delay_resources(bits: int, cycles: int) -> Resources:
    """Three or more flip-flops in a row become a shift register, which is a LUT."""
    cells = bits * ceil_div(cycles, 32) if cycles >= 3 else 0
    return Resources(lut=cells, lutram=cells)


def flopped(m: Module, value: Value, cycles: int = 1) -> Value:
    """`value`, `cycles` later. A reset keeps these flip-flops out of slow shift registers.

    Wide data should not load the reset, and takes `registered` with `keep` where that is enough.
    """
    for _ in range(cycles):
        register = Signal(value.shape(), name="flop")
        m.d.sync += register.eq(value)
        value = register
    return value


def counter_resources(count: int) -> Resources:
    """A carry chain, and the LUTs that find its last value and clear it."""
    return Resources(lut=(count - 1).bit_length() + 2 if count > 1 else 0) + counter_chain(count)


def lane_choices(channels: int) -> list[int]:
    """Powers of two, and all channels at once."""
    return [1 << n for n in range((channels - 1).bit_length())] + [channels]


def from_lowest(code: Value) -> Value:
    """`code` less the lowest value of its shape, which costs one inverter."""
    return Cat(code[:-1], ~code[-1]) if code.shape().signed else code


@dataclass(frozen=True)
class Beat:
    """The inputs' beats, in any cycle in which they are `taken`."""

    taken: Value
    group: Value
    last: Value
    """Whether this is the last group of a pixel."""
    codes: list[list[Value]]
    """For each input, the code of each lane that has a channel."""


@dataclass(frozen=True)
class Result:
    codes: Sequence[Value]
    due: Value | int = 1
    """Whether the beat now being taken will give an output beat."""
    write: Value | None = None
    """When `codes` are there, if that is not simply `latency` cycles after the beat."""


class PipelineCircuit(Circuit[L]):
    """Takes a beat of every input at once, each cycle."""

    def variants(self, lanes: int) -> Iterable[Fold]:
        """The folds that take `lanes` codes a cycle."""
        return [Fold(lanes=lanes)]

    @abstractmethod
    def latency(self, fold: Fold) -> int:
        """Cycles from a beat to its result, when beats follow each other."""

    @abstractmethod
    def datapath_resources(self, fold: Fold) -> Resources: ...

    @abstractmethod
    def datapath(self, m: Module, fold: Fold, beat: Beat) -> Result: ...

    def groups(self, fold: Fold) -> int:
        """Input beats a pixel."""
        return beats(self.layer.inputs[0], self.input_lanes(fold)[0])

    def folds(self, cycles: int) -> Iterable[Fold]:
        for lanes in lane_choices(self.layer.inputs[0].channels):
            fast = [fold for fold in self.variants(lanes) if self.cycles(fold) <= cycles]
            yield from fast
            if fast and lanes >= _MANY_LANES:
                return

    def check(self, fold: Fold) -> None:
        if fold.lanes > self.layer.output.channels:
            raise ValueError(f"lanes may be at most {self.layer.output.channels}, the channels")

    def cycles(self, fold: Fold) -> int:
        return self.layer.inputs[0].pixels * self.groups(fold)

    def resources(self, fold: Fold) -> Resources:
        width, depth = fold.lanes * self.layer.output.bits, credit_depth(self.latency(fold) + 1)
        handshake = Resources(lut=len(self.layer.inputs))
        queue = credit_fifo_resources(width, depth, fold.buffer)
        return self.datapath_resources(fold) + handshake + queue

    def timing(self, fold: Fold) -> Timing:
        pixels, delay = self.layer.inputs[0].pixels, self.latency(fold) + CREDIT_LATENCY
        each = Span.each(pixels)
        steps = np.full(pixels, self.groups(fold))
        return Timing(steps, (each,) * len(self.layer.inputs), each, delay, delay)

    def block(self, fold: Fold) -> wiring.Component:
        return Pipeline(self, fold)


class Pipeline(wiring.Component):
    """The block of a `PipelineCircuit`. An input's `ready` depends on the others' `valid`."""

    def __init__(self, circuit: PipelineCircuit[L], fold: Fold) -> None:
        self._circuit, self._fold = circuit, fold
        inputs = zip(circuit.layer.inputs, circuit.input_lanes(fold), strict=True)
        ports = {
            f"i{n}": In(code_stream(stream, lanes)) for n, (stream, lanes) in enumerate(inputs)
        }
        super().__init__({**ports, "o": Out(code_stream(circuit.layer.output, fold.lanes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        circuit, fold, layer = self._circuit, self._fold, self._circuit.layer
        latency = circuit.latency(fold)
        m.submodules.queue = queue = CreditFifo(
            width=self.o.payload.shape().size, depth=credit_depth(latency + 1), storage=fold.buffer
        )
        ports = [getattr(self, f"i{n}") for n in range(len(layer.inputs))]
        taken = Signal()
        m.d.comb += taken.eq(queue.room & Cat(port.valid for port in ports).all())
        for port in ports:
            others = Cat(Const(1), *(other.valid for other in ports if other is not port))
            m.d.comb += port.ready.eq(queue.room & others.all())

        codes = [list(port.payload) for port in ports]
        group, last = counter(m, circuit.groups(fold), taken, "group")
        result = circuit.datapath(m, fold, Beat(taken, group, last, codes))
        write = flagged(m, queue.reserve, latency) if result.write is None else result.write
        m.d.comb += [queue.reserve.eq(taken & result.due), queue.write.eq(write)]
        for lane, code in zip(self.o.payload.shape()(queue.data), result.codes, strict=True):
            m.d.comb += lane.eq(code)
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        return m
