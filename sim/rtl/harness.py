"""Drives a compiled accelerator, or its shell, through its AXI ports, cycle by cycle.

The emulated board loads this file under Python 3.10, so it needs NumPy and nothing of the project.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_char_p, c_double, c_int, c_int64, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

BEAT = np.dtype([("data", "<u8"), ("cycle", "<i8"), ("keep", "<u4"), ("last", "<u4")])
"""An output beat, and the cycle in which it left. Here a beat of 128 bits counts as two."""

CHANNELS = ("reads", "writes", "weights")
"""To DDR. With no shell around the accelerator there is only the first, and it reads weights."""

_UNLIMITED = 2**64 - 1
_ARGUMENTS: dict[str, list[Any]] = {
    "close": [],
    "reset": [],
    "read": [c_uint64],
    "write": [c_uint64, c_uint64],
    "run": [c_uint64, c_uint64, c_uint64],
    "feed": [c_void_p, c_uint64],
    "collect": [c_void_p],
    "fault": [c_char_p, c_uint64],
    "status": [c_void_p],
    "stall": [c_double, c_double, c_double],
    "ddr": [c_double, c_uint64, c_uint64],
    "traffic": [c_void_p],
    "map": [c_uint64, c_void_p, c_uint64],
    "fail": [c_uint64, c_uint64],
    "watch": [c_char_p, c_char_p, c_uint64, c_uint64, c_void_p, c_uint64],
    "counters": [c_uint64, c_void_p],
    "take": [c_uint64, c_void_p, c_uint64],
}


class LoadError(Exception):
    """A memory file is missing or malformed, or the design lacks a stream that was asked for."""


class DesignError(Exception):
    """The design does not answer on AXI4-Lite, or Verilator has stopped it."""


class Status(NamedTuple):
    cycle: int
    input_queued: int
    """Beats that were fed and are not yet taken."""
    input_taken: int
    first_input_cycle: int
    """When the first beat was taken, or -1."""
    output_queued: int
    """Beats that `collect` would return."""
    ddr_beats: int
    ddr_bursts_in_flight: int
    idle_cycles: int
    """Since a beat last moved on a watched stream."""


class Counters(NamedTuple):
    """Of a watched stream. The last three are counted only if it has inputs."""

    beats: int
    valid: int
    ready: int
    frame_end: int
    frame_cycles: int
    """Between the ends of the last two frames."""
    blocked: int
    """Cycles in which a beat waited to be taken."""
    starved: int
    """Other cycles in which one of the inputs offered nothing."""
    peak: int
    """The most beats by which the first input was ahead."""


class Harness:
    """An accelerator just out of reset. Time passes only in `run` and in register accesses.

    `library` comes from `verilator.library`, and `rtl` is the folder with the memory files. The
    seed decides the stalls, and what registers and RAMs hold at first.
    """

    def __init__(self, library: str | os.PathLike, rtl: str | os.PathLike, seed: int = 0) -> None:
        self._handle = None
        self._library = ctypes.CDLL(os.fspath(library))
        for name, arguments in _ARGUMENTS.items():
            function = getattr(self._library, f"harness_{name}")
            function.argtypes, function.restype = [c_void_p, *arguments], c_int64
        # This call changes the working directory for a moment, so it keeps other threads waiting.
        start = ctypes.PyDLL(os.fspath(library)).harness_open
        start.argtypes, start.restype = [c_char_p, c_int, c_char_p, c_uint64], c_void_p
        error = ctypes.create_string_buffer(1024)
        self._handle = start(os.fsencode(rtl), seed % 2**28 + 1, error, len(error))
        if not self._handle:
            raise LoadError(os.path.join(rtl, error.value.decode(errors="replace")))
        self._mapped: dict[int, np.ndarray] = {}
        self._payload_bytes: list[int] = []
        self.reset()

    def _call(self, name: str, *arguments: Any) -> int:
        if not self._handle:
            raise ValueError("The harness is closed.")
        return getattr(self._library, f"harness_{name}")(self._handle, *arguments)

    def close(self) -> None:
        if self._handle:
            self._call("close")
            self._handle = None

    def __enter__(self) -> Harness:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def reset(self) -> None:
        """Pulses `aresetn`. Queued input and bursts in flight are lost, and probes start afresh."""
        self._call("reset")

    def read(self, address: int) -> int:
        value = self._call("read", address)
        if value < 0:
            self._check()
            raise DesignError(f"The accelerator does not answer a read of register {address:#x}.")
        return value

    def write(self, address: int, value: int) -> None:
        if self._call("write", address, value) < 0:
            self._check()
            raise DesignError(f"The accelerator does not answer a write to register {address:#x}.")

    def run(self, cycles: int, *, until_beats: int | None = None, until_last: bool = False) -> int:
        """Runs at most `cycles`, and returns how many.

        It stops early once `until_beats` beats wait for `collect`, or the newest has TLAST.
        """
        beats = _UNLIMITED if until_beats is None else until_beats
        done = self._call("run", cycles, beats, until_last)
        self._check()
        return done

    def _check(self) -> None:
        fault = ctypes.create_string_buffer(1024)
        if self._call("fault", fault, len(fault)):
            raise DesignError(f"Verilator stopped: {fault.value.decode(errors='replace')}")

    def feed(self, data: bytes | np.ndarray) -> None:
        """Queues bytes for the input stream. Zeros fill a last beat that is not whole."""
        raw = bytes(data)
        self._call("feed", raw + bytes(-len(raw) % 8), -(-len(raw) // 8))

    def collect(self) -> np.ndarray:
        """The output beats since the last call, as `BEAT`s: `["data"].tobytes()` is their bytes."""
        beats = np.empty(self.status().output_queued, BEAT)
        self._call("collect", beats.ctypes.data)
        return beats

    def status(self) -> Status:
        fields = (c_int64 * len(Status._fields))()
        self._call("status", fields)
        return Status(*fields)

    def stall(self, *, input: float = 0, output: float = 0, ddr: float = 0) -> None:
        """The probability that each port holds a beat back in a cycle; 1 holds it for good."""
        self._call("stall", input, output, ddr)

    def set_ddr(self, *, bytes_per_cycle: float, latency_cycles: int, shared: bool = False) -> None:
        """The rate is that of each port's reads and of its writes; or, if `shared`, of them all."""
        self._call("ddr", bytes_per_cycle, latency_cycles, shared)

    def traffic(self) -> tuple[int, int]:
        """The bytes that all ports have read from DDR so far, and those that they have written."""
        counts = (c_uint64 * 2)()
        self._call("traffic", counts)
        return counts[0], counts[1]

    def map(self, address: int, memory: np.ndarray) -> None:
        """Puts an array into DDR, without a copy. Any other address gets a decode error."""
        if not memory.flags.c_contiguous:
            raise ValueError("Only a contiguous array can be mapped.")
        self._call("map", address, memory.ctypes.data, memory.nbytes)
        self._mapped[address] = memory

    def unmap(self, address: int) -> None:
        self._call("map", address, None, 0)
        self._mapped.pop(address, None)

    def fail(self, channel: str = "reads", beats: int = 1) -> None:
        """The next beats on one of `CHANNELS` get a slave error. A read gives random data."""
        self._call("fail", CHANNELS.index(channel), beats)

    def watch(
        self,
        instance: str,
        stream: str,
        *,
        frame_beats: int = 1,
        capture: bool = False,
        inputs: Sequence[int] = (),
    ) -> int:
        """Starts to count a stream of an instance in the top level, and returns the probe's number.

        `inputs` are the probes of the streams from which this one is made.
        """
        numbers = (c_uint64 * len(inputs))(*inputs)
        names = instance.encode(), stream.encode()
        size = self._call("watch", *names, max(frame_beats, 1), capture, numbers, len(inputs))
        if size < 0:
            raise LoadError(f"The Verilog has no instance {instance} with a stream {stream}")
        self._payload_bytes.append(size)
        return len(self._payload_bytes) - 1

    def counters(self, probe: int) -> Counters:
        return self._counters(probe)[0]

    def take(self, probe: int, multiple: int = 1) -> np.ndarray:
        """A probe's captured payloads, as rows of bytes. It keeps those beyond a whole multiple."""
        size = self._payload_bytes[probe]
        beats = self._counters(probe)[1] // size // multiple * multiple
        rows = np.empty((beats, size), np.uint8)
        self._call("take", probe, rows.ctypes.data, rows.nbytes)
        return rows

    def _counters(self, probe: int) -> tuple[Counters, int]:
        fields = (c_uint64 * len(Counters._fields))()
        captured = self._call("counters", range(len(self._payload_bytes))[probe], fields)
        return Counters(*fields), captured
