"""Writes a component as Verilog, with the contents of its ROMs in files of their own."""

import gc
import re
import time
from collections.abc import Callable, Mapping

from amaranth.back import rtlil
from amaranth.hdl import Fragment, Value, _ir, _nir
from amaranth.lib import wiring

from nnef_fpga.hw.emit.yosys import to_verilog

_INITIAL_VALUE = re.compile(r"^\s*attribute \\init .*\n", re.MULTILINE)
_MODULE = re.compile(r"^module \\?(?P<root>\w+).*?^endmodule\n", re.MULTILINE | re.DOTALL)
_ROM = re.compile(
    r'^ *\(\* rom_(?P<kind>file|words) = "(?P<contents>[^"]*)" \*\)\n'
    r"(?P<declaration>(?: *\(\*.*\n)* *reg (?:\[\d+:0\] )?(?P<name>\S+) +\[\d+:0\];\n)",
    re.MULTILINE,
)
_ROM_WRITE_PORT = re.compile(
    r"(?P<contents>^  initial \$readmemh.*\n)"
    r"(?P<port>  always .* begin\n    if .*\n      .* <= \d+'h0+;\n  end\n)",
    re.MULTILINE,
)
_BATCH_CHARACTERS = 4 << 20  # Of RTLIL for one call of Yosys, which is slow to start.
_QUIET_SECONDS = 3


class _ModuleEmitter(rtlil.ModuleEmitter):
    def emit_memory(self, cell_idx: int, cell: _nir.Memory) -> None:
        """Leaves the contents out: inline, they slow every later tool severalfold."""


def emit(component: wiring.Component, name: str) -> dict[str, str]:
    """`emit_all` for one component."""
    return emit_all({name: component})


def emit_all(
    components: Mapping[str, wiring.Component], progress: Callable[[str], None] | None = None
) -> dict[str, str]:
    """For each component `NAME.v`, and for each ROM `NAME.PATH.mem`: one hexadecimal word a line.

    Submodules are named `NAME.PATH`. No register and no RAM has an initial value, so whatever a
    reset does not set starts random in simulation. A ROM with `rom_words` stays in the Verilog.
    """
    files: dict[str, str] = {}
    batch: dict[str, str] = {}
    told = time.monotonic()
    for done, (name, component) in enumerate(components.items(), 1):
        batch[name], roms = _elaborate(component, name)
        files |= roms
        if done == len(components) or sum(map(len, batch.values())) > _BATCH_CHARACTERS:
            files |= _to_verilog(batch)
            batch = {}
        if progress and time.monotonic() > told + _QUIET_SECONDS:
            progress(f"Generating Verilog: {done:,} of {len(components):,} modules")
            told = time.monotonic()
    return files


def _elaborate(component: wiring.Component, name: str) -> tuple[str, dict[str, str]]:
    """The component's RTLIL, and the files of its ROMs."""
    # Amaranth makes millions of small objects that live until the end. Searching them for cycles
    # over and over would take a quarter of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        netlist = _ir.build_netlist(Fragment.get(component, None), _ports(component), name=name)
        _drop_lane_wires(netlist)
        roms = _take_roms(netlist)
        return _INITIAL_VALUE.sub("", _rtlil(netlist)), roms
    finally:
        if collecting:
            gc.enable()


def _to_verilog(designs: Mapping[str, str]) -> dict[str, str]:
    text = to_verilog("\n".join(designs.values()))
    text = text.replace("\r\n", "\n")
    text = _ROM.sub(_with_contents, text)
    # Only Yosys needs a ROM to look like a RAM; Vivado would spend more LUTs on that.
    text = _ROM_WRITE_PORT.sub(r"\g<contents>`ifdef YOSYS\n\g<port>`endif\n", text)
    files = {f"{name}.v": "" for name in designs}
    for module in _MODULE.finditer(text):
        files[f"{module['root']}.v"] += module[0]
    return files


def _with_contents(rom: re.Match[str]) -> str:
    name, contents = rom["name"], rom["contents"]
    if rom["kind"] == "file":
        return f'{rom["declaration"]}  initial $readmemh("{contents}", {name} );\n'
    words = " ".join(f"{name} [{n}]={word};" for n, word in enumerate(contents.split()))
    return f"{rom['declaration']}  initial begin {words} end\n"


def _ports(component: wiring.Component) -> dict[str, tuple[Value, _ir.PortDirection]]:
    directions = {wiring.In: _ir.PortDirection.Input, wiring.Out: _ir.PortDirection.Output}
    return {
        "__".join(map(str, path)): (Value.cast(value), directions[member.flow])
        for path, member, value in component.signature.flatten(component)
    }


def _drop_lane_wires(netlist: _nir.Netlist) -> None:
    """Amaranth gives each lane a wire, whose name `payload[0]` is also that of the beat's bit."""
    for fields in netlist.signal_fields.values():
        for path in [path for path in fields if path and isinstance(path[0], int)]:
            del fields[path]


def _take_roms(netlist: _nir.Netlist) -> dict[str, str]:
    written = {cell.memory for cell in netlist.cells if isinstance(cell, _nir.SyncWritePort)}
    files = {}
    for index, cell in enumerate(netlist.cells):
        if not isinstance(cell, _nir.Memory) or not cell.width:
            continue
        if "rom_words" in cell.attributes:
            words = " ".join(f"{cell.width}'h{word:x}" for word in cell.init)
            cell.attributes = {**cell.attributes, "rom_words": words}
        elif index not in written or "rom_file" in cell.attributes:
            file = ".".join((*netlist.modules[cell.module_idx].name, cell.name, "mem"))
            cell.attributes = {**cell.attributes, "rom_file": file}
            digits, mask = -(-cell.width // 4), (1 << cell.width) - 1
            files[file] = "".join(f"{word & mask:0{digits}x}\n" for word in cell.init)
    return files


def _rtlil(netlist: _nir.Netlist) -> str:
    empty = rtlil.EmptyModuleChecker(netlist)
    design = rtlil.Design(emit_src=False)
    names = rtlil._ast.SignalDict()
    for index, module in enumerate(netlist.modules):
        if not empty.is_empty(index):
            builder = design.module(".".join(module.name))
            _ModuleEmitter(builder, netlist, module, names, empty_checker=empty).emit()
    return str(design)
