"""The shell's registers: resets, transfers and their errors. docs/interface.md describes them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .fabric import REMAKE
from .files import BITSTREAM, METADATA, AcceleratorError

# The accelerator's registers.
_ID, _CONTROL, _STATUS, _FRAMES, _HASH = 0x00, 0x04, 0x08, 0x0C, 0x10
_CYCLES, _FRAMES_DONE, _WEIGHTS = 0x20, 0x2C, 0x30
# Those of the transfers around it.
_TRANSFER_CONTROL, _TRANSFER_STATUS, _TRANSFER_CYCLES = 0x40, 0x44, 0x48
_SOURCE, _SOURCE_LAST, _RESULT, _RESULT_LAST = 0x50, 0x58, 0x60, 0x68
_STRIDES = {"inputs": 0x70, "outputs": 0x74}
"""Only a shared engine has these."""

_OUR_ID = 0x4E4E0001
_START, _RESET = 1, 2
_BUSY, _RESETTING, _READ_ERROR, _WRITE_ERROR = 1, 2, 4, 8
_LAST_BYTES = 8
_WORD = 1 << 32
_CYCLES_A_POLL = 1000
"""A look at the registers from Python lasts longer than this."""


class Cycles(NamedTuple):
    accelerator: int
    """From its first input beat to its last output beat."""
    shell: int
    """From the start to the last write response, modulo 2**32."""


class Shell:
    """`weights` is the address of a buffer that this process owns, whether or not it is read."""

    def __init__(self, registers: Any, metadata: Mapping[str, Any], weights: int) -> None:
        self._read, self._write, self._weights = registers.read, registers.write, weights
        predicted = metadata["latency_cycles"] + metadata["interval_cycles"]
        self._patience = 4 * predicted // _CYCLES_A_POLL + 10
        design = metadata["design_hash"]
        found = "".join(f"{self._read(_HASH + 4 * word):08x}" for word in range(4))
        if self._read(_ID) != _OUR_ID or found != design:
            raise AcceleratorError(
                f"{BITSTREAM} holds design {found}, but {METADATA} describes {design}. {REMAKE}"
            )
        self._write_address(_WEIGHTS, weights)
        engine = metadata.get("engine")
        self._strides = {at: engine[side]["bytes"] for side, at in _STRIDES.items() if engine}

    def is_ours(self) -> bool:
        """False once the same bitstream was loaded again, of which `pynq` keeps no record."""
        return self._read(_WEIGHTS) + self._read(_WEIGHTS + 4) * _WORD == self._weights

    def reset(self, timeout: float) -> None:
        """Afterwards, the hardware touches no memory until the next start."""
        # The accelerator goes first: then it sends nothing more that could stay in the shell.
        for control, status in ((_CONTROL, _STATUS), (_TRANSFER_CONTROL, _TRANSFER_STATUS)):
            self._write(control, _RESET)
            self._wait(status, _RESETTING, "reset", timeout)

    def start(self, frames: int, source: Any, result: Any) -> None:
        """Runs all of the buffer `source`, which holds `frames`, and fills the buffer `result`."""
        for buffer, first, last in (
            (source, _SOURCE, _SOURCE_LAST),
            (result, _RESULT, _RESULT_LAST),
        ):
            # The result's too: a dirty cache line could otherwise be written over what arrives.
            buffer.flush()
            address = int(buffer.physical_address)
            self._write_address(first, address)
            self._write(last, (address + len(buffer) - _LAST_BYTES) % _WORD)
        for register, stride in self._strides.items():
            self._write(register, stride)
        self._write(_FRAMES, frames)
        self._write(_CONTROL, _START)
        self._write(_TRANSFER_CONTROL, _START)

    def finish(self, frames: int, result: Any, timeout: float) -> Cycles:
        """Waits until `result` is filled. Raises if it cannot be trusted."""
        status = self._wait(_TRANSFER_STATUS, _BUSY, f"transfer of {frames} frames", timeout)
        for failed, activity in (
            (status & _READ_ERROR, "reading the input"),
            (status & _WRITE_ERROR, "writing the output"),
            (self._read(_STATUS) & _READ_ERROR, "reading the weights"),
        ):
            if failed:
                raise AcceleratorError(f"DDR answered with a bus error while {activity}.")
        if (done := self._read(_FRAMES_DONE)) != frames:
            raise AcceleratorError(f"The accelerator counted {done} frames instead of {frames}.")
        result.invalidate()
        inner = self._read(_CYCLES) + self._read(_CYCLES + 4) * _WORD
        return Cycles(inner, self._read(_TRANSFER_CYCLES))

    def _write_address(self, register: int, address: int) -> None:
        self._write(register, address % _WORD)
        self._write(register + 4, address // _WORD)

    def _wait(self, register: int, bit: int, what: str, timeout: float) -> int:
        """The register's value, once `bit` is clear.

        Gives up when no frame ends for `timeout` and for four times the predicted cycles.
        """
        finished, polls, since = 0, 0, time.monotonic()
        while (value := self._read(register)) & bit:
            polls += 1
            now = self._read(_FRAMES_DONE)
            if now != finished:
                finished, polls, since = now, 0, time.monotonic()
            elif polls > self._patience and time.monotonic() - since > timeout:
                raise AcceleratorError(f"The {what} stalled, with {finished} frames done.")
        return value
