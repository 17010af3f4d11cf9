"""Vivado's names for the processing system of each family, and our settings of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from nnef_fpga.boards.board import Board, Family

Settings = Mapping[str, str | int]


@dataclass(frozen=True)
class AxiPort:
    """The bus and its clock pin exist once `settings` are made."""

    bus: str
    clock: str
    settings: Settings


@dataclass(frozen=True)
class Master:
    """A bus from the shell, whose signals start with `prefix`, to the HP port of number `port`."""

    prefix: str
    port: int
    data_bits: int = 64
    writes: bool = True


_PORT_ORDER = (0, 2, 1, 3)
"""HP0 and HP2 share no port of the DDR controller, on either family."""


def layer_masters(streams_weights: bool, port_bits: int = 64) -> tuple[Master, ...]:
    """Of a design with one block a layer: one for the frames, and perhaps one for the weights."""
    frames, weights = Master("m_axi", 0, port_bits), Master("m_axi_weights", 2, writes=False)
    return (frames, weights) if streams_weights else (frames,)


def engine_masters(ports: int, port_bytes: int) -> tuple[Master, ...]:
    """Of a shared engine."""
    return tuple(
        Master(f"m_axi{number or ''}", port, 8 * port_bytes)
        for number, port in enumerate(_PORT_ORDER[:ports])
    )


@dataclass(frozen=True)
class Processor:
    """`control` reaches the registers, and `data` are the HP ports to DDR, by number."""

    kind: str
    clock: str
    reset: str
    timed_clock: str
    frequency: str
    settings: Settings
    external: tuple[str, ...]
    control: AxiPort
    data: tuple[AxiPort, ...]


def _zynq_port(index: int) -> AxiPort:
    bus = f"S_AXI_HP{index}"
    return AxiPort(bus, f"{bus}_ACLK", {f"PCW_USE_{bus}": 1, f"PCW_{bus}_DATA_WIDTH": 64})


def _ultrascale_port(index: int) -> AxiPort:
    """PYNQ's boot images expect ports of 128 bits."""
    settings = {f"PSU__USE__S_AXI_GP{index + 2}": 1, f"PSU__SAXIGP{index + 2}__DATA_WIDTH": 128}
    return AxiPort(f"S_AXI_HP{index}_FPD", f"saxihp{index}_fpd_aclk", settings)


PROCESSORS: Mapping[Family, Processor] = {
    "zynq-7000": Processor(
        kind="processing_system7",
        clock="FCLK_CLK0",
        reset="FCLK_RESET0_N",
        timed_clock="clk_fpga_0",
        frequency="PCW_FPGA0_PERIPHERAL_FREQMHZ",
        settings={"PCW_EN_CLK0_PORT": 1, "PCW_EN_RST0_PORT": 1},
        external=("DDR", "FIXED_IO"),
        control=AxiPort("M_AXI_GP0", "M_AXI_GP0_ACLK", {"PCW_USE_M_AXI_GP0": 1}),
        data=tuple(map(_zynq_port, range(4))),
    ),
    "zynq-ultrascale+": Processor(
        kind="zynq_ultra_ps_e",
        clock="pl_clk0",
        reset="pl_resetn0",
        timed_clock="clk_pl_0",
        frequency="PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ",
        settings={
            "PSU__FPGA_PL0_ENABLE": 1,
            "PSU__USE__FABRIC__RST": 1,
            "PSU__CRL_APB__PL0_REF_CTRL__SRCSEL": "IOPLL",
            "PSU__USE__M_AXI_GP1": 0,
            "PSU__USE__M_AXI_GP2": 0,
        },
        external=(),
        control=AxiPort(
            "M_AXI_HPM0_FPD",
            "maxihpm0_fpd_aclk",
            {"PSU__USE__M_AXI_GP0": 1, "PSU__MAXIGP0__DATA_WIDTH": 128},
        ),
        data=tuple(map(_ultrascale_port, range(4))),
    ),
}

_PLAIN_DDR_MB = 512
"""What a Zynq-7000 with no board preset maps. The most that one can have is twice that."""


def reach(board: Board) -> int:
    """The shell's masters reach the DDR below this address."""
    if board.family == "zynq-ultrascale+":
        return 1 << 40
    plain = board.ddr.size_mb is not None and board.ddr.size_mb <= _PLAIN_DDR_MB
    return _PLAIN_DDR_MB << (20 if plain else 21)


def ddr_settings(board: Board) -> Settings:
    """With these, Vivado maps all of `reach`. The real DDR is set up by the boot image alone."""
    if board.family == "zynq-ultrascale+":
        # Any size above 2 GB opens the whole of the high window.
        return {
            "PSU__DDRC__DRAM_WIDTH": "16 Bits",
            "PSU__DDRC__DEVICE_CAPACITY": "8192 MBits",
            "PSU__DDRC__BG_ADDR_COUNT": 1,
            "PSU__DDRC__ROW_ADDR_COUNT": 16,
            "PSU__DDR_HIGH_ADDRESS_GUI_ENABLE": 1,
            "PSU__HIGH_ADDRESS__ENABLE": 1,
        }
    if reach(board) == _PLAIN_DDR_MB << 20:
        return {}
    return {
        "PCW_UIPARAM_DDR_PARTNO": "MT41J256M16 RE-125",
        "PCW_DDR_RAM_HIGHADDR": f"0x{reach(board) - 1:X}",
    }
