"""Joins rows of small LUTs in a Yosys netlist.

Yosys shortens only what it takes for the slowest path, and leaves a handshake as up to five LUTs in
a row. Each net between two costs more than a LUT does, so those become the slowest once routed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nnef_fpga.sim.bitstream.signoff.signals import is_lut

Cell = dict[str, Any]
Net = int | str

_MOST_INPUTS = 6
_BEFORE_CARRY_INPUTS = 5  # With one more, a LUT cannot also pass an operand to the chain.
_MOST_READERS = 8  # Each that takes in a LUT needs wires from all of that one's inputs.


def shorten(module: dict[str, Any]) -> None:
    """Changes a module without ports in place. It computes the same, in no more LUTs."""
    cells = module["cells"]
    luts = {cell["connections"]["O"][0]: cell for cell in cells.values() if is_lut(cell["type"])}
    readers = Counter(net for lut in luts.values() for net in _inputs(lut))
    carries = (cell["connections"] for cell in cells.values() if cell["type"] == "CARRY4")
    summed = {net for pins in carries for net in (*pins["S"], *pins["DI"])}
    levels: dict[Net, int] = {}

    def level(net: Net) -> int:
        if net in luts and net not in levels:
            lut, room = luts[net], _BEFORE_CARRY_INPUTS if net in summed else _MOST_INPUTS
            while depth := max(map(level, _inputs(lut))):
                latest = {each: luts[each] for each in _inputs(lut) if level(each) == depth}
                kept = [each for each in _inputs(lut) if each not in latest]
                wider = dict.fromkeys([*kept, *(x for y in latest.values() for x in _inputs(y))])
                if len(wider) > room or any(readers[each] > _MOST_READERS for each in latest):
                    break
                _take_in(lut, latest, list(wider))
            levels[net] = depth + 1
        return levels.get(net, 0)

    for net in luts:
        level(net)
    while unread := _unread(cells):
        for name in unread:
            del cells[name]


def _inputs(lut: Cell) -> list[Net]:
    return [nets[0] for pin, nets in sorted(lut["connections"].items()) if pin != "O"]


def _output(lut: Cell, values: Mapping[Net, int]) -> int:
    digits = "01" if lut["type"] == "INV" else lut["parameters"]["INIT"].zfill(64)
    row = sum(values[net] << pin for pin, net in enumerate(_inputs(lut)))
    return int(digits[-1 - row] == "1")


def _take_in(lut: Cell, earlier: Mapping[Net, Cell], inputs: Sequence[Net]) -> None:
    digits = ""
    for row in reversed(range(1 << len(inputs))):
        values = {net: row >> pin & 1 for pin, net in enumerate(inputs)}
        digits += str(_output(lut, values | {n: _output(c, values) for n, c in earlier.items()}))
    pins = {f"I{pin}": [net] for pin, net in enumerate(inputs)}
    lut["type"], lut["parameters"] = f"LUT{len(inputs)}", {"INIT": digits}
    lut["connections"] = pins | {"O": lut["connections"]["O"]}
    lut["port_directions"] = dict.fromkeys(pins, "input") | {"O": "output"}


def _unread(cells: Mapping[str, Cell]) -> list[str]:
    ports = (cell["connections"].values() for cell in cells.values())
    ends = Counter(net for each in ports for nets in each for net in nets)
    return [
        n
        for n, cell in cells.items()
        if is_lut(cell["type"]) and ends[cell["connections"]["O"][0]] < 2
    ]
