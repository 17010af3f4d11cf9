"""The AXI DMA in simple mode, as its registers show it, on the accelerator's two streams."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnef_fpga.sim.emulated.memory import Memory
from nnef_fpga.sim.rtl.harness import Harness

INTERNAL_ERROR, SLAVE_ERROR, DECODE_ERROR = 0x10, 0x20, 0x40

_CHANNEL_BYTES = 0x30
_CONTROL, _STATUS, _ADDRESS, _LENGTH = 0x00, 0x04, 0x18, 0x28
_RUN, _RESET = 1, 4
_HALTED, _IDLE = 1, 2
_COMPLETED, _FAILED = 0x1000, 0x4000
_LENGTH_MASK = (1 << 26) - 1
_BEAT = 8


@dataclass
class _Channel:
    """`buffer` is the memory of the transfer that runs, and `moved` how far that has come."""

    control: int = 0
    status: int = _HALTED
    address: int = 0
    length: int = 0
    buffer: np.ndarray | None = None
    moved: int = 0

    def complete(self) -> None:
        self.buffer, self.length = None, self.moved
        self.status |= _IDLE | _COMPLETED

    def fail(self, error: int) -> None:
        """Only a reset ends this."""
        self.buffer = None
        self.control &= ~_RUN
        self.status |= error | _FAILED | _HALTED


class Dma:
    """`fail_send` and `fail_receive` take an error bit, which ends the next transfer midway."""

    def __init__(self, harness: Harness, memory: Memory) -> None:
        self._harness, self._memory = harness, memory
        self.fail_send = self.fail_receive = 0
        self._reset()

    def _reset(self) -> None:
        self._send, self._receive = _Channel(), _Channel()
        self._harness.drop()
        self._harness.accept(0)

    def _locate(self, offset: int) -> tuple[_Channel, int]:
        if offset < _CHANNEL_BYTES:
            return self._send, offset
        return self._receive, offset - _CHANNEL_BYTES

    def read(self, offset: int) -> int:
        channel, register = self._locate(offset)
        return {
            _CONTROL: channel.control,
            _STATUS: channel.status,
            _ADDRESS: channel.address,
            _LENGTH: channel.length,
        }.get(register, 0)

    def write(self, offset: int, value: int) -> None:
        channel, register = self._locate(offset)
        failed = channel.status & (INTERNAL_ERROR | SLAVE_ERROR | DECODE_ERROR)
        if register == _CONTROL and value & _RESET:
            self._reset()
        elif register == _CONTROL and not failed:
            channel.control = value
            if value & _RUN:
                channel.status &= ~_HALTED
            elif channel.buffer is None:
                channel.status = channel.status & ~_IDLE | _HALTED
        elif register == _STATUS:
            channel.status &= ~(value & (_COMPLETED | _FAILED))
        elif register == _ADDRESS:
            channel.address = value
        elif register == _LENGTH and channel.buffer is None:
            channel.length = value & _LENGTH_MASK
            if channel.length and channel.control & _RUN:
                self._start(channel)

    def _start(self, channel: _Channel) -> None:
        channel.status &= ~_IDLE
        channel.buffer, channel.moved = self._memory.view(channel.address, channel.length), 0
        if channel.buffer is None:
            channel.fail(DECODE_ERROR)
        elif channel is self._receive:
            self._harness.accept(channel.length // _BEAT // (2 if self.fail_receive else 1))

    def advance(self, cycles: int) -> None:
        """Lets at most `cycles` pass, if a transfer runs."""
        if self._send.buffer is None and self._receive.buffer is None:
            return
        self._feed(cycles * _BEAT)
        self._harness.run(cycles, until_last=True)
        self._collect()
        for channel in (self._send, self._receive):
            if channel.buffer is None and not channel.control & _RUN:
                channel.status |= _HALTED

    def _feed(self, most: int) -> None:
        """Memory is read a little ahead of the stream, so a buffer that changes too early shows."""
        channel, queued = self._send, self._harness.status().input_queued * _BEAT
        if channel.buffer is None or queued >= most:
            return
        end = channel.length // 2 // _BEAT * _BEAT if self.fail_send else channel.length
        if channel.moved < end:
            data = channel.buffer[channel.moved : end][:most]
            self._harness.feed(data)
            channel.moved += len(data)
        elif not queued and self.fail_send:
            channel.fail(self.fail_send)
            self.fail_send = 0
        elif not queued:
            channel.complete()

    def _collect(self) -> None:
        channel, beats = self._receive, self._harness.collect()
        if channel.buffer is None:
            return
        data = np.frombuffer(beats["data"].tobytes(), np.uint8)
        channel.buffer[channel.moved :][: len(data)] = data
        channel.moved += len(data)
        if beats["last"].any():
            channel.complete()
        elif self.fail_receive and channel.moved + _BEAT > channel.length // 2:
            channel.fail(self.fail_receive)
            self.fail_receive = 0
        elif channel.moved + _BEAT > channel.length:
            channel.fail(INTERNAL_ERROR)  # The packet is longer than the buffer.
        if channel.buffer is None:
            self._harness.accept(0)
