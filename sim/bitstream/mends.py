"""Rewrites the cells of a Yosys netlist that nextpnr would crash on or configure wrongly."""

from typing import Any

Cell = dict[str, Any]


def mend(module: dict[str, Any]) -> None:
    """Changes a module of Yosys's JSON in place. It computes what it did before."""
    for cell in module["cells"].values():
        if cell["type"] == "RAM64X1S":
            _as_dual_port(cell)
        elif cell["type"] == "RAMB36E1":
            _share_parity(cell)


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
