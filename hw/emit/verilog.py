"""Writes a component as Verilog, with the contents of its ROMs in files of their own."""

import re
from collections.abc import Mapping

from amaranth.back import rtlil, verilog
from amaranth.hdl import Fragment, Value, _ir, _nir
from amaranth.lib import wiring

_INITIAL_VALUE = re.compile(r"^\s*attribute \\init .*\n", re.MULTILINE)
_MODULE = re.compile(r"^module \\?(?P<root>\w+).*?^endmodule\n", re.MULTILINE | re.DOTALL)
_ROM = re.compile(
    r'^ *\(\* rom_file = (?P<file>"[^"]*") \*\)\n'
    r"(?P<declaration>(?: *\(\*.*\n)* *reg (?:\[\d+:0\] )?(?P<name>\S+) +\[\d+:0\];\n)",
    re.MULTILINE,
)


class _ModuleEmitter(rtlil.ModuleEmitter):
    def emit_memory(self, cell_idx: int, cell: _nir.Memory) -> None:
        """Leaves the contents out: inline, they slow every later tool severalfold."""


def emit(component: wiring.Component, name: str) -> dict[str, str]:
    """`emit_all` for one component."""
    return emit_all({name: component})


def emit_all(components: Mapping[str, wiring.Component]) -> dict[str, str]:
    """For each component `NAME.v`, and for each ROM `NAME.PATH.mem`: one hexadecimal word a line.

    Submodules are named `NAME.PATH`. No register and no RAM has an initial value, so whatever a
    reset does not set starts random in simulation.
    """
    files = {f"{name}.v": "" for name in components}
    designs = []
    for name, component in components.items():
        netlist = _ir.build_netlist(Fragment.get(component, None), _ports(component), name=name)
        files |= _take_roms(netlist)
        designs.append(_INITIAL_VALUE.sub("", _rtlil(netlist)))
    # One call for all, since Yosys is slow to start.
    text = verilog._convert_rtlil_text("\n".join(designs), strip_internal_attrs=True)
    text = text.replace("\r\n", "\n")
    text = _ROM.sub(r"\g<declaration>  initial $readmemh(\g<file>, \g<name> );\n", text)
    for module in _MODULE.finditer(text):
        files[f"{module['root']}.v"] += module[0]
    return files


def _ports(component: wiring.Component) -> dict[str, tuple[Value, _ir.PortDirection]]:
    directions = {wiring.In: _ir.PortDirection.Input, wiring.Out: _ir.PortDirection.Output}
    return {
        "__".join(map(str, path)): (Value.cast(value), directions[member.flow])
        for path, member, value in component.signature.flatten(component)
    }


def _take_roms(netlist: _nir.Netlist) -> dict[str, str]:
    written = {cell.memory for cell in netlist.cells if isinstance(cell, _nir.SyncWritePort)}
    files = {}
    for index, cell in enumerate(netlist.cells):
        if not isinstance(cell, _nir.Memory) or not cell.width:
            continue
        if index not in written or "rom_file" in cell.attributes:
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
