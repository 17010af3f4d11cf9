"""The top level: every layer's block, the edges between them, and the ports."""

import re
from collections.abc import Iterable, Iterator, Mapping

from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.ddr.read_master import AXI_READ, ReadMaster, read_master_resources
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.emit.netlist import Netlist
from nnef_fpga.hw.manifest import TOP, Beats, FifoPart, Image, LayerPart
from nnef_fpga.hw.parts.edge import links
from nnef_fpga.hw.shell.control import CONTROL_RESOURCES, Control, axi_streams
from nnef_fpga.hw.shell.ports import Receive, Send
from nnef_fpga.hw.shell.registers import AXI_LITE
from nnef_fpga.hw.shell.transport import transport_resources

_LONGEST_STEM = 48
_BUSES = {"s_axis": "axis", "m_axis": "axis", "s_axi": "aximm", "m_axi": "aximm"}


def overhead_resources(ddr_clients: int) -> Resources:
    """What belongs to no layer: the shell, the registers, the counters and the read master."""
    return transport_resources() + CONTROL_RESOURCES + read_master_resources(ddr_clients)


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """For each tensor's name a plain identifier, unique even where file names ignore case."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-_LONGEST_STEM:]
        stem = plain = plain if plain[:1].isalpha() else f"t{plain}"
        number = 1
        while stem.lower() in taken:
            number += 1
            stem = f"{plain}_{number}"
        taken.add(stem.lower())
        stems[name] = stem
    return stems


class Accelerator:
    """The instances of a design. `images` places the weights of the layers that read from DDR."""

    def __init__(self, design: Design, images: Mapping[str, Image]) -> None:
        self._design, self._images = design, images
        self._stems = identifiers(design.circuits)
        self._links = links(design.circuits, design.plan.layers)
        bits = design.plan.port_bits
        self._ports = {"aclk": In(1), "aresetn": In(1), **axi_streams(bits), **AXI_LITE}
        self._ports |= AXI_READ if images else {}
        self._netlist = Netlist(self._ports, clock="aclk")

        layers = [circuit.layer for circuit in design.circuits.values()]
        receive = next(layer for layer in layers if isinstance(layer, Receive))
        send = next(layer for layer in layers if isinstance(layer, Send))
        self._control = Control(
            input_beats=receive.frame_beats, output_beats=send.frame_beats, port_bits=bits
        )
        self._add("control", self._control, reset="~aresetn")
        self._expose(self._control, axi_streams(bits) | AXI_LITE)
        # One register cannot reach a whole chip in a cycle, so each layer has a copy of the reset.
        self._flush = self._netlist.net(self._control.flush)
        self._resets = {
            name: self._netlist.register(f"{stem}_reset", self._flush)
            for name, stem in self._stems.items()
        }

        self._blocks = {name: self._add_block(name) for name in design.circuits}
        self._netlist.connect(self._control.received, self._blocks[receive.name].port)
        self._netlist.connect(self._blocks[send.name].o, self._control.sent)
        self._add_read_master()
        self._branches = {
            name: self._add_fork(name) for name in design.circuits if name != send.name
        }
        self.layers = {name: self._add_edges(name) for name in design.circuits}

    @property
    def components(self) -> dict[str, wiring.Component]:
        """By the name that each one's module must have."""
        return self._netlist.components

    def verilog(self, modules: Mapping[str, str], design_hash: str) -> str:
        """The top module, given the text of each of `components`."""
        self._netlist.tie(self._control.design_hash, int(design_hash, 16))
        return self._netlist.verilog(TOP, _attributes(self._ports), modules)

    def _add(self, instance: str, component: wiring.Component, *, reset: str) -> None:
        self._netlist.add(_module(instance), instance, component, reset=reset)

    def _expose(self, component: wiring.Component, ports: Mapping[str, wiring.Member]) -> None:
        """Joins some of a component's ports to the top module's ports of the same names."""
        for name, member in ports.items():
            pair = getattr(component, name), getattr(self._netlist.ports, name)
            self._netlist.drive(*(pair if member.flow == In else pair[::-1]))

    def _add_block(self, name: str) -> wiring.Component:
        block = self._design.circuits[name].block(self._design.plan.layers[name])
        self._add(f"{self._stems[name]}_layer", block, reset=self._resets[name])
        return block

    def _add_read_master(self) -> None:
        netlist, control = self._netlist, self._control
        if not self._images:
            netlist.tie(control.reads_idle, 1)
            netlist.tie(control.read_error, 0)
            return
        master = ReadMaster(list(self._images.values()))
        self._add("read_master", master, reset=self._flush)
        self._expose(master, AXI_READ)
        netlist.drive(master.base, control.weights)
        netlist.drive(master.fetch, control.fetch)
        netlist.drive(control.reads_idle, master.idle)
        netlist.drive(control.read_error, master.error)
        for name, weights in zip(self._images, master.w, strict=True):
            netlist.connect(weights, self._blocks[name].w)

    def _add_fork(self, name: str) -> Iterator[stream.Interface]:
        """Gives the stream that each reader of a layer takes."""
        output = self._blocks[name].o
        if fork := self._links[name].fork():
            self._add(f"{self._stems[name]}_fork", fork, reset=self._resets[name])
            self._netlist.connect(output, fork.i)
            return iter(fork.o)
        if not self._links[name].readers:
            self._netlist.tie(output.ready, 1)
        return iter([output])

    def _add_edges(self, name: str) -> LayerPart:
        """Joins a layer to its sources, and describes it for the manifest."""
        circuit, plan = self._design.circuits[name], self._design.plan.layers[name]
        stem, own = self._stems[name], self._links[name]
        fifos, others = [], [f"{stem}_fork"] if own.readers > 1 else []
        for index, edge in enumerate(own.edges):
            source = next(self._branches[edge.tensor.name])
            for kind, part in edge.parts().items():
                instance = f"{stem}_{kind}{index}"
                self._add(instance, part, reset=self._resets[name])
                self._netlist.connect(source, part.i)
                source = part.o
                if kind == "fifo":
                    names = {"module": _module(instance), "instance": instance}
                    fifos.append(FifoPart(**names, input=index, depth=edge.capacity_beats))
                else:
                    others.append(instance)
            self._netlist.connect(source, getattr(self._blocks[name], f"i{index}"))
        return LayerPart(
            module=_module(f"{stem}_layer"),
            instance=f"{stem}_layer",
            kind=type(circuit.layer).__name__,
            inputs=tuple(Beats.of(edge.tensor, edge.lanes_out) for edge in own.edges),
            output=Beats.of(circuit.layer.output, plan.lanes),
            cycles=circuit.cycles(plan),
            weights=self._images.get(name),
            fifos=tuple(fifos),
            edges=tuple(others),
        )


def _module(instance: str) -> str:
    return f"nnef_{instance}"


def _attributes(ports: Iterable[str]) -> dict[str, str]:
    """By these, Vivado groups the ports into interfaces."""
    info = 'X_INTERFACE_INFO = "xilinx.com:{}"'
    attributes = {}
    buses: dict[str, None] = {}
    for port in ports:
        bus, _, signal = port.rpartition("_")
        if bus:
            buses[bus] = None
            attributes[port] = info.format(f"interface:{_BUSES[bus]}:1.0 {bus} {signal.upper()}")
    associated = f"ASSOCIATED_BUSIF {':'.join(buses)}, ASSOCIATED_RESET aresetn"
    for port, signal, parameter in (
        ("aclk", "clock:1.0 aclk CLK", associated),
        ("aresetn", "reset:1.0 aresetn RST", "POLARITY ACTIVE_LOW"),
    ):
        attributes[port] = (
            f'{info.format(f"signal:{signal}")}, X_INTERFACE_PARAMETER = "{parameter}"'
        )
    return attributes
