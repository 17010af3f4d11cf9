"""The cocotb test of one block. It runs inside the simulator, and only moves beats.

Its job is in `job.json`; what it saw goes to `job.out`, for `layers.py` to judge.
"""

import json
import random
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, Timer

_PERIOD_NS = 10


def _pauses(rng: random.Random) -> Iterator[int]:
    """Cycles to hold each beat back. The odds change now and then, so buffers fill and drain."""
    while True:
        odds = rng.choice([0, 0, 0.1, 0.5])
        yield rng.choice([0, 0, 0, 60])
        for _ in range(rng.randrange(4, 100)):
            yield rng.randint(1, 3) if rng.random() < odds else 0


async def _edge_with(clock: Any, signal: Any) -> None:
    """Waits for a clock edge at which `signal` is high. Python sleeps through the others."""
    await RisingEdge(clock)
    while not signal.value:
        await RisingEdge(signal)
        await RisingEdge(clock)


async def _send(dut: Any, stream: str, payloads: Iterable[int], rng: random.Random) -> None:
    payload, valid, ready = (dut[f"{stream}__{name}"] for name in ("payload", "valid", "ready"))
    for beat, pause in zip(payloads, _pauses(rng), strict=False):
        if pause:
            valid.value, payload.value = 0, rng.getrandbits(len(payload))
            await ClockCycles(dut.clk, pause)
        valid.value, payload.value = 1, beat
        await _edge_with(dut.clk, ready)
    valid.value = 0


async def _receive(dut: Any, beats: int, received: list[int], rng: random.Random) -> None:
    payload, valid, ready = (dut[f"o__{name}"] for name in ("payload", "valid", "ready"))
    for _, pause in zip(range(beats), _pauses(rng), strict=False):
        if pause:
            ready.value = 0
            await ClockCycles(dut.clk, pause)
        ready.value = 1
        await _edge_with(dut.clk, valid)
        received.append(int(payload.value))
    ready.value = 0


@cocotb.test()
async def move_beats(dut: Any) -> None:
    path = Path("job.json")
    job = json.loads(path.read_text("utf-8"))
    rng = random.Random(job["seed"])
    for stream in job["sources"]:
        dut[f"{stream}__valid"].value = 0
    dut["o__ready"].value, dut.rst.value = 0, 1
    Clock(dut.clk, _PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0

    for stream, beats in job["sources"].items():
        payloads = [int(beat, 16) for beat in beats]
        cocotb.start_soon(_send(dut, stream, cycle(payloads) if stream == "w" else payloads, rng))
    received: list[int] = []
    receiver = cocotb.start_soon(_receive(dut, job["beats"], received, rng))
    silence = 0
    while not receiver.done() and silence < job["patience"]:
        before = len(received)
        await Timer(100 * _PERIOD_NS, "ns")
        silence = 0 if len(received) > before else silence + 100
    path.with_suffix(".out").write_text(json.dumps([f"{beat:x}" for beat in received]), "utf-8")
