"""Runs samples through a whole accelerator, checks every stream, and measures its cycles.

The samples follow each other without a gap, and then again, until the interval is steady. At the
same time, the first goes alone through a second copy of the design, which gives the latency.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.quant.errors import CheckError
from nnef_fpga.quant.network import Ints
from nnef_fpga.sim import tools
from nnef_fpga.sim.checking.comparison import Comparison, Mismatch
from nnef_fpga.sim.checking.expected import Expected
from nnef_fpga.sim.rtl.harness import BEAT, Harness
from nnef_fpga.sim.rtl.probes import LayerProfile, Probes, Profile

_CONTROL, _STATUS, _FRAMES, _WEIGHTS_ADDRESS = 0x04, 0x08, 0x0C, 0x30
_START, _BUSY, _READ_ERROR = 1, 1, 4
_WEIGHTS_AT = 0x1684_9000
_ENDLESS = 2**32 - 1
_CHUNK_CYCLES = 25_000
"""Between two looks at the streams."""
_STEADY = 0.002
"""Distances between frames that differ by less than this share count as equal."""


@dataclass(frozen=True)
class Measurement:
    outputs: Mapping[str, Ints]
    mismatches: int
    first_mismatch: Mismatch | None
    interval_cycles: int
    latency_cycles: int
    profile: Profile


def measure(
    open_harness: Callable[[], Harness],
    manifest: Manifest,
    expected: Expected,
    *,
    weights: bytes = b"",
    predicted_interval: int,
    stall: float = 0.0,
    progress: tools.Progress,
) -> Measurement:
    """Raises CheckError if the design stalls, breaks the port's protocol or reports a read error.

    `predicted_interval` only decides how many frames are worth running, and how long to wait.
    """
    least, most = _frames_to_settle(predicted_interval)
    conditions = _Conditions(manifest, weights, predicted_interval, stall, progress)
    with open_harness() as one, open_harness() as other, ThreadPoolExecutor(1) as pool:
        alone = _Run(one, conditions, expected.first_sample(), horizon=1, endless=False)
        queued = _Run(other, conditions, expected, horizon=max(expected.count, most), endless=True)
        try:
            latency = pool.submit(alone.latency)
            interval, profile = queued.interval(max(expected.count, least))
            latency_cycles = latency.result()
        finally:
            alone.abandoned = True
    judged = queued.comparison if queued.comparison.mismatches else alone.comparison
    return Measurement(
        outputs=queued.comparison.outputs,
        mismatches=judged.mismatches,
        first_mismatch=judged.first,
        interval_cycles=interval,
        latency_cycles=latency_cycles,
        profile=profile,
    )


def _frames_to_settle(interval: int) -> tuple[int, int]:
    """The least and the most frames to run back to back. Short ones take many to fill the FIFOs."""
    if interval > 2_000_000:
        return 2, 3
    least = min(max(10_000 // interval, 3), 200)
    return least, min(max(100_000 // interval, 6), 400)


@dataclass(frozen=True)
class _Conditions:
    manifest: Manifest
    weights: bytes
    predicted_interval: int
    stall: float
    progress: tools.Progress


class _Run:
    """One start of an accelerator, of which `horizon` samples are checked."""

    def __init__(
        self,
        harness: Harness,
        conditions: _Conditions,
        expected: Expected,
        *,
        horizon: int,
        endless: bool,
    ) -> None:
        self._harness, self._conditions, self._expected = harness, conditions, expected
        self._horizon, self._samples = horizon, _ENDLESS if endless else horizon
        self._layers, codec = conditions.manifest.layers, expected.codec
        strips, stall = codec.frames_per_sample, conditions.stall
        self._input_beats = strips * codec.input_port.frame_bytes // 8
        self._output_beats = strips * codec.output_port.frame_bytes // 8
        self._probes = Probes(harness, conditions.manifest, strips)
        streams = [layer.output for layer in self._layers.values()]
        self.comparison = Comparison(expected, streams, horizon)
        # Some beat moves in each of the slowest layer's frames, and a sample is out by the time
        # that all layers could have taken it in turn. Both bounds have a wide margin.
        cycles = [layer.cycles for layer in self._layers.values()]
        in_turn = strips * sum(cycles) + conditions.predicted_interval
        self._longest_silence = (2 * max(cycles) + 10_000) / (1 - stall)
        self._longest_sample = (4 * in_turn + 100_000) / (1 - stall) ** 2
        self._fed = self._reported = 0
        self._pending = np.empty(0, BEAT)
        self._ends: list[int] = []
        self.abandoned = False

        harness.reset()
        harness.stall(input=stall, output=stall, ddr=stall)
        harness.map(_WEIGHTS_AT, np.frombuffer(conditions.weights, np.uint8))
        harness.write(_WEIGHTS_ADDRESS, _WEIGHTS_AT)
        harness.write(_FRAMES, _ENDLESS if endless else horizon * strips)
        harness.write(_CONTROL, _START)

    def latency(self) -> int:
        self._run_until(1)
        # The output may be complete before the last input pixels, which nothing reads, are in.
        while self._status() & _BUSY:
            self._advance(100, None)
        return self._ends[0] - self._harness.status().first_input_cycle + 1

    def interval(self, samples: int) -> tuple[int, dict[str, LayerProfile]]:
        """After at least so many samples: the mean distance of the later half, and the profile."""
        self._run_until(1)
        since = self._probes.outputs()
        self._run_until(samples)
        while len(self._ends) < self._horizon and not self._is_steady():
            self._run_until(min(self._horizon, len(self._ends) * 5 // 4 + 1))
        distances = np.diff(self._ends)
        interval = round(float(np.mean(distances[len(distances) // 2 :])))
        return interval, self._probes.profile(since, interval)

    def _is_steady(self) -> bool:
        """Whether the last distances at the output are equal, and no layer is slower than that."""
        distances = np.diff(self._ends)
        recent = distances[-max(2, len(distances) // 2) :]
        slowest = max(int(recent.max()), self._probes.slowest())
        return slowest - int(recent.min()) <= _STEADY * slowest

    def _run_until(self, samples: int) -> None:
        while len(self._ends) < samples:
            wanted = (samples - len(self._ends)) * self._output_beats - len(self._pending)
            self._advance(_CHUNK_CYCLES, wanted)
        self._status()

    def _advance(self, cycles: int, beats: int | None) -> None:
        if self.abandoned:
            raise CancelledError
        self._feed()
        self._harness.run(cycles, until_beats=beats)
        self._compare()
        self._check_progress()

    def _feed(self) -> None:
        lacking = (
            _CHUNK_CYCLES * self._conditions.manifest.port_bits // 64
            - self._harness.status().input_queued
        )
        stop = min(self._fed - (-lacking // self._input_beats), self._samples)
        if stop > self._fed:
            self._harness.feed(self._expected.codec.pack(self._expected.inputs(self._fed, stop)))
            self._fed = stop

    def _compare(self) -> None:
        for name, layer in self._layers.items():
            rows = self._probes.take(name)
            if layer.output.name in self.comparison.streams:
                self.comparison.add_beats(layer.output.name, rows)
        beats = np.concatenate([self._pending, self._harness.collect()])
        whole, self._pending = np.split(beats, [len(beats) - len(beats) % self._output_beats])
        if not len(whole):
            return
        self.comparison.add_outputs(np.ascontiguousarray(whole["data"]).view(np.uint8))
        self._ends += whole["cycle"][self._output_beats - 1 :: self._output_beats].tolist()
        final = [len(whole) - 1] if len(self._ends) == self._samples else []
        if np.flatnonzero(whole["last"]).tolist() != final or (whole["keep"] != 0xFF).any():
            raise self._failure(
                "The output port must set all of TKEEP, and TLAST on a run's last beat alone."
            )

    def _status(self) -> int:
        status = self._harness.read(_STATUS)
        if status & _READ_ERROR:
            raise CheckError("The accelerator reports an error in reading weights from DDR.")
        return status

    def _check_progress(self) -> None:
        status = self._harness.status()
        waited = status.cycle - (self._ends[-1] if self._ends else 0)
        if status.idle_cycles > self._longest_silence or waited > self._longest_sample:
            self._status()
            cause = self._probes.stalled(len(self._ends))
            raise self._failure(f"{cause}. No frame has come out for {waited:,} cycles.")
        if self._samples == _ENDLESS and status.cycle - self._reported >= 1_000_000:
            self._reported = status.cycle
            self._conditions.progress(
                f"Simulating: {status.cycle:,} cycles, {len(self._ends):,} frames out"
            )

    def _failure(self, message: str) -> CheckError:
        first = self.comparison.first
        return CheckError(f"{message}\nBefore that, in {first}" if first else message)
