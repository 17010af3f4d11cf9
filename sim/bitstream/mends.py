"""Rewrites the cells of a Yosys netlist that nextpnr would crash on, or handle badly."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

Cell = dict[str, Any]


def mend(module: dict[str, Any]) -> None:
    """Changes a module of Yosys's JSON in place. It computes what it did before."""
    for cell in module["cells"].values():
        if cell["type"] == "RAM64X1S":
            _as_dual_port(cell)
        elif cell["type"] == "RAMB36E1":
            _share_parity(cell)


def fresh_nets(module: dict[str, Any]) -> Iterator[int]:
    """Numbers that no net of the module has."""
    cells = module["cells"].values()
    named = [bit for net in module["netnames"].values() for bit in net["bits"]]
    wired = [bit for cell in cells for bits in cell["connections"].values() for bit in bits]
    return count(1 + max((bit for bit in named + wired if isinstance(bit, int)), default=1))


def keep_chains_whole(module: dict[str, Any]) -> None:
    """Takes a carry that logic reads from the next bit's sum, which is that carry xor its `S`.

    nextpnr would cut the chain there, and lead the carry through the fabric, for over 2 ns.
    """
    cells = module["cells"]
    reads = Counter(
        net
        for cell in cells.values()
        for port, nets in cell["connections"].items()
        if cell["port_directions"][port] == "input"
        for net in nets
    )
    fresh = fresh_nets(module)
    for name, cell in list(cells.items()):
        pins = cell["connections"]
        for bit in range(3) if cell["type"] == "CARRY4" and pins.get("O") else ():
            carry, total, select = pins["CO"][bit], pins["O"][bit + 1], pins["S"][bit + 1]
            if reads[carry] and any(reads[n] for n in pins["CO"][bit + 1 :] + pins["O"][bit + 1 :]):
                pins["CO"][bit] = next(fresh)
                cells[f"{name}$carry{bit}"] = _exclusive_or(total, select, carry)


def _exclusive_or(first: int, second: int | str, output: int) -> Cell:
    inputs = {"I0": [first]} | ({"I1": [second]} if isinstance(second, int) else {})
    return {
        "type": f"LUT{len(inputs)}",
        "parameters": {"INIT": "0110" if len(inputs) == 2 else "01" if second == "1" else "10"},
        "attributes": {},
        "port_directions": dict.fromkeys(inputs, "input") | {"O": "output"},
        "connections": inputs | {"O": [output]},
    }


def _as_dual_port(cell: Cell) -> None:
    """nextpnr's packer crashes on a RAM64X1S."""
    cell["type"] = "RAM64X1D"
    for pins in (cell["connections"], cell["port_directions"]):
        pins["DPO"] = pins.pop("O")
        pins |= {f"DPRA{bit}": pins[f"A{bit}"][:] for bit in range(6)}


def _share_parity(cell: Cell) -> None:
    """At a width of 9 the two halves take turns to hold the ninth bit, each from its own pin."""
    for port in "AB":
        if int(cell["parameters"].get(f"WRITE_WIDTH_{port}", "0"), 2) == 9:
            parity = cell["connections"][f"DIP{port}DIP"]
            parity[1] = parity[0]
