"""The programmable logic as `pynq` gives it: the bitstream, its clock, and its memory."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .files import BITSTREAM, AcceleratorError

SHELL_CELL = "shell"
"""Its name in the block design, and so in the `.hwh` file."""
REMAKE = 'Run "nnef-fpga bitstream" on this build, and copy its whole deploy folder here.'

_REGISTER_BYTES = 0x1000
_DIVISORS = range(1, 64)
_ROUNDING_MHZ = 0.005
"""Clocks are named to two decimals."""
_LEAST_BUFFER_BYTES = 8192
"""XRT takes a buffer of one page from any memory, and a larger one from the contiguous pool."""

# The control registers of the HP ports of a Zynq-7000. Bit 0 makes a channel 32 bits wide.
_FIRST_PORT = 0xF800_8000
_CHANNEL_CONTROLS = (0x00, 0x14)


def ports_used(metadata: Mapping[str, Any]) -> list[int]:
    """The numbers of the processor's HP ports through which a design reaches DDR."""
    if "engine" in metadata:
        return list(metadata["engine"]["ports"])
    return [0, 2] if metadata["weights"] else [0]


class Fabric:
    """Loads the bitstream in `folder`. `registers` are the shell's."""

    def __init__(self, folder: Path, metadata: Mapping[str, Any]) -> None:
        import pynq

        self._pynq, self._board = pynq, metadata["board"]
        try:
            self._overlay = pynq.Overlay(str(folder / BITSTREAM))
        except Exception as error:  # What pynq raises depends on where a file is damaged.
            raise AcceleratorError(
                f"Cannot load {BITSTREAM} and its .hwh from {folder}: {error} {REMAKE}"
            ) from error
        self._loaded = self._last_load()
        self.device = str(self._overlay.device.name)

        # As an attribute of the overlay, a Verilog module can be hidden by a hierarchy of its name.
        cells = {name.partition("/")[0]: cell for name, cell in self._overlay.ip_dict.items()}
        if SHELL_CELL not in cells:
            raise AcceleratorError(f"{BITSTREAM} is not an nnef-fpga bitstream. {REMAKE}")
        self.registers = pynq.MMIO(cells[SHELL_CELL]["phys_addr"], _REGISTER_BYTES)
        if self._board["family"] == "zynq-7000":
            self._widen_ports(ports_used(metadata))

    def _widen_ports(self, ports: list[int]) -> None:
        """The boot image chose these widths, and `pynq` sets them only on an UltraScale+."""
        for port in ports:
            control = self._pynq.MMIO(_FIRST_PORT + port * _REGISTER_BYTES, _REGISTER_BYTES)
            for offset in _CHANNEL_CONTROLS:
                control.write(offset, control.read(offset) & ~1)

    def is_loaded(self) -> bool:
        """Whether no process has loaded a bitstream since. It touches none of the logic."""
        return bool(self._overlay.is_loaded()) and self._last_load() == self._loaded

    def _last_load(self) -> bytes:
        """The record that all processes share, with the bitstream's hash and the time.

        `load_global_state` would give the hash of what lies at the recorded path today.
        """
        record = Path(self._pynq.pl_server.global_state.STATE_DIR, "global_pl_state.json")
        return record.read_bytes() if record.exists() else b""

    @property
    def clock_mhz(self) -> float:
        return float(self._pynq.Clocks.fclk0_mhz)

    def set_clock(self, most_mhz: float) -> float:
        """Sets the fastest clock up to `most_mhz` that the boot image's PLL makes, and reads it."""
        clocks = self._pynq.Clocks
        clocks.set_pl_clk(0, _DIVISORS[-1], 1)
        least = self.clock_mhz * _DIVISORS[-1] / (most_mhz + _ROUNDING_MHZ)
        enough = [(a * b, b, a) for a in _DIVISORS for b in _DIVISORS if a * b >= least]
        if enough:
            _, second, first = min(enough)
            clocks.set_pl_clk(0, first, second)
        if self.clock_mhz > most_mhz + _ROUNDING_MHZ:
            raise AcceleratorError(
                f"The design needs {most_mhz:g} MHz or less, but this board makes "
                f"{self.clock_mhz:g} MHz."
            )
        return self.clock_mhz

    def allocate(self, size: int) -> Any:
        """Contiguous bytes that the shell can reach: at least `size`."""
        try:
            buffer = self._pynq.allocate((max(size, _LEAST_BUFFER_BYTES),), np.uint8)
        except (RuntimeError, MemoryError) as error:
            raise AcceleratorError(
                f"The board has no {size:,} contiguous bytes free: {error} Close other "
                "accelerators, or pass a smaller batch_size."
            ) from error
        address, reach = int(buffer.physical_address), self._board["reach"]
        if address + len(buffer) > reach:
            buffer.freebuffer()
            raise AcceleratorError(
                f"pynq gave a buffer at {address:#x}, but this design reaches only the addresses "
                f"below {reach:#x}. Give the board file the true ddr.size_mb, and build again."
            )
        return buffer
