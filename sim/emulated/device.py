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
from pynqmetadata.frontends import Metadata

from nnef_fpga.boards import accelerator
from nnef_fpga.sim.emulated import SETTINGS_VARIABLE
from nnef_fpga.sim.emulated.dma import Dma
from nnef_fpga.sim.emulated.memory import Memory
from nnef_fpga.sim.rtl.harness import Harness

_CYCLES_A_READ = 500
_CONTIGUOUS_BYTES = {"zynq-7000": 128 << 20, "zynq-ultrascale+": 512 << 20}

# The clock registers as a boot image leaves them: the PLLs' multipliers and the divisors.
_BOOT_REGISTERS = {
    "zynq-7000": {
        0xF8000100: 26 << 12,
        0xF8000108: 20 << 12,
        0xF8000120: 2 << 8,
        **dict.fromkeys(range(0xF8000170, 0xF80001B0, 0x10), 2 << 20 | 5 << 8),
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

    Time passes when a register is read. `dma` and `harness` can inject faults.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__("simulated")
        family = settings["family"]
        self.name = f"simulated {settings['name']}"
        self.arch = pynq.ps.ZYNQ_ARCH if family == "zynq-7000" else pynq.ps.ZU_ARCH
        self.capabilities = {"REGISTER_RW": True}
        self.timestamp = ""
        self.memory = Memory(_CONTIGUOUS_BYTES[family])
        self.clock_registers = dict(_BOOT_REGISTERS[family])
        self._settings = settings
        self._cells: dict[str, range] = {}

    def get_bitfile_metadata(self, bitfile_name: str) -> Any:
        return RuntimeMetadataParser(Metadata(input=self._settings["handoff"]))

    def download(self, bitstream: Any, parser: Any = None) -> None:
        parser = parser or self.get_bitfile_metadata(bitstream.bitfile_name)
        self.harness = Harness(self._settings["library"], self._settings["rtl"])
        self.harness.set_ddr(**self._settings["ddr"])
        for address, data in list(self.memory.ddr.items()):
            self.harness.map(address, data)
        self.dma = Dma(self.harness, self.memory)
        for name in (accelerator.DMA_CELL, accelerator.CORE_CELL):
            start = parser.ip_dict[name]["phys_addr"]
            self._cells[name] = range(start, start + parser.ip_dict[name]["addr_range"])
        self.post_download(bitstream, parser, self.name)

    def read_registers(self, address: int, length: int) -> bytes:
        words = (self._read(at) for at in range(address, address + length, 4))
        return b"".join(word.to_bytes(4, "little") for word in words)

    def write_registers(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), 4):
            self._write(address + offset, int.from_bytes(data[offset : offset + 4], "little"))

    def _read(self, address: int) -> int:
        if address in self.clock_registers:
            return self.clock_registers[address]
        cell, offset = self._cell(address)
        self.dma.advance(_CYCLES_A_READ)
        return cell.read(offset)

    def _write(self, address: int, value: int) -> None:
        if address in self.clock_registers:
            self.clock_registers[address] = value
        else:
            cell, offset = self._cell(address)
            cell.write(offset, value)

    def _cell(self, address: int) -> tuple[Dma | Harness, int]:
        for name, addresses in self._cells.items():
            if address in addresses:
                cell = self.dma if name == accelerator.DMA_CELL else self.harness
                return cell, address - addresses.start
        raise RuntimeError(f"Nothing answers at {address:#x}. On a board, this access may hang.")

    def allocate(self, shape: Any, dtype: Any, **_: Any) -> Any:
        size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
        address, cached = self.memory.allocate(size)
        if self._cells:
            self.harness.map(address, self.memory.ddr[address])
        buffer = PynqBuffer(shape, dtype, cached, device=self, device_address=address, bo=address)
        weakref.finalize(buffer, self._free, address).atexit = False
        return buffer

    def _free(self, address: int) -> None:
        if self._cells:
            self.harness.unmap(address)
        self.memory.free(address)

    def flush(self, bo: int, offset: int, _: int, size: int) -> None:
        self.memory.flush(bo, offset, size)

    def invalidate(self, bo: int, offset: int, _: int, size: int) -> None:
        self.memory.invalidate(bo, offset, size)


def plug_in() -> None:
    """Makes the board of this `emulate` session the one that `pynq` uses."""
    board = SimulatedBoard(json.loads(os.environ[SETTINGS_VARIABLE]))
    pynq.Device._devices = [board]
    pynq.Device.active_device = board
    zynq = board.arch == pynq.ps.ZYNQ_ARCH
    pynq.Clocks._real_instance = pynq.ps._ClocksZynq() if zynq else pynq.ps._ClocksUltrascale()

    # No stand-in for the bitstream is written, since it could be copied to a board.
    resolve = pynq.bitstream._resolve_bitstream

    def resolve_ours(path: str, device: Any) -> str | None:
        ours = Path(path).name == accelerator.BITSTREAM
        if ours and Path(path).with_name(accelerator.METADATA).is_file():
            return path
        return resolve(path, device)

    pynq.bitstream._resolve_bitstream = resolve_ours
