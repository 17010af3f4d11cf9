"""The netlist that nextpnr writes after packing, as cells and nets that can be rewired."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnef_fpga.sim.bitstream.signoff.routed import GROUND, SUPPLY

LUT_PINS = tuple(f"A{n}" for n in range(1, 7))


@dataclass(eq=False, slots=True)
class Cell:
    """`inputs` and `outputs` give the net of each port."""

    name: str
    kind: str
    parameters: dict[str, str]
    attributes: dict[str, str]
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)

    @property
    def is_memory(self) -> bool:
        return "X_LUT_AS_DRAM" in self.attributes

    @property
    def is_logic(self) -> bool:
        return self.kind == "SLICE_LUTX" and not self.is_memory

    @property
    def output(self) -> int | None:
        """The net of a cell that has one output."""
        return next(iter(self.outputs.values()), None)


class Packed:
    def __init__(self, module: Mapping[str, Any]) -> None:
        self._module = module
        self.ground, self.supply = (module["netnames"][n]["bits"][0] for n in (GROUND, SUPPLY))
        self.cells: dict[str, Cell] = {}
        self.drivers: dict[int, tuple[Cell, str]] = {}
        self.sinks: dict[int, dict[tuple[Cell, str], None]] = defaultdict(dict)
        for name, entry in module["cells"].items():
            cell = Cell(name, entry["type"], entry["parameters"], entry["attributes"])
            self.cells[name] = cell
            for bus, bits in entry["connections"].items():
                for index, net in enumerate(bits):
                    port = bus if len(bits) == 1 else f"{bus}[{index}]"
                    if entry["port_directions"][bus] == "output":
                        cell.outputs[port], self.drivers[net] = net, (cell, port)
                    else:
                        self.connect(cell, port, net)

    def of_kind(self, prefix: str) -> list[Cell]:
        return [cell for cell in self.cells.values() if cell.kind.startswith(prefix)]

    def driver(self, cell: Cell, port: str) -> Cell | None:
        found = self.drivers.get(cell.inputs.get(port, -1))
        return found[0] if found else None

    def is_constant(self, net: int) -> bool:
        return net in (self.ground, self.supply)

    def connect(self, cell: Cell, port: str, net: int | None) -> None:
        if port in cell.inputs:
            del self.sinks[cell.inputs.pop(port)][cell, port]
        if net is not None:
            cell.inputs[port], self.sinks[net][cell, port] = net, None

    def remove(self, cell: Cell) -> None:
        for port in list(cell.inputs):
            self.connect(cell, port, None)
        for net in cell.outputs.values():
            del self.drivers[net]
        del self.cells[cell.name]

    def set_pins(self, lut: Cell, pins: Sequence[int]) -> None:
        """Brings a LUT's inputs in on these nets, of which it need not read all."""
        logical = defaultdict(list)
        for pin in LUT_PINS:
            if (name := lut.attributes.pop(f"X_ORIG_PORT_{pin}", None)) and pin in lut.inputs:
                logical[lut.inputs[pin]].append(name.strip())
            self.connect(lut, pin, None)
        for pin, net in zip(LUT_PINS, pins, strict=False):
            if net in logical:
                self.connect(lut, pin, net)
                lut.attributes[f"X_ORIG_PORT_{pin}"] = " ".join(logical[net])

    def module(self) -> dict[str, Any]:
        """As JSON again."""
        cells = {
            name: {
                "type": cell.kind,
                "parameters": cell.parameters,
                "attributes": cell.attributes,
                "port_directions": dict.fromkeys(cell.inputs, "input")
                | dict.fromkeys(cell.outputs, "output"),
                "connections": {port: [net] for port, net in (cell.inputs | cell.outputs).items()},
            }
            for name, cell in self.cells.items()
        }
        names = self._module["netnames"].items()
        live = {name: entry for name, entry in names if entry["bits"][0] in self.drivers}
        return {**self._module, "cells": cells, "netnames": live}
