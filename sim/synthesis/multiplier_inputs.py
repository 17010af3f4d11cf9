"""Moves the registers before an ECP5's multipliers into them, which Yosys does only for Xilinx.

Without that, the wires to and from a multiplier and the multiplication share one cycle. On a Zynq
they never do.
"""

from collections import Counter
from typing import Any

Cell = dict[str, Any]

_OPERAND_PINS = [f"{operand}{bit}" for operand in "AB" for bit in range(18)]


def absorb_registers(module: dict[str, Any]) -> None:
    """In a Yosys netlist, for each multiplier whose operands are all plain registers or constant.

    A flip-flop stays if something else reads it.
    """
    cells = module["cells"]
    registers = {cell["connections"]["Q"][0]: cell for cell in cells.values() if _is_plain(cell)}
    for cell in cells.values():
        if cell["type"] != "MULT18X18D":
            continue
        pins = cell["connections"]
        varying = {pin: pins[pin][0] for pin in _OPERAND_PINS if isinstance(pins[pin][0], int)}
        if not all(net in registers for net in varying.values()):
            continue
        sources = {pin: registers[net]["connections"] for pin, net in varying.items()}
        clocks = {source["CLK"][0] for source in sources.values()}
        if len(clocks) != 1:
            continue
        control = {"CLK0": [*clocks], "CE0": ["1"], "RST0": ["0"]}
        pins |= {pin: source["DI"] for pin, source in sources.items()} | control
        cell["port_directions"] |= dict.fromkeys(control, "input")
        cell["parameters"] |= {"REG_INPUTA_CLK": "CLK0", "REG_INPUTB_CLK": "CLK0"}
    wires = [port["bits"] for port in module["ports"].values()]
    wires += [nets for cell in cells.values() for nets in cell["connections"].values()]
    ends = Counter(net for nets in wires for net in nets)
    module["cells"] = {
        name: cell
        for name, cell in cells.items()
        if not _is_plain(cell) or ends[cell["connections"]["Q"][0]] > 1
    }


def _is_plain(cell: Cell) -> bool:
    """A flip-flop on the rising edge, with no enable and no reset."""
    if cell["type"] != "TRELLIS_FF":
        return False
    pins, parameters = cell["connections"], cell["parameters"]
    modes = [parameters[key].strip() for key in ("CLKMUX", "CEMUX", "LSRMUX")]
    return modes == ["CLK", "1", "LSR"] and pins["LSR"] == ["0"]
