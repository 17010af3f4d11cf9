"""What a notebook calls: loading, predicting, the self-test and the benchmark."""

from __future__ import annotations

import contextlib
import numbers
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .codec import Arrays, Codec
from .fabric import Fabric
from .files import AcceleratorError, read_clock_limit, read_metadata, read_vectors, read_weights
from .shell import Cycles, Shell

_BUFFER_BYTES = 4 << 20
_BUFFER_SAMPLES = 128
_MOST_BUFFER_BYTES = 1 << 31
_SLOWER = 0.8
"""Of a clock that failed. The step is wide, so that the one that passes has a margin."""
_CLOCKS_TRIED = 6


@dataclass(frozen=True, repr=False)
class Benchmark:
    """Cycles come from the hardware's counters. `predict_fps` is by the host's clock."""

    device: str
    clock_mhz: float
    interval_cycles: float
    latency_cycles: int
    predict_fps: float
    shell_latency_cycles: int
    """Of one sample, from DDR to DDR."""

    @property
    def fps(self) -> float:
        return self.clock_mhz * 1e6 / self.interval_cycles

    @property
    def latency_ms(self) -> float:
        return self.latency_cycles / self.clock_mhz / 1e3

    @property
    def shell_latency_ms(self) -> float:
        return self.shell_latency_cycles / self.clock_mhz / 1e3

    def __repr__(self) -> str:
        lines = (
            f"interval {self.interval_cycles:,.0f} cycles: {self.fps:,.1f} frames a second",
            f"latency {self.latency_cycles:,} cycles: {self.latency_ms:.3f} ms",
            f"from DDR to DDR {self.shell_latency_cycles:,} cycles: {self.shell_latency_ms:.3f} ms",
            f"predict, with packing and transfers: {self.predict_fps:,.1f} frames a second",
        )
        return "\n".join(f"{line} ({self.device}, {self.clock_mhz:.5g} MHz)" for line in lines)


class Accelerator:
    """Loads the bitstream in `folder`, proves it on the test vectors, and runs it.

    `batch_size` is how many samples one transfer holds; `predict` takes any number. `timeout` is
    the least time in seconds that the hardware gets for one frame.
    """

    def __init__(
        self, folder: str | Path = ".", *, batch_size: int | None = None, timeout: float = 2.0
    ) -> None:
        self.folder = Path(folder).resolve()
        self.metadata = read_metadata(self.folder)
        self._codec = codec = Codec(self.metadata)
        self.inputs, self.outputs = codec.inputs, codec.outputs
        largest = max(codec.input_bytes, codec.output_bytes)
        self._usual_batch = max(1, min(_BUFFER_SAMPLES, _BUFFER_BYTES // largest))
        self.batch_size = self._usual_batch if batch_size is None else batch_size
        _require_count("batch_size", self.batch_size, 1, _MOST_BUFFER_BYTES // largest)
        if not isinstance(timeout, int | float | np.number) or not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
        self.batch_size, self.timeout = int(self.batch_size), timeout
        self._vectors = read_vectors(self.folder, codec)
        weights = read_weights(self.folder, self.metadata)
        limit = read_clock_limit(self.folder, self.metadata)

        self._fabric = Fabric(self.folder, self.metadata)
        self.device = self._fabric.device
        self.clock_mhz = self._fabric.set_clock(limit)
        if self.clock_mhz < 0.995 * limit and limit == self.metadata["clock_mhz"]:
            message = f"This board cannot make {limit:g} MHz. Running at {self.clock_mhz:.5g} MHz."
            warnings.warn(message, stacklevel=2)
        scratch_bytes = self.metadata.get("engine", {}).get("scratch_bytes", 0)
        self._weights = self._fabric.allocate(len(weights) + scratch_bytes)
        self._weights[: len(weights)] = np.frombuffer(weights, np.uint8)
        self._weights.flush()
        address = int(self._weights.physical_address)
        self._shell = Shell(self._fabric.registers, self.metadata, address)
        self._slots = [self._allocate(self.batch_size) for _ in range(2)]
        self._closed = self._failed = self._inexact = False
        self._find_clock()

    def _allocate(self, samples: int) -> tuple[Any, Any]:
        """The buffers of one transfer."""
        allocate, codec = self._fabric.allocate, self._codec
        return allocate(samples * codec.input_bytes), allocate(samples * codec.output_bytes)

    def _find_clock(self) -> None:
        """Slows the clock until the self-test passes."""
        planned, failures = self.clock_mhz, []
        while True:
            try:
                self.self_test()
                break
            except AcceleratorError as error:
                failures.append(error)
            if len(failures) == _CLOCKS_TRIED:
                with contextlib.suppress(AcceleratorError):
                    self.close()
                raise AcceleratorError(
                    f"{failures[0]} It fails at every clock tried, from {planned:.5g} down to "
                    f"{self.clock_mhz:.5g} MHz, so it gives no results."
                ) from failures[0]
            self.clock_mhz = self._fabric.set_clock(self.clock_mhz * _SLOWER)
        if failures:
            warnings.warn(
                f"The design fails at {planned:.5g} MHz on this board, so it runs at "
                f"{self.clock_mhz:.5g} MHz, where it is exact. {failures[0]}",
                stacklevel=3,
            )

    def predict(self, x: Any, *, codes: bool = False, saturate: bool = False) -> Any:
        """The model's output for one sample or a batch, in the model's own layout.

        Values in and out are real, or codes with `codes=True`. Values far outside an input's
        format are refused, unless `saturate` is set. Several inputs or outputs are a dict by name.
        For a recurrent model, samples are time steps, and go on from the last call.
        """
        batches, batched = self._codec.batches(x, codes, saturate)
        self._require_proven()
        if self._failed and self.metadata["recurrent"]:
            raise AcceleratorError("An earlier call failed, so the state is lost. Call reset().")
        if self._failed:
            self.reset()
        results = self._run(batches, codes)
        if not batched:
            results = {name: result[0] for name, result in results.items()}
        return results if len(results) > 1 else next(iter(results.values()))

    def reset(self) -> None:
        """Empties the accelerator and the shell, and restores a recurrent model's initial state."""
        self._require_loaded()
        self._failed = True
        self._shell.reset(self.timeout)
        self._failed = False

    def test_vectors(self) -> tuple[Arrays, Arrays]:
        """Input codes, and the output codes that the integer reference gives for them."""
        inputs, outputs = ({name: x.copy() for name, x in side.items()} for side in self._vectors)
        return inputs, outputs

    def self_test(self) -> bool:
        """True if the test vectors come out exactly; else it raises. Leaves the state reset."""
        inputs, expected = self._vectors
        with self._from_reset():
            results = self._run(inputs, codes=True)
        for name, result in results.items():
            wrong = [tuple(at) for at in np.argwhere(result != expected[name]).tolist()]
            if wrong:
                self._inexact = True
                raise AcceleratorError(
                    f"Self-test failed: {len(wrong)} codes of {name} differ. At {wrong[0]}, the "
                    f"hardware gives {result[wrong[0]]} and the model {expected[name][wrong[0]]}."
                )
        self._inexact, self.clock_mhz = False, self._fabric.clock_mhz
        return True

    def benchmark(self, samples: int = 8) -> Benchmark:
        """Times one sample, then `samples` of them. Leaves the state reset."""
        _require_count("samples", samples, 2, _MOST_BUFFER_BYTES)
        self._require_proven()
        codes = {name: x[np.arange(samples) % len(x)] for name, x in self._vectors[0].items()}
        reals = {name: self.inputs[name].dequantize(x) for name, x in codes.items()}
        with self._from_reset():
            started = time.perf_counter()
            self._run(reals, codes=False)
            seconds = time.perf_counter() - started

        # The interval shows only between samples of one transfer, whatever the batch size, and
        # only once the first have filled the pipeline.
        most = int(min(samples, max(self.batch_size, self._usual_batch, 4)))
        slot = self._slots[0] if most <= self.batch_size else self._allocate(most)
        cycles: dict[int, Cycles] = {}
        for count in {1, most // 2, most}:
            self._pack({name: x[:count] for name, x in codes.items()}, slot)
            with self._from_reset(), self._stopping_on_failure():
                self._start(slot, count)
                cycles[count] = self._finish(slot, count)
        interval = (cycles[most].accelerator - cycles[most // 2].accelerator) / (most - most // 2)
        latency, through_shell = cycles[1]
        return Benchmark(
            self.device, self.clock_mhz, interval, latency, samples / seconds, through_shell
        )

    def close(self) -> None:
        """Stops the hardware, which may be reading the weights, and frees the buffers."""
        if not self._closed:
            if self._is_loaded():
                self.reset()
            self._closed = True
            for buffer in (self._weights, *self._slots[0], *self._slots[1]):
                buffer.freebuffer()

    def __enter__(self) -> Accelerator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_loaded(self) -> bool:
        # In this order, since touching registers that are no longer there would hang the board.
        return self._fabric.is_loaded() and self._shell.is_ours()

    def _require_loaded(self) -> None:
        if self._closed or not self._is_loaded():
            why = "was closed" if self._closed else "was replaced by another bitstream"
            raise AcceleratorError(f"This accelerator {why}. Make a new Accelerator.")

    def _require_proven(self) -> None:
        """Results count only from hardware that passed its last self-test, at no slower clock."""
        self._require_loaded()
        if self._inexact:
            raise AcceleratorError(
                "The last self-test failed, so no result can be trusted. Make a new Accelerator, "
                "which tries slower clocks."
            )
        if self._fabric.clock_mhz > self.clock_mhz:
            raise AcceleratorError(
                f"The clock was raised to {self._fabric.clock_mhz:.5g} MHz, but the design is "
                f"proven at {self.clock_mhz:.5g} MHz. Set it back, or make a new Accelerator."
            )

    @contextlib.contextmanager
    def _from_reset(self) -> Iterator[None]:
        self.reset()
        yield
        self.reset()

    @contextlib.contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        """After an error or Ctrl-C, the transfers stop now, while their buffers surely exist."""
        self._failed = True
        try:
            yield
            self._failed = False
        finally:
            if self._failed:
                with contextlib.suppress(AcceleratorError):
                    self.reset()
                self._failed = True

    def _run(self, batches: Arrays, codes: bool) -> Arrays:
        """While one transfer runs, the last one's results are unpacked and the next is packed."""
        count = len(next(iter(batches.values())))
        results = {
            name: np.empty((count, *tensor.shape), np.int64 if codes else np.float64)
            for name, tensor in self.outputs.items()
        }
        starts = range(0, count, self.batch_size)
        sizes = [min(self.batch_size, count - start) for start in starts]

        def pack(n: int) -> None:
            chunk = {name: x[starts[n] :][: sizes[n]] for name, x in batches.items()}
            if not codes:
                chunk = {name: self.inputs[name].quantize(x) for name, x in chunk.items()}
            self._pack(chunk, self._slots[n % 2])

        def unpack(n: int) -> None:
            data = np.array(self._used(self._slots[n % 2], sizes[n])[1])
            for name, y in self._codec.unpack(data).items():
                values = y if codes else self.outputs[name].dequantize(y)
                results[name][starts[n] :][: sizes[n]] = values

        if not count:
            return results
        pack(0)
        with self._stopping_on_failure():
            for n, size in enumerate(sizes):
                self._start(self._slots[n % 2], size)
                if n:
                    unpack(n - 1)
                if n + 1 < len(sizes):
                    pack(n + 1)
                self._finish(self._slots[n % 2], size)
            unpack(len(sizes) - 1)
        return results

    def _pack(self, codes: Arrays, slot: tuple[Any, Any]) -> None:
        data = self._codec.pack({name: x.astype(np.int32) for name, x in codes.items()})
        slot[0][: data.size] = data.reshape(-1)

    def _used(self, slot: tuple[Any, Any], samples: int) -> tuple[Any, Any]:
        """The part of each buffer that so many samples take."""
        codec = self._codec
        return slot[0][: samples * codec.input_bytes], slot[1][: samples * codec.output_bytes]

    def _start(self, slot: tuple[Any, Any], samples: int) -> None:
        self._shell.start(samples * self._codec.frames_per_sample, *self._used(slot, samples))

    def _finish(self, slot: tuple[Any, Any], samples: int) -> Cycles:
        frames = samples * self._codec.frames_per_sample
        return self._shell.finish(frames, self._used(slot, samples)[1], self.timeout)


def _require_count(name: str, count: Any, least: int, most: int) -> None:
    if not isinstance(count, numbers.Integral) or not least <= int(count) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {count!r}.")
