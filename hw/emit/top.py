"""The top level: every layer's block, the edges between them, and the ports.

An edge runs from its producer through a fork if there are several readers, a converter if the lanes
differ, and a FIFO on the wider side if the plan has one. Each of these is a module of its own.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from amaranth.lib import wiring
from amaranth.lib.wiring import In

from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.ddr.read_master import AXI_READ, ReadMaster, read_master_resources
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.emit.netlist import Instance, Netlist
from nnef_fpga.hw.manifest import TOP, Beats, FifoPart, Image, LayerPart
from nnef_fpga.hw.parts.converter import Converter
from nnef_fpga.hw.parts.fifo import StreamFifo, fifo_capacity, fifo_lanes
from nnef_fpga.hw.parts.fork import Fork
from nnef_fpga.hw.shell.control import AXI_STREAMS, CONTROL_RESOURCES, Control
from nnef_fpga.hw.shell.ports import PORT_BITS, Receive, Send
from nnef_fpga.hw.shell.registers import ADDRESS_BITS, AXI_LITE
from nnef_fpga.quant.network import Stream

_LONGEST_STEM = 48
_BUSES = {"s_axis": "axis", "m_axis": "axis", "s_axi": "aximm", "m_axi": "aximm"}


def overhead_resources(ddr_clients: int) -> Resources:
    """What belongs to no layer: the registers, the counters and the read master."""
    return CONTROL_RESOURCES + read_master_resources(ddr_clients)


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
        ports = {"aclk": In(1), "aresetn": In(1), **AXI_STREAMS, **AXI_LITE}
        self._netlist = Netlist(ports | (AXI_READ if images else {}))
        self._flush = self._netlist.wire("flush")
        self._received, self._sent = (self._stream(n, PORT_BITS) for n in ("received", "sent"))
        self._weights = {name: self._stream(f"{self._stems[name]}_w", 64) for name in images}

        layers = [circuit.layer for circuit in design.circuits.values()]
        self._control = self._add_control(
            next(layer for layer in layers if isinstance(layer, Receive)),
            next(layer for layer in layers if isinstance(layer, Send)),
        )
        readers = Counter(source.name for layer in layers for source in layer.inputs)
        self._outputs = {name: self._add_output(name, readers[name]) for name in design.circuits}
        self.layers = {name: self._add_layer(name, readers[name]) for name in design.circuits}

    @property
    def components(self) -> dict[str, wiring.Component]:
        """By the name that each one's module must have."""
        return {instance.module: instance.component for instance in self._netlist.instances}

    def verilog(self, modules: Mapping[str, str], design_hash: str) -> str:
        """The top module, given the text of each of `components`."""
        self._control.nets["design_hash"] = f"128'h{design_hash}"
        return self._netlist.verilog(TOP, "aclk", _attributes(self._netlist.ports), modules)

    def _stream(self, name: str, bits: int) -> dict[str, str]:
        """Declares a stream's wires, and gives them by member."""
        widths = {"payload": bits, "valid": 1, "ready": 1}
        return {member: self._netlist.wire(f"{name}__{member}", n) for member, n in widths.items()}

    def _add(
        self, name: str, component: wiring.Component, streams: Mapping[str, Mapping[str, str]]
    ) -> Instance:
        nets = {
            f"{port}__{member}": net
            for port, wires in streams.items()
            for member, net in wires.items()
        }
        instance = Instance(f"nnef_{name}", name, component, {"rst": self._flush, **nets})
        self._netlist.instances.append(instance)
        return instance

    def _add_control(self, receive: Receive, send: Send) -> Instance:
        control = self._add(
            "control",
            Control(input_beats=receive.frame_beats, output_beats=send.frame_beats),
            {"received": self._received, "sent": self._sent},
        )
        control.nets.update({port: port for port in AXI_STREAMS | AXI_LITE})
        control.nets.update(rst="~aresetn", flush=self._flush)
        if not self._images:
            control.nets.update(reads_idle="1'b1", read_error="1'b0", weights="", fetch="")
            return control
        master = self._add(
            "read_master",
            ReadMaster(list(self._images.values())),
            {f"w__{index}": wires for index, wires in enumerate(self._weights.values())},
        )
        master.nets.update({port: port for port in AXI_READ})
        for ours, theirs, bits in (
            ("weights", "base", ADDRESS_BITS),
            ("fetch", "fetch", 1),
            ("reads_idle", "idle", 1),
            ("read_error", "error", 1),
        ):
            control.nets[ours] = master.nets[theirs] = self._netlist.wire(ours, bits)
        return control

    def _add_output(self, name: str, readers: int) -> list[dict[str, str]]:
        """The wires of a layer's output, followed by those that each of its readers takes."""
        layer, stem = self._design.circuits[name].layer, self._stems[name]
        if isinstance(layer, Send):
            return [self._sent]
        bits = self._design.plan.layers[name].lanes * layer.output.bits
        output = self._stream(f"{stem}_o", bits)
        if readers == 0:
            return [output | {"ready": "1'b1"}]
        if readers == 1:
            return [output, output]
        branches = [self._stream(f"{stem}_branch{index}", bits) for index in range(readers)]
        streams = {f"o__{index}": branch for index, branch in enumerate(branches)}
        self._add(f"{stem}_fork", Fork(width=bits, readers=readers), {"i": output, **streams})
        return [output, *branches]

    def _add_layer(self, name: str, readers: int) -> LayerPart:
        circuit, plan = self._design.circuits[name], self._design.plan.layers[name]
        layer, stem = circuit.layer, self._stems[name]
        streams = {"o": self._outputs[name][0]}
        inputs, fifos, edges = [], [], [f"{stem}_fork"] if readers > 1 else []
        for index, lanes in enumerate(circuit.input_lanes(plan)):
            source = layer.inputs[index]
            wires = self._outputs[source.name].pop(1)
            given = self._design.plan.layers[source.name].lanes
            middle = fifo_lanes(circuit, self._design.plan.layers, index)
            converter = f"{stem}_lanes{index}"
            if given != lanes:
                edges.append(converter)
            wires = self._convert(converter, source, wires, given, middle)
            if index < len(plan.fifos) and plan.fifos[index].depth:
                depth, storage = plan.fifos[index].depth, plan.fifos[index].storage
                fifo = StreamFifo(width=middle * source.bits, depth=depth, storage=storage)
                part, wires = self._add_between(f"{stem}_fifo{index}", fifo, wires)
                depth = fifo_capacity(depth, storage)
                fifos.append(
                    FifoPart(module=part.module, instance=part.name, input=index, depth=depth)
                )
            wires = self._convert(converter, source, wires, middle, lanes)
            streams[f"i{index}"] = wires
            inputs.append(Beats.of(source, lanes))
        if isinstance(layer, Receive):
            streams["port"] = self._received
        if name in self._weights:
            streams["w"] = self._weights[name]
        block = self._add(f"{stem}_layer", circuit.block(plan), streams)
        return LayerPart(
            module=block.module,
            instance=block.name,
            kind=type(layer).__name__,
            inputs=tuple(inputs),
            output=Beats.of(layer.output, plan.lanes),
            cycles=circuit.cycles(plan),
            weights=self._images.get(name),
            fifos=tuple(fifos),
            edges=tuple(edges),
        )

    def _convert(
        self, name: str, tensor: Stream, wires: dict[str, str], lanes_in: int, lanes_out: int
    ) -> dict[str, str]:
        if lanes_in == lanes_out:
            return wires
        converter = Converter(
            channels=tensor.channels, bits=tensor.bits, lanes_in=lanes_in, lanes_out=lanes_out
        )
        return self._add_between(name, converter, wires)[1]

    def _add_between(
        self, name: str, component: StreamFifo | Converter, source: Mapping[str, str]
    ) -> tuple[Instance, dict[str, str]]:
        output = self._stream(name, len(component.o.payload))
        return self._add(name, component, {"i": source, "o": output}), output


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
