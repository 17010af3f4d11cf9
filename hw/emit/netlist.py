"""A Verilog module that holds nothing but instances and the wires between them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from amaranth.lib import wiring


@dataclass(frozen=True)
class Instance:
    """`nets` gives each port's Verilog expression, by the port's name; `clk` is left out."""

    module: str
    name: str
    component: wiring.Component
    nets: dict[str, str] = field(default_factory=dict)


@dataclass
class Netlist:
    ports: dict[str, wiring.Member]
    wires: dict[str, int] = field(default_factory=dict)
    instances: list[Instance] = field(default_factory=list)

    def wire(self, name: str, bits: int = 1) -> str:
        self.wires[name] = bits
        return name

    def verilog(
        self, name: str, clock: str, attributes: Mapping[str, str], modules: Mapping[str, str]
    ) -> str:
        """`modules` holds the text of each instance's module, which says if it has a clock."""
        ports = ",\n".join(
            f"  (* {attributes[port]} *)\n"
            f"  {'input' if member.flow == wiring.In else 'output'} "
            f"{_wire(port, int(member.shape))}"
            for port, member in self.ports.items()
        )
        wires = "".join(f"  {_wire(wire, bits)};\n" for wire, bits in self.wires.items())
        instances = "".join(_instance(i, clock, modules[i.module]) for i in self.instances)
        return f"module {name} (\n{ports}\n);\n{wires}{instances}endmodule\n"


def _wire(name: str, bits: int) -> str:
    return f"wire [{bits - 1}:0] {name}" if bits > 1 else f"wire {name}"


def _instance(instance: Instance, clock: str, text: str) -> str:
    nets = {"clk": clock, **instance.nets}
    header = text.partition(f"module {instance.module}(")[2].partition(")")[0]
    declared = set(re.findall(r"\w+", header))
    lines = ",\n".join(f"    .{port}({net})" for port, net in nets.items() if port in declared)
    return f"\n  {instance.module} {instance.name} (\n{lines}\n  );\n"
