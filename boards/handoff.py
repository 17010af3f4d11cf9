"""The `.hwh` file from which `pynq` learns of a bitstream that Vivado did not make.

`pynq` takes from it the shell's address, and the divisors that it gives the clocks before it loads
the bitstream. On an UltraScale+ it also sets the widths of the ports that the file names.
"""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nnef_fpga.boards.board import Family
from nnef_fpga.boards.driver import SHELL_CELL
from nnef_fpga.boards.processors import PROCESSORS, Settings

HANDOFF = "accelerator.hwh"

_SHELL_ADDRESS = {"zynq-7000": 0x4000_0000, "zynq-ultrascale+": 0xA000_0000}
_SHELL_BYTES = 0x1000
_CLOCK_PARAMETERS: Mapping[Family, tuple[str, str]] = {
    "zynq-7000": ("PCW_FPGA_FCLK{}_ENABLE", "PCW_FCLK{}_PERIPHERAL_DIVISOR{}"),
    "zynq-ultrascale+": ("PSU__FPGA_PL{}_ENABLE", "PSU__CRL_APB__PL{}_REF_CTRL__DIVISOR{}"),
}
_MOST_DIVISOR = 63


def handoff(family: Family, clock_mhz: float, pll_mhz: float = 1000) -> str:
    """With divisors that make at most `clock_mhz` of `pll_mhz`. The driver then sets its own."""
    ps = PROCESSORS[family]
    enable, divisor = _CLOCK_PARAMETERS[family]
    product = math.ceil(round(pll_mhz / clock_mhz, 2))
    second = math.ceil(product / _MOST_DIVISOR)
    clocks: dict[str, int] = {}
    for clock in range(4):
        clocks[enable.format(clock)] = int(clock == 0)
        clocks[divisor.format(clock, 0)] = math.ceil(product / second)
        clocks[divisor.format(clock, 1)] = second

    root = Element("EDKSYSTEM")
    SubElement(root, "SYSTEMINFO", NAME="system")
    SubElement(root, "EXTERNALPORTS")
    modules = SubElement(root, "MODULES")
    processor = _module(modules, "ps", f"ip:{ps.kind}:1.0", clocks, ps.control.bus, "MASTER")
    processor.set("IS_PL", "FALSE")
    _module(modules, SHELL_CELL, "module_ref:nnef_shell:1.0", {}, "s_axi", "SLAVE")
    SubElement(
        SubElement(processor, "MEMORYMAP"),
        "MEMRANGE",
        ADDRESSBLOCK="reg0",
        BASEVALUE=f"{_SHELL_ADDRESS[family]:#x}",
        HIGHVALUE=f"{_SHELL_ADDRESS[family] + _SHELL_BYTES - 1:#x}",
        INSTANCE=SHELL_CELL,
        MASTERBUSINTERFACE=ps.control.bus,
        MEMTYPE="REGISTER",
        SLAVEBUSINTERFACE="s_axi",
    )
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _module(
    parent: Element, name: str, kind: str, settings: Settings, bus: str, role: str
) -> Element:
    module = SubElement(
        parent,
        "MODULE",
        INSTANCE=name,
        FULLNAME=f"/{name}",
        MODTYPE=kind.split(":")[1],
        VLNV=f"xilinx.com:{kind}",
    )
    parameters = SubElement(module, "PARAMETERS")
    for key, value in settings.items():
        SubElement(parameters, "PARAMETER", NAME=key, VALUE=str(value))
    buses = SubElement(module, "BUSINTERFACES")
    SubElement(buses, "BUSINTERFACE", NAME=bus, TYPE=role, VLNV="xilinx.com:interface:aximm:1.0")
    return module
