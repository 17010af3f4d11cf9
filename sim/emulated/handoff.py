"""The least `.hwh` from which `pynq` learns of the block design that the Vivado script makes."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

from nnef_fpga.boards.accelerator import CORE_CELL, DMA_CELL
from nnef_fpga.boards.board import Family
from nnef_fpga.boards.processors import DMA_SETTINGS, PROCESSORS, Settings
from nnef_fpga.hw.manifest import TOP

_FIRST_ADDRESS = {"zynq-7000": 0x4000_0000, "zynq-ultrascale+": 0xA000_0000}
_CELL_BYTES = 0x1000
_CLOCK_PARAMETERS: Mapping[Family, tuple[str, str]] = {
    "zynq-7000": ("PCW_FPGA_FCLK{}_ENABLE", "PCW_FCLK{}_PERIPHERAL_DIVISOR{}"),
    "zynq-ultrascale+": ("PSU__FPGA_PL{}_ENABLE", "PSU__CRL_APB__PL{}_REF_CTRL__DIVISOR{}"),
}
_VIVADO_PLL_MHZ = 1200
"""Not the boot image's, as on a board: a driver that does not set the clock gets a wrong one."""


def handoff(family: Family, clock_mhz: float) -> str:
    ps = PROCESSORS[family]
    enable, divisor = _CLOCK_PARAMETERS[family]
    clocks: dict[str, int] = {}
    for clock in range(4):
        clocks[enable.format(clock)] = int(clock == 0)
        clocks[divisor.format(clock, 0)] = min(max(round(_VIVADO_PLL_MHZ / clock_mhz), 1), 63)
        clocks[divisor.format(clock, 1)] = 1

    root = Element("EDKSYSTEM")
    SubElement(root, "SYSTEMINFO", NAME="system")
    SubElement(root, "EXTERNALPORTS")
    modules = SubElement(root, "MODULES")
    processor = _module(modules, "ps", f"ip:{ps.kind}:1.0", clocks, ps.control.bus, "MASTER")
    processor.set("IS_PL", "FALSE")
    memory_map = SubElement(processor, "MEMORYMAP")
    cells: list[tuple[str, str, Settings, str]] = [
        (CORE_CELL, f"module_ref:{TOP}:1.0", {}, "s_axi"),
        (DMA_CELL, "ip:axi_dma:7.1", DMA_SETTINGS, "S_AXI_LITE"),
    ]
    for index, (name, kind, settings, bus) in enumerate(cells):
        _module(modules, name, kind, settings, bus, "SLAVE")
        start = _FIRST_ADDRESS[family] + index * 0x10000
        SubElement(
            memory_map,
            "MEMRANGE",
            ADDRESSBLOCK="Reg",
            BASEVALUE=f"{start:#x}",
            HIGHVALUE=f"{start + _CELL_BYTES - 1:#x}",
            INSTANCE=name,
            MASTERBUSINTERFACE=ps.control.bus,
            MEMTYPE="REGISTER",
            SLAVEBUSINTERFACE=bus,
        )
    return tostring(root, encoding="unicode")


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
