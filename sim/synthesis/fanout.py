"""Copies registers that drive very many cells, such as the reset, which nextpnr never does.

One flip-flop cannot reach a whole chip in a cycle. Each copy is placed among the cells it drives.
"""

from collections import defaultdict
from copy import deepcopy
from itertools import count
from typing import Any

from nnef_fpga.sim.synthesis import netlist
from nnef_fpga.sim.synthesis.multiplier_inputs import Cell

_MOST_READERS = 256
_READERS_A_COPY = 64
_LONGEST_PATH = 16  # Cells from any net to one with a name.

_Pin = tuple[Cell, str, int]


def copy_registers(module: dict[str, Any]) -> None:
    """In a Yosys netlist. Cells whose results have neighbouring names share a copy."""
    cells = module["cells"]
    readers: dict[int, list[_Pin]] = defaultdict(list)
    for cell in cells.values():
        for pin, index, net in netlist.pins(cell, "input"):
            readers[net].append((cell, pin, index))
    names = {
        net: name
        for name, wire in sorted(module["netnames"].items(), key=lambda item: item[0].count("."))
        if not wire["hide_name"]
        for net in wire["bits"]
    }

    def nearest_name(reader: _Pin) -> str:
        cell = reader[0]
        for _ in range(_LONGEST_PATH):
            nets = [net for _, _, net in netlist.pins(cell, "output")]
            if named := [names[net] for net in nets if net in names]:
                return named[0]
            cell = next((readers[net][0][0] for net in nets if readers.get(net)), cell)
        return ""

    used = [net for cell in cells.values() for _, _, net in netlist.pins(cell, "output")]
    fresh = count(max([*used, *readers, *(net for net in names if isinstance(net, int))]) + 1)
    crowded = {
        name: sorted(readers[cell["connections"]["Q"][0]], key=nearest_name)
        for name, cell in cells.items()
        if cell["type"] == "TRELLIS_FF"
        and len(readers[cell["connections"]["Q"][0]]) > _MOST_READERS
    }
    for name, pins in crowded.items():
        for start in range(_READERS_A_COPY, len(pins), _READERS_A_COPY):
            net, copy = next(fresh), deepcopy(cells[name])
            copy["connections"]["Q"] = [net]
            cells[f"{name}$copy{start}"] = copy
            for cell, pin, index in pins[start : start + _READERS_A_COPY]:
                cell["connections"][pin][index] = net
