"""Corrects the settings that nextpnr 0.11.1 writes wrongly to FASM, or leaves out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nnef_fpga.sim.bitstream.signoff.routed import GROUND, SUPPLY, Cell, Routed, settings
from nnef_fpga.sim.bitstream.xray.database import Database

_Change = tuple[str, str | None]
"""A feature, and what follows it on its line; None if it is to be off."""

_DSP_BUSES = re.compile(r"(ALUMODE|INMODE|OPMODE)(\d)")


def corrected(
    fasm: Iterable[str], module: Mapping[str, Any], design: Routed, database: Database
) -> list[str]:
    """The lines of `fasm`, put right. `module` is the netlist that nextpnr was given."""
    changes = dict(_luts(module, design))
    for cell in design.cells.values():
        if cell.kind.startswith("DSP48E1"):
            changes.update(_dsp(cell, database))
        elif cell.kind.startswith("RAMB"):
            changes.update(_block_ram(cell))
    return _changed(fasm, changes)


def rerouted(fasm: Iterable[str], features: Mapping[str, bool]) -> list[str]:
    """The lines of `fasm` with those features on or off."""
    return _changed(fasm, {name: "" if on else None for name, on in features.items()})


def _changed(fasm: Iterable[str], changes: Mapping[str, str | None]) -> list[str]:
    kept = [line for line in fasm if line.partition(" ")[0] not in changes]
    return kept + [name + value for name, value in changes.items() if value is not None]


def _luts(module: Mapping[str, Any], design: Routed) -> Iterator[_Change]:
    halves: dict[str, dict[str, str]] = {}
    for cell in design.cells.values():
        if cell.kind == "SLICE_LUTX":
            table = _memory_table(cell, module) if cell.is_lut_memory else _logic_table(cell)
            if table:
                place = f"{cell.tile.name}.{cell.slice_kind}_X{cell.site[7]}.{cell.bel[0]}LUT"
                halves.setdefault(place, {})[cell.bel[1]] = table
    for place, tables in halves.items():
        digits = (
            tables.get("5", tables.get("6", ""))[:32] + tables.get("6", tables.get("5", ""))[32:]
        )
        yield f"{place}.INIT[63:0]", f" = 64'b{digits[::-1]}"


def _logic_table(cell: Cell) -> str:
    """nextpnr mixes up the inputs of a LUT if the router brings two of them in on one pin."""
    digits = cell.parameters["INIT"][::-1].replace("x", "0").ljust(64, "0")
    rows = [0]
    for pin in range(1, 7):
        inputs = re.findall(r"I(\d)", cell.attributes.get(f"X_ORIG_PORT_A{pin}", ""))
        weight = sum(1 << int(n) for n in set(inputs))
        rows += [row | weight for row in rows]
    return "".join(digits[row] for row in rows)


def _memory_table(cell: Cell, module: Mapping[str, Any]) -> str | None:
    """nextpnr leaves every RAM32M and RAM64M empty."""
    memory = module["cells"][cell.name.rpartition("/")[0]]
    if memory["type"] not in ("RAM32M", "RAM64M"):
        return None
    digits = memory["parameters"].get(f"INIT_{cell.bel[0]}", "").replace("x", "0").zfill(64)[::-1]
    return digits if memory["type"] == "RAM64M" else digits[0::2] + digits[1::2]


def _dsp(cell: Cell, database: Database) -> Iterator[_Change]:
    given, unit = settings(cell.parameters), f"DSP_{cell.site[-1]}"
    prefix = f"{cell.tile.name}.DSP48.{unit}"
    for port in "AB":
        # nextpnr sets this only without a register, so that one would cascade from the wrong one.
        early = given.get(f"{port}REG") == "2" and given.get(f"{port}CASCREG", "1") == "1"
        yield f"{prefix}.Z{port}REG_2_{port}CASCREG_1", None if early else ""
    if "MASK" not in given:
        yield f"{prefix}.MASK[45:0]", f" = 46'b{'1' * 46}"
    for pin, net in cell.inputs.items():
        # nextpnr routes a one to these pins and inverts it for a zero. On silicon that gives wrong
        # products. Vivado uses the pins' own ties and no inverter.
        if (match := _DSP_BUSES.fullmatch(pin)) and net.name in (GROUND, SUPPLY):
            bus, n = match[1], int(match[2])
            inverted = int(given.get(f"IS_{bus}_INVERTED", 0)) >> n & 1
            inverted |= given.get(f"IS_{bus}[{n}]_INVERTED") == "1"
            level = "VCC" if (net.name == SUPPLY) != inverted else "GND"
            tie = f"{unit}_{pin}.DSP_{level}_{cell.tile.kind[-1]}"
            if tie in database.features(cell.tile.kind):
                yield f"{cell.tile.name}.{tie}", ""
                yield f"{prefix}.ZIS_{bus}_INVERTED[{n}]", ""


def _block_ram(cell: Cell) -> Iterator[_Change]:
    given = settings({name: text for name, text in cell.parameters.items() if len(text) < 256})
    whole = cell.kind.startswith("RAMB36")
    for port in "AB":
        for way in ("READ", "WRITE"):
            # Without this a RAMB36 of width 1 is one of width 2, and one of 9 loses its ninth bit.
            if whole and given.get(f"{way}_WIDTH_{port}") in ("1", "9"):
                yield f"{cell.tile.name}.RAMB36.BRAM36_{way}_WIDTH_{port}_1", ""
        mode = given.get(f"WRITE_MODE_{port}", "WRITE_FIRST")
        if given.get("RAM_MODE") == "SDP" and mode == "WRITE_FIRST":
            # As Vivado does: the port that writes has no output here.
            for half in "01" if whole else cell.site[-1]:
                yield f"{cell.tile.name}.RAMB18_Y{half}.WRITE_MODE_{port}_NO_CHANGE", ""
