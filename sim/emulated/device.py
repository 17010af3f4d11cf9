"""A `pynq` device whose programmable logic is the design in Verilator."""

from __future__ import annotations

import json
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pynq
from pynq.buffer import PynqBuffer
from pynq.metadata.runtime_metadata_parser import RuntimeMetadataParser
from pynq.pl_server import global_state
from pynq.pl_server.embedded_device import EmbeddedDevice
from pynqmetadata.frontends import Metadata

from nnef_fpga.boards import driver
from nnef_fpga.sim.emulated import SETTINGS_VARIABLE
from nnef_fpga.sim.emulated.memory import Memory
from nnef_fpga.sim.rtl.harness import Harness

_STATUS, _TRANSFER_CONTROL, _TRANSFER_STATUS = 0x08, 0x40, 0x44
_UNDER_WAY = 0b11
_CYCLES_A_POLL = 500
_CONTIGUOUS = {
    "zynq-7000": (0x1600_0000, 128 << 20),
    "zynq-ultrascale+": (0x8_6000_0000, 512 << 20),
}
"""Where buffers start, and how many bytes there are. Some lie above 4 GB on a 64-bit board."""
_HP_CONTROLS = {
    port: (0xF800_8000 + 0x1000 * port, 0xF800_8014 + 0x1000 * port) for port in range(4)
}

# As a boot image may leave them: the PLLs' multipliers, the divisors, and HP ports of 32 bits.
_BOOT_REGISTERS = {
    "zynq-7000": {
        0xF8000100: 26 << 12,
        0xF8000108: 20 << 12,
        0xF8000120: 2 << 8,
        **dict.fromkeys(range(0xF8000170, 0xF80001B0, 0x10), 2 << 20 | 5 << 8),
        **{address: 1 for port in _HP_CONTROLS.values() for address in port},
    },
    "zynq-ultrascale+": {
        0xFD1A0020: 1 << 16 | 72 << 8,
        0xFD1A0060: 1 << 8,
        0xFF5E0020: 1 << 16 | 90 << 8,
        **dict.fromkeys(range(0xFF5E00C0, 0xFF5E00D0, 4), 1 << 16 | 15 << 8),
    },
}


class SimulatedBoard(pynq.Device):
    """Whatever bitstream is named, loading it starts the build's Verilog afresh.

    Time passes when the driver waits for the hardware. `harness` can inject faults.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__("simulated")
        family = settings["family"]
        self.name = f"simulated {settings['name']}"
        self.arch = pynq.ps.ZYNQ_ARCH if family == "zynq-7000" else pynq.ps.ZU_ARCH
        self.capabilities = {"REGISTER_RW": True}
        self.timestamp = ""
        self.memory = Memory(*_CONTIGUOUS[family])
        self.system_registers = dict(_BOOT_REGISTERS[family])
        self._settings = settings
        self._shell = range(0)

    def get_bitfile_metadata(self, bitfile_name: str) -> Any:
        return RuntimeMetadataParser(Metadata(input=self._settings["handoff"]))

    def download(self, bitstream: Any, parser: Any = None) -> None:
        parser = parser or self.get_bitfile_metadata(bitstream.bitfile_name)
        self.harness = Harness(self._settings["library"], self._settings["rtl"])
        self.harness.set_ddr(**self._settings["ddr"])
        for address, data in list(self.memory.ddr.items()):
            self.harness.map(address, data)
        cell = parser.ip_dict[driver.SHELL_CELL]
        self._shell = range(cell["phys_addr"], cell["phys_addr"] + cell["addr_range"])
        EmbeddedDevice.set_axi_port_width(self, parser)
        self.post_download(bitstream, parser, self.name)
        # The session's processes share this record, so each sees that another took the board.
        state = global_state.GlobalState.construct(
            bitfile_name=bitstream.bitfile_name,
            bitfile_hash=self._settings["design_hash"],
            active_name=self.name,
            timestamp=self.timestamp,
        )
        global_state.save_global_state(state)

    def read_registers(self, address: int, length: int) -> bytes:
        words = (self._read(at) for at in range(address, address + length, 4))
        return b"".join(word.to_bytes(4, "little") for word in words)

    def write_registers(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), 4):
            self._write(address + offset, int.from_bytes(data[offset : offset + 4], "little"))

    def _read(self, address: int) -> int:
        if address in self.system_registers:
            return self.system_registers[address]
        offset = self._offset(address)
        value = self.harness.read(offset)
        if offset in (_STATUS, _TRANSFER_STATUS) and value & _UNDER_WAY:
            self.harness.run(_CYCLES_A_POLL)
        return value

    def _write(self, address: int, value: int) -> None:
        if address in self.system_registers:
            self.system_registers[address] = value
            return
        offset = self._offset(address)
        if offset == _TRANSFER_CONTROL:
            for port in self._settings["ports"]:
                if any(self.system_registers.get(at, 0) & 1 for at in _HP_CONTROLS[port]):
                    raise RuntimeError(
                        f"HP{port} is 32 bits wide. A board would lose half the data."
                    )
        self.harness.write(offset, value)

    def _offset(self, address: int) -> int:
        if address not in self._shell:
            raise RuntimeError(
                f"Nothing answers at {address:#x}. On a board, this access may hang."
            )
        return address - self._shell.start

    def allocate(self, shape: Any, dtype: Any, **_: Any) -> Any:
        size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
        address, cached = self.memory.allocate(size)
        if self._shell:
            self.harness.map(address, self.memory.ddr[address])
        buffer = PynqBuffer(shape, dtype, cached, device=self, device_address=address, bo=address)
        weakref.finalize(buffer, self._free, address).atexit = False
        return buffer

    def _free(self, address: int) -> None:
        if self._shell:
            self.harness.unmap(address)
        self.memory.free(address)

    def flush(self, bo: int, offset: int, _: int, size: int) -> None:
        self.memory.flush(bo, offset, size)

    def invalidate(self, bo: int, offset: int, _: int, size: int) -> None:
        self.memory.invalidate(bo, offset, size)


def plug_in() -> None:
    """Makes the board of this `emulate` session the one that `pynq` uses."""
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    board = SimulatedBoard(settings)
    global_state.STATE_DIR = settings["session"]
    pynq.Device._devices = [board]
    pynq.Device.active_device = board
    zynq = board.arch == pynq.ps.ZYNQ_ARCH
    pynq.Clocks._real_instance = pynq.ps._ClocksZynq() if zynq else pynq.ps._ClocksUltrascale()

    # No stand-in for the bitstream is written, since it could be copied to a board.
    resolve = pynq.bitstream._resolve_bitstream

    def resolve_ours(path: str, device: Any) -> str | None:
        ours = Path(path).name == driver.BITSTREAM
        if ours and Path(path).with_name(driver.METADATA).is_file():
            return path
        return resolve(path, device)

    pynq.bitstream._resolve_bitstream = resolve_ours
