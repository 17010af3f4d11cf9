"""Writes the netlist of a bitstream as Verilog that stands in for the shell's own.

Simulating that checks synthesis, and all that we do to the netlist before nextpnr has it.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nnef_fpga.boards.processors import engine_masters, layer_masters
from nnef_fpga.boards.zynq7000 import TOP
from nnef_fpga.hw.manifest import SHELL
from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream.signoff.routed import settings

Cell = Mapping[str, Any]

_BUSES = {("MAXIGP0", "s_axi")} | {
    (f"SAXIHP{master.port}", master.prefix)
    for master in (*layer_masters(streams_weights=True), *engine_masters(ports=4, port_bytes=8))
}
"""The processor's ports, each with the names that the shell may have for it."""
_PORT = re.compile(r"^  (input|output) (?:\[(\d+):0\] )?(\w+);", re.MULTILINE)
_CLOCKS = {"A": "CLKARDCLK", "B": "CLKBWRCLK"}
_ENABLES = {"A": "ENARDEN", "B": "ENBWREN"}
_ADDRESSES = {"A": "ADDRARDADDR", "B": "ADDRBWRADDR"}
_WRITES = {"A": "WEA", "B": "WEBWE"}
_RESETS = {"A": "RSTRAMARSTRAM", "B": "RSTRAMB"}


def replace_rtl(rtl: Path, netlist: bytes, progress: tools.Progress = tools.to_stderr) -> None:
    """Puts the gates of a netlist's JSON in place of the Verilog in `rtl`, a copy of a build's."""
    modules = json.loads(netlist)["modules"]
    files = verilog(modules[TOP], (rtl / f"{SHELL}.v").read_text("utf-8"), progress)
    for path in rtl.glob("*.v"):
        path.unlink()
    for name, text in files.items():
        (rtl / name).write_text(text, "utf-8")


def verilog(
    netlist: Mapping[str, Any], shell: str, progress: tools.Progress = tools.to_stderr
) -> dict[str, str]:
    """The files for `rtl/`. `netlist` is the top module, and `shell` the Verilog that it replaces.

    The processor's pins become the shell's ports again. Yosys's own models stand for the cells,
    but for block RAMs, of which it has none, and for LUTs and flip-flops, which compile sooner
    as plain statements.
    """
    cells = list(netlist["cells"].values())
    ports = _PORT.findall(shell[shell.index(f"module {SHELL}") :].partition("endmodule")[0])
    nets = {bit for cell in cells for bits in cell["connections"].values() for bit in bits}
    lines = [
        f"module {SHELL} ({', '.join(name for _, _, name in ports)});",
        *(f"{way} [{last or 0}:0] {name};" for way, last, name in ports),
        *(f"wire n{net};" for net in sorted(net for net in nets if isinstance(net, int))),
    ]
    modelled = set()
    for number, cell in enumerate(cells):
        kind, pins = cell["type"], cell["connections"]
        if kind == "PS7":
            lines += _processor(pins, {name: way for way, _, name in ports})
        elif kind == "BUFG":
            lines.append(f"assign {_bus(pins['O'])} = aclk;")
        elif re.fullmatch(r"LUT\d", kind):
            row = _bus([pins[f"I{n}"][0] for n in range(int(kind[3]))])
            lines.append(
                f"assign {_bus(pins['O'])} = {_value(cell['parameters']['INIT'])} >> {row};"
            )
        elif kind in ("FDRE", "FDSE") and not any("INVERTED" in n for n in cell["parameters"]):
            lines += _flip_flop(f"c{number}", cell)
        elif kind.startswith("RAMB"):
            lines += _block_ram(f"c{number}", cell)
        else:
            modelled.add(kind)
            given = ", ".join(
                f".{name}({_value(text)})" for name, text in cell["parameters"].items()
            )
            wired = ", ".join(f".{name}({_bus(bits)})" for name, bits in pins.items() if bits)
            lines.append(f"{kind} {f'#({given})' if given else ''} c{number} ({wired});")
    shell = "\n".join([*lines, "endmodule", ""])
    return {f"{SHELL}.v": shell, "cells.v": _models(modelled, progress)}


def _bus(bits: Sequence[int | str]) -> str:
    names = [f"n{bit}" if isinstance(bit, int) else f"1'b{bit}" for bit in reversed(bits)]
    return names[0] if len(names) == 1 else f"{{{', '.join(names)}}}"


def _value(text: str) -> str:
    """An undefined bit is zero, as in the bitstream."""
    if text.strip("01x") or not text:
        return f'"{text.strip()}"'
    return f"{len(text)}'h{int(text.replace('x', '0'), 2):x}"


def _processor(pins: Mapping[str, Sequence[int | str]], ways: Mapping[str, str]) -> Iterator[str]:
    yield f"assign {_bus(pins['FCLKRESETN'][:1])} = aresetn;"
    # The top level draws the reset out. A processor takes far longer to start, but a harness not.
    yield "reg [4:0] waited; wire started = waited[4];"
    yield "always @(posedge aclk) waited <= aresetn ? waited + !started : 0;"
    for pin, bits in pins.items():
        names = {f"{prefix}_{pin[7:].lower()}" for bus, prefix in _BUSES if bus == pin[:7]}
        for port in names & ways.keys() if bits else ():
            ends = (port, _bus(bits)) if ways[port] == "output" else (_bus(bits), port)
            held = " && started" * (pin.startswith("MAXI") and pin.endswith(("VALID", "READY")))
            yield "assign {} = {}{};".format(*ends, held)


def _flip_flop(name: str, cell: Cell) -> Iterator[str]:
    pins = {port: _bus(bits) for port, bits in cell["connections"].items()}
    reset, value = (pins["R"], 0) if cell["type"] == "FDRE" else (pins["S"], 1)
    yield f"reg {name} = {_value(cell['parameters'].get('INIT', '0'))};"
    yield f"assign {pins['Q']} = {name};"
    yield (
        f"always @(posedge {pins['C']}) if ({reset}) {name} <= {value}; "
        f"else if ({pins['CE']}) {name} <= {pins['D']};"
    )


def _block_ram(name: str, cell: Cell) -> Iterator[str]:
    """As UG473 describes it. A word that is read while the other port writes it comes out wrong."""
    parameters, pins = cell["parameters"], cell["connections"]
    given = settings({key: text for key, text in parameters.items() if len(text) < 256})
    unknown = ("DOA_REG", "DOB_REG", "INIT_A", "INIT_B", "SRVAL_A", "SRVAL_B")
    if any(given.get(key, "0") != "0" for key in unknown):
        raise CheckError(f"A {cell['type']} sets one of {', '.join(unknown)}.")
    halves = 2 if cell["type"] == "RAMB36E1" else 1

    def width(way: str, port: str) -> int:
        return int(given.get(f"{way}_WIDTH_{port}", 0))

    def word(way: str, port: str) -> str:
        bits = width(way, port)
        skipped = (bits - bits // 9).bit_length() - 1
        return _bus(pins[_ADDRESSES[port]][skipped : 13 + halves])

    def data(pattern: str, port: str, bits: int) -> list[int | str]:
        """The widest words take the pins of both ports."""
        ports = "AB" if bits == 36 * halves else port
        return [bit for each in ports for bit in pins[pattern.format(each)]]

    for array, rows, inputs, outputs in (
        ("", 64, "DI{}DI", "DO{}DO"),
        ("P", 8, "DIP{}DIP", "DOP{}DOP"),
    ):
        digits = (
            parameters.get(f"INIT{array}_{row:02X}", "").zfill(256) for row in range(rows * halves)
        )
        memory = f"{name}_memory{array}"
        contents = _value("".join(reversed(list(digits))))
        yield f"reg [{256 * rows * halves - 1}:0] {memory} = {contents};"
        for port, other in ("AB", "BA"):
            edge = (
                f"always @(posedge {_bus(pins[_CLOCKS[port]])}) if ({_bus(pins[_ENABLES[port]])})"
            )
            bits = width("WRITE", port)
            if size := bits // 9 if array else bits - bits // 9:
                lanes = max(bits // 9, 1)
                step, written = size // lanes, data(inputs, port, bits)
                for lane in range(lanes):
                    place = f"{memory}[{word('WRITE', port)} * {size} + {lane * step} +: {step}]"
                    value = _bus(written[lane * step : (lane + 1) * step])
                    yield f"{edge} if ({_bus([pins[_WRITES[port]][lane]])}) {place} <= {value};"
            bits = width("READ", port)
            if size := bits // 9 if array else bits - bits // 9:
                latch, clash = f"{name}_{port}{array}", "1'b0"
                if width("WRITE", other) == bits and given[f"WRITE_MODE_{other}"] != "READ_FIRST":
                    writes = f"{_bus(pins[_ENABLES[other]])} && {_bus(pins[_WRITES[other]][:1])}"
                    clash = f"{writes} && {word('WRITE', other)} == {word('READ', port)}"
                held = f"{memory}[{word('READ', port)} * {size} +: {size}]"
                yield f"reg [{size - 1}:0] {latch} = 0;"
                yield f"assign {_bus(data(outputs, port, bits)[:size])} = {latch};"
                reset = _bus(pins[_RESETS[port]])
                yield f"{edge} {latch} <= {reset} ? 0 : {clash} ? ~{held} : {held};"


def _models(kinds: set[str], progress: tools.Progress) -> str:
    yosys = tools.require("yosys", progress).path.resolve()
    library = (yosys.parents[1] / "share/yosys/xilinx/cells_sim.v").read_text("utf-8")
    modules = re.finditer(r"^module (\w+)\b.*?^endmodule\n", library, re.MULTILINE | re.DOTALL)
    return "\n".join(module[0] for module in modules if module[1] in kinds)
