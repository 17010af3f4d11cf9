# amaranth: UnusedElaboratable=no
"""A Verilog module of instances, each the module of one component, and the wires between them.

Each component is written alone, so that a layer can be simulated and counted by itself. Here it is
joined to the others by its signature.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from amaranth import Module, Signal, Value
from amaranth.hdl import Fragment
from amaranth.lib import wiring

_CLOCK, _RESET = "clk", "rst"
"""The ports that Amaranth adds to a component if it has a register."""

_Pin = tuple[str, Signal, wiring.Flow]


@dataclass(frozen=True)
class _Instance:
    module: str
    name: str
    component: wiring.Component
    reset: str


class Netlist:
    """`ports` has a signal for each of the module's own ports, as seen from inside.

    Each wire is named after the instance and the port that drive it.
    """

    def __init__(self, ports: Mapping[str, wiring.Member], *, clock: str) -> None:
        self.ports = wiring.Signature(ports).flip().create(path=())
        self._members, self._clock = ports, clock
        self._instances: list[_Instance] = []
        self._registers: dict[str, str] = {}
        self._drivers: dict[str, str] = {}
        # Signals compare as hardware does, so they go by their identity here.
        self._names = {id(getattr(self.ports, port)): port for port in ports}

    @property
    def components(self) -> dict[str, wiring.Component]:
        """By the name that each one's module must have."""
        return {instance.module: instance.component for instance in self._instances}

    def add(self, module: str, name: str, component: wiring.Component, *, reset: str) -> None:
        """`reset` is a Verilog expression."""
        self._instances.append(_Instance(module, name, component, reset))
        self._names |= {id(signal): f"{name}__{port}" for port, signal, _ in _pins(component)}

    def net(self, signal: Signal) -> str:
        """The name of a port, and so of its wire if it drives one."""
        if id(signal) not in self._names:
            raise ValueError(f"{signal.name} is no port of the module or of its instances")
        return self._names[id(signal)]

    def register(self, name: str, source: str) -> str:
        """Declares a one-bit register that synthesis may not merge with its twins."""
        self._registers[name] = source
        return name

    def connect(self, first: object, second: object) -> None:
        """Joins two interfaces. `wiring.connect` refuses any that do not match."""
        m = Module()
        wiring.connect(m, first, second)
        for assignment in Fragment.get(m, None).statements["comb"]:
            self.drive(assignment.lhs, assignment.rhs)

    def drive(self, sink: Signal, source: Signal) -> None:
        """Joins two plain ports."""
        if len(sink) != len(source):
            raise ValueError(f"{self.net(source)} and {self.net(sink)} differ in width")
        if self.net(sink) in self._drivers:
            raise ValueError(f"{self.net(sink)} has two drivers")
        self._drivers[self.net(sink)] = self.net(source)

    def tie(self, sink: Signal, constant: int) -> None:
        """Gives an input a constant, in place of what it had."""
        self._drivers[self.net(sink)] = f"{len(sink)}'h{constant:0{-(-len(sink) // 4)}x}"

    def _driver(self, sink: Signal) -> str:
        if self.net(sink) not in self._drivers:
            raise ValueError(f"nothing drives {self.net(sink)}")
        return self._drivers[self.net(sink)]

    def verilog(self, name: str, attributes: Mapping[str, str], modules: Mapping[str, str]) -> str:
        """`modules` holds the text of each instance's module, which says if it has a clock."""
        ports = ",\n".join(
            f"  (* {attributes[port]} *)\n"
            f"  {'input' if member.flow == wiring.In else 'output'} "
            f"{_wire(port, getattr(self.ports, port))}"
            for port, member in self._members.items()
        )
        lines = [
            f"  {_wire(self.net(signal), signal)};"
            for instance in self._instances
            for _, signal, flow in _pins(instance.component)
            if flow == wiring.Out
        ]
        nets = [self._nets(each, modules[each.module]) for each in self._instances]
        resets = {each.get(_RESET) for each in nets}
        for register, source in self._registers.items():
            if register in resets:
                # Vivado reads the first attribute, and Yosys the second.
                lines.append(f'  (* keep = "true" *) reg {register};')
                lines.append(
                    f"  (* keep *) always @(posedge {self._clock}) {register} <= {source};"
                )
        lines += [
            f"  assign {port} = {self._driver(getattr(self.ports, port))};"
            for port, member in self._members.items()
            if member.flow == wiring.Out
        ]
        for instance, pins in zip(self._instances, nets, strict=True):
            joined = ",\n".join(f"    .{port}({net})" for port, net in pins.items())
            lines.append(f"\n  {instance.module} {instance.name} (\n{joined}\n  );")
        return "\n".join([f"module {name} (\n{ports}\n);", *lines, "endmodule\n"])

    def _nets(self, instance: _Instance, text: str) -> dict[str, str]:
        header = text.partition(f"module {instance.module}(")[2].partition(")")[0]
        declared = set(re.findall(r"\w+", header))
        optional = {_CLOCK: self._clock, _RESET: instance.reset}
        nets = {port: net for port, net in optional.items() if port in declared}
        for port, signal, flow in _pins(instance.component):
            nets[port] = self.net(signal) if flow == wiring.Out else self._driver(signal)
        if stray := sorted(declared ^ nets.keys()):
            raise ValueError(
                f"{instance.module} and its component's signature differ in {', '.join(stray)}"
            )
        return nets


def _pins(component: wiring.Component) -> Iterator[_Pin]:
    for path, member, value in component.signature.flatten(component):
        yield "__".join(map(str, path)), Value.cast(value), member.flow


def _wire(name: str, signal: Signal) -> str:
    return f"wire [{len(signal) - 1}:0] {name}" if len(signal) > 1 else f"wire {name}"
