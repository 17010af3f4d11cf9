"""Small designs of layers that only move codes, planned by hand."""

from dataclasses import replace

import numpy as np
from amaranth import Module
from amaranth.lib import stream, wiring
from block_bench import plain_view

from nnef_fpga.boards.driver import Port
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.design import Design, Estimate
from nnef_fpga.hw.movement.constant import ConstantCircuit
from nnef_fpga.hw.plan import Budget, Fifo, Fold, LayerPlan, Plan
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Stream


class FromDdr(ConstantCircuit):
    """A constant of bytes whose block hands on what it gets from the read master."""

    def folds(self, cycles):
        return [Fold(lanes=8)]

    def weight_image(self, fold):
        return self.layer.codes.astype(np.uint8).tobytes()

    def block(self, fold):
        return _Echo()


class _Echo(wiring.Component):
    w: wiring.In(stream.Signature(64))
    o: wiring.Out(stream.Signature(64))

    def elaborate(self, platform):
        m = Module()
        wiring.connect(m, wiring.flipped(self.w), wiring.flipped(self.o))
        return m


def network_of(inputs, outputs, layers=()):
    views = (tuple(map(plain_view, streams)) for streams in (inputs, outputs))
    return net.IntegerNetwork(*views, tuple(layers))


def design_of(network, choose, *, depth=0, from_ddr=()):
    """`choose` picks from each layer's folds. Every input of a layer has a FIFO of `depth`."""
    parts = circuits(network)
    parts |= {name: FromDdr(parts[name].layer) for name in from_ddr}
    layers = {
        name: LayerPlan(
            **choose(list(circuit.folds(10**9))).model_dump(),
            fifos=(Fifo(depth=depth),) * len(circuit.layer.inputs),
        )
        for name, circuit in parts.items()
    }
    budget = Budget(lut=0, lutram=0, dsp=0, bram36=0)
    plan = Plan(board="none", clock_mhz=100, budget=budget, layers=layers)
    return Design(network, None, parts, plan, Estimate(0, 0, Resources(), 0, False, "", {}))


def port_of(views, port_bits=64):
    """The driver's packing for these tensors."""
    wires = {view.name: view.stream for view in views}
    return Port(
        [
            {
                "name": name,
                "wire": {
                    "frame": (s.height, s.width, s.channels),
                    "bits": s.bits,
                    "signed": s.signed,
                    "port_bits": port_bits,
                },
            }
            for name, s in wires.items()
        ]
    )


def tangle():
    """Three inputs, one unread; state; weights from DDR; outputs that repeat an input.

    Returns the network, and the names of the constants that can come from DDR.
    """
    rng = np.random.default_rng(0)
    image = Stream("wire", 2, 3, 3, -128, 127)
    vector = Stream('a "b"\n*/', 1, 2, 5, 0, 255)
    unread = Stream("WIRE", 2, 2, 1, -1, 1)
    before = replace(vector, name="1")
    tables = [Stream(f"table{n}", 2, 1, size, 0, 255) for n, size in enumerate((8, 152))]
    layers = [
        net.State((vector,), before, rng.integers(0, 256, (1, 2, 5))),
        *(net.Constant((), t, rng.integers(0, 256, (2, 1, t.channels))) for t in tables),
    ]
    network = network_of([image, vector, unread], [before, image, *tables], layers)
    again = replace(network.outputs[1], name="again")
    return replace(network, outputs=(*network.outputs, again)), [table.name for table in tables]
