"""Runs an nnef-fpga accelerator on a PYNQ board.

    from accelerator import Accelerator
    y = Accelerator(".").predict(x)

This one file is copied to the board, where it has Python 3.10, NumPy 1.21 and `pynq`. NumPy's
default integer has 32 bits on some boards, so every type is named.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

VERSION = 1
METADATA = "accelerator.json"
BITSTREAM = "accelerator.bit"
TIMING = "timing.json"
WEIGHTS = "weights.bin"
VECTORS = "test_vectors.npz"

# Cells of the block design.
DMA_CELL = "dma"
CORE_CELL = "accelerator"

# The accelerator's registers, and their bits.
_ID, _CONTROL, _STATUS, _FRAMES, _HASH = 0x00, 0x04, 0x08, 0x0C, 0x10
_CYCLES, _FRAMES_DONE, _WEIGHTS_ADDRESS = 0x20, 0x2C, 0x30
_OUR_ID = 0x4E4E0001
_START, _SOFT_RESET = 1, 2
_BUSY, _RESETTING, _READ_ERROR = 1, 2, 4

# The AXI DMA's registers, and their bits.
_DMA_CONTROL, _DMA_RESET = 0x00, 4
_DMA_STATUS = {"reading the input": 0x04, "writing the output": 0x34}
_DMA_ERRORS = {0x10: "an internal error", 0x20: "a slave error", 0x40: "a decode error"}

_BUFFER_BYTES = 4 << 20
_BUFFER_SAMPLES = 128
_CYCLES_A_POLL = 1000
"""A look at the registers from Python lasts longer than this."""


class AcceleratorError(RuntimeError):
    """The files or the hardware are at fault. Bad arguments raise ValueError instead."""


class Tensor:
    """An input or output of the model: its format, and how its samples lie in frames."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.name: str = entry["name"]
        self.shape = tuple(entry["shape"])
        """Of one sample, without a batch axis."""
        self.low, self.high = entry["range"]
        self.frame = tuple(entry["frame"])
        self._split, self._axes = entry["split"], entry["axes"]
        format = dict(entry["format"])
        self._kind = format.pop("kind")
        self._format = {key: np.array(value, np.float64) for key, value in format.items()}

    def quantize(self, reals: np.ndarray) -> np.ndarray:
        """The nearest codes; ties go as in the model. Float32 arithmetic would move them."""
        x, f = np.asarray(reals, np.float64), self._format
        with np.errstate(divide="ignore", over="ignore"):
            if "tie_parity" in f:
                odd = f["tie_parity"]
                codes = np.rint(x / f["scale"] - odd) + odd + f["zero_point"]
            elif self._kind == "zero_point":
                codes = np.floor(x / f["scale"] + 0.5) + f["zero_point"]
            elif self._kind == "min_max":
                span = np.where(f["max"] > f["min"], f["max"] - f["min"], 1.0)
                share = (np.clip(x, f["min"], f["max"]) - f["min"]) / span
                codes = np.floor(share * (self.high - self.low) + 0.5) + self.low
            elif self._kind == "logarithmic":
                exponents = np.floor(np.log2(np.abs(x)) + 0.5)
                codes = np.sign(x) * np.clip(exponents - f["least_exponent"] + 1, 1, self.high)
            else:
                codes = np.floor(x + 0.5)
        return np.clip(codes, self.low, self.high).astype(np.int32)

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        q, f = np.asarray(codes, np.float64), self._format
        if self._kind == "zero_point":
            return (q - f["zero_point"]) * f["scale"]
        if self._kind == "min_max":
            return (q - self.low) / (self.high - self.low) * (f["max"] - f["min"]) + f["min"]
        if self._kind == "logarithmic":
            return np.sign(q) * np.exp2(np.abs(q) - 1 + f["least_exponent"])
        return q

    def to_frames(self, samples: np.ndarray) -> np.ndarray:
        """Samples in the model's layout, as `[samples, height, width, channels]`."""
        split = np.reshape(samples, (-1, *self._split))
        return split.transpose(0, *(axis + 1 for axis in self._axes)).reshape(-1, *self.frame)

    def from_frames(self, frames: np.ndarray) -> np.ndarray:
        ordered = frames.reshape(-1, *(self._split[axis] for axis in self._axes))
        return ordered.transpose(0, *(np.argsort(self._axes) + 1)).reshape(-1, *self.shape)

    def check(self, x: np.ndarray, codes: bool) -> None:
        """Raises ValueError unless `x` is one sample or a batch, of real values or of codes."""
        if x.dtype.kind not in "fiub":
            raise ValueError(f"{self.name} must be an array of numbers, not of {x.dtype}.")
        if self.shape not in (x.shape, x.shape[1:]):
            raise ValueError(
                f"{self.name} has shape {x.shape}, but one sample is {self.shape} and a batch is "
                f"({', '.join(map(str, ('N', *self.shape)))}).{self._transpose_hint(x.shape)}"
            )
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise ValueError(f"{self.name} holds a NaN, which has no code.")
        if codes and x.dtype.kind == "f" and (x != np.floor(x)).any():
            raise ValueError(f"{self.name} holds fractions. For real values, leave out codes=True.")
        if codes and x.size and not self.low <= x.min() <= x.max() <= self.high:
            raise ValueError(f"{self.name} holds codes outside {self.low}..{self.high}.")
        if not codes and x.dtype.kind != "f" and self._kind != "integer":
            message = (
                f"{self.name} holds integers, taken as real values. For codes, pass codes=True."
            )
            warnings.warn(message, stacklevel=4)

    def _transpose_hint(self, shape: tuple[int, ...]) -> str:
        batch = len(shape) - len(self.shape)
        if batch in (0, 1) and len(shape) <= 6:
            orders = itertools.permutations(range(batch, len(shape)))
            for axes in orders:
                if tuple(shape[axis] for axis in axes) == self.shape:
                    return f" Try x.transpose{(*range(batch), *axes)}."
        return ""


class Port:
    """The bytes of one frame on an AXI4-Stream port.

    Each round carries the next pixels of each tensor in turn, and zeros fill the last beat.
    """

    def __init__(self, entries: list[Mapping[str, Any]]) -> None:
        self._frames = {entry["name"]: tuple(entry["wire"]["frame"]) for entry in entries}
        self._signed = {entry["name"]: entry["wire"]["signed"] for entry in entries}
        bits = max(entry["wire"]["bits"] for entry in entries)
        self._code_bytes = next(size for size in (1, 2, 4) if bits <= 8 * size)
        self._rounds = math.gcd(*(height * width for height, width, _ in self._frames.values()))
        self._codes = sum(math.prod(frame) for frame in self._frames.values())
        self.frame_bytes = -(-self._codes * self._code_bytes // 8) * 8

    def pack(self, frames: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[frames, height, width, channels]` by name, as `[frames, frame_bytes]` bytes."""
        shares = [
            frames[name].reshape(-1, self._rounds, math.prod(frame) // self._rounds)
            for name, frame in self._frames.items()
        ]
        shares = [share.astype(f"<i{self._code_bytes}") for share in shares]
        words = np.zeros((len(shares[0]), self.frame_bytes // self._code_bytes), shares[0].dtype)
        words[:, : self._codes] = np.concatenate(shares, axis=2).reshape(-1, self._codes)
        return words.view(np.uint8)

    def unpack(self, data: np.ndarray) -> Arrays:
        rows = np.ascontiguousarray(data, np.uint8).reshape(-1, self.frame_bytes)
        words = rows.view(f"<i{self._code_bytes}")[:, : self._codes]
        rest = words.reshape(-1, self._rounds, self._codes // self._rounds)
        frames = {}
        for name, frame in self._frames.items():
            share, rest = np.split(rest, [math.prod(frame) // self._rounds], axis=2)
            if not self._signed[name]:
                share = share.astype(f"<u{self._code_bytes}")
            frames[name] = share.astype(np.int64).reshape(-1, *frame)
        return frames


class Codec:
    """Between the model's codes and the ports' bytes. It needs no board and no `pynq`."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.inputs = {entry["name"]: Tensor(entry) for entry in metadata["inputs"]}
        self.outputs = {entry["name"]: Tensor(entry) for entry in metadata["outputs"]}
        self.input_port = Port(metadata["inputs"])
        self.output_port = Port(metadata["outputs"])
        self._strips = metadata["strips"]
        self.frames_per_sample = len(self._strips["starts"]) if self._strips else 1

    def cut(self, frames: np.ndarray) -> np.ndarray:
        """Whole images as the hardware's frames: each image's strips follow each other."""
        if not self._strips:
            return frames
        width = self._strips["width"]
        strips = np.stack([frames[:, :, at : at + width] for at in self._strips["starts"]], axis=1)
        return strips.reshape(-1, *strips.shape[2:])

    def join(self, name: str, frames: np.ndarray) -> np.ndarray:
        """The strips of one output, cropped and joined."""
        if not self._strips:
            return frames
        pieces = [
            frames[strip :: self.frames_per_sample, :, piece["source"] :][:, :, : piece["columns"]]
            for strip, piece in enumerate(self._strips["pieces"][name])
        ]
        return np.concatenate(pieces, axis=2)

    def pack(self, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Batches of input codes in the model's layout, as `[frames, frame_bytes]` bytes."""
        return self.input_port.pack(
            {name: self.cut(tensor.to_frames(codes[name])) for name, tensor in self.inputs.items()}
        )

    def unpack(self, data: np.ndarray) -> Arrays:
        """The output port's bytes, as batches of codes in the model's layout."""
        return {
            name: self.outputs[name].from_frames(self.join(name, frames))
            for name, frames in self.output_port.unpack(data).items()
        }

    def batches(self, x: Any, codes: bool) -> tuple[Arrays, bool]:
        """The checked inputs, each with a batch axis, and whether they came with one."""
        if not isinstance(x, Mapping) and len(self.inputs) == 1:
            x = dict.fromkeys(self.inputs, x)
        if not isinstance(x, Mapping) or set(x) != set(self.inputs):
            raise ValueError(f"Pass a dict with exactly these inputs: {', '.join(self.inputs)}.")
        arrays = {name: np.asarray(x[name]) for name in self.inputs}
        counts = set()
        for name, tensor in self.inputs.items():
            tensor.check(arrays[name], codes)
            counts.add(arrays[name].shape[: arrays[name].ndim - len(tensor.shape)])
        if len(counts) > 1:
            raise ValueError("The inputs differ in their number of samples.")
        if counts == {()}:
            return {name: array[None] for name, array in arrays.items()}, False
        return arrays, True


@dataclass(frozen=True, repr=False)
class Benchmark:
    """Cycles come from the accelerator's counters. `predict_fps` is by the host's clock."""

    device: str
    clock_mhz: float
    interval_cycles: float
    latency_cycles: int
    predict_fps: float

    @property
    def fps(self) -> float:
        return self.clock_mhz * 1e6 / self.interval_cycles

    @property
    def latency_ms(self) -> float:
        return self.latency_cycles / self.clock_mhz / 1e3

    def __repr__(self) -> str:
        lines = (
            f"interval {self.interval_cycles:,.0f} cycles: {self.fps:,.1f} frames a second",
            f"latency {self.latency_cycles:,} cycles: {self.latency_ms:.3f} ms",
            f"predict, with packing and transfers: {self.predict_fps:,.1f} frames a second",
        )
        return "\n".join(f"{line} ({self.device}, {self.clock_mhz:.5g} MHz)" for line in lines)


class Accelerator:
    """Loads the bitstream in `folder`, and runs it.

    `batch_size` is how many samples one transfer holds; `predict` takes any number. `timeout` is
    the least time in seconds that the hardware gets for one frame.
    """

    def __init__(
        self, folder: str | Path = ".", *, batch_size: int | None = None, timeout: float = 2.0
    ) -> None:
        self.folder = Path(folder).resolve()
        self.metadata = read_json(self.folder / METADATA)
        self.timeout = timeout
        self._codec = codec = Codec(self.metadata)
        self.inputs, self.outputs = codec.inputs, codec.outputs
        ports = (codec.input_port, codec.output_port)
        sizes = [port.frame_bytes * codec.frames_per_sample for port in ports]
        if batch_size is None:
            batch_size = max(1, min(_BUFFER_SAMPLES, _BUFFER_BYTES // max(sizes)))
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self.batch_size = int(batch_size)

        import pynq

        self._load(pynq)
        self._weights = self._load_weights(pynq) if self.metadata["weights"] else None
        self._send, self._receive = (
            [pynq.allocate((self.batch_size * size,), np.uint8) for _ in range(2)] for size in sizes
        )
        self._closed = False
        self.reset()

    def _load(self, pynq: Any) -> None:
        design = self.metadata["design_hash"]
        remake = "Run vivado/build.tcl of this build, and copy its whole deploy folder here."
        try:
            self._overlay = pynq.Overlay(str(self.folder / BITSTREAM))
        except (OSError, AttributeError) as error:  # The second is pynq's for a missing .hwh.
            raise AcceleratorError(
                f"Cannot load {BITSTREAM} and its .hwh from {self.folder}: {error} {remake}"
            ) from error
        if not {DMA_CELL, CORE_CELL} <= set(self._overlay.ip_dict):
            raise AcceleratorError(f"{BITSTREAM} is not an nnef-fpga bitstream. {remake}")
        self.device = str(self._overlay.device.name)

        wanted = self.metadata["clock_mhz"]
        timing = read_json(self.folder / TIMING) if (self.folder / TIMING).exists() else {}
        if timing.get("design_hash") == design:
            wanted = min(wanted, timing["clock_mhz"])
        # Loading applies Vivado's divisors to the boot image's PLL, which may run at another rate.
        pynq.Clocks.fclk0_mhz = wanted
        self.clock_mhz = float(pynq.Clocks.fclk0_mhz)
        if abs(self.clock_mhz - wanted) > 0.005 * wanted:
            raise AcceleratorError(
                f"The design needs {wanted:g} MHz, but this board makes {self.clock_mhz:g} MHz. "
                "Build with a --clock that it can make."
            )

        self._core = getattr(self._overlay, CORE_CELL).mmio
        self._dma = getattr(self._overlay, DMA_CELL)
        found = "".join(f"{self._core.read(_HASH + 4 * word):08x}" for word in range(4))
        if self._core.read(_ID) != _OUR_ID or found != design:
            raise AcceleratorError(
                f"{BITSTREAM} holds design {found}, but {METADATA} describes {design}. {remake}"
            )

    def _load_weights(self, pynq: Any) -> Any:
        path = self.folder / WEIGHTS
        data = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(data).hexdigest() != self.metadata["weights"]["sha256"]:
            raise AcceleratorError(f"{path} is missing or is not this design's. Copy it again.")
        buffer = pynq.allocate((len(data),), np.uint8)
        buffer[:] = np.frombuffer(data, np.uint8)
        buffer.flush()
        return buffer

    def predict(self, x: Any, *, codes: bool = False) -> Any:
        """The model's output for one sample or a batch, in the model's own layout.

        Values in and out are real, or codes with `codes=True`. Several inputs or outputs are a dict
        by name. For a recurrent model, samples are time steps, and go on from the last call.
        """
        batches, batched = self._codec.batches(x, codes)
        self._require_loaded()
        if self._failed and self.metadata["recurrent"]:
            raise AcceleratorError("An earlier call failed, so the state is lost. Call reset().")
        if self._failed:
            self.reset()
        results = self._run(batches, codes)
        if not batched:
            results = {name: result[0] for name, result in results.items()}
        return results if len(results) > 1 else next(iter(results.values()))

    def reset(self) -> None:
        """Empties the accelerator and the DMA, and restores a recurrent model's initial state."""
        self._require_loaded()
        self._failed = True
        # The accelerator goes first: then it sends nothing more that could stay in the DMA.
        self._core.write(_CONTROL, _SOFT_RESET)
        self._wait(lambda: not self._core.read(_STATUS) & _RESETTING, "accelerator's reset")
        self._dma.mmio.write(_DMA_CONTROL, _DMA_RESET)
        self._wait(lambda: not self._dma.mmio.read(_DMA_CONTROL) & _DMA_RESET, "DMA's reset")
        self._dma.recvchannel.start()
        self._dma.sendchannel.start()
        if self._weights is not None:
            high, low = divmod(int(self._weights.physical_address), 1 << 32)
            self._core.write(_WEIGHTS_ADDRESS, low)
            self._core.write(_WEIGHTS_ADDRESS + 4, high)
        self._failed = False

    def test_vectors(self) -> tuple[Arrays, Arrays]:
        """Input codes, and the output codes that the integer reference gives for them."""
        with np.load(self.folder / VECTORS) as file:
            return (
                {name: file[f"input{n}"] for n, name in enumerate(self.inputs)},
                {name: file[f"output{n}"] for n, name in enumerate(self.outputs)},
            )

    def self_test(self) -> bool:
        """True if the test vectors come out exactly; else it raises. Leaves the state reset."""
        inputs, expected = self.test_vectors()
        with self._from_reset():
            results = self._run(inputs, codes=True)
        for name, result in results.items():
            wrong = [tuple(at) for at in np.argwhere(result != expected[name]).tolist()]
            if wrong:
                raise AcceleratorError(
                    f"Self-test failed: {len(wrong)} codes of {name} differ. At {wrong[0]}, the "
                    f"hardware gives {result[wrong[0]]} and the model {expected[name][wrong[0]]}."
                )
        return True

    def benchmark(self, samples: int = 8) -> Benchmark:
        """Times one sample, then `samples` of them. Leaves the state reset."""
        if samples < 2:
            raise ValueError(f"A benchmark needs at least 2 samples, not {samples}.")
        inputs = {
            name: self.inputs[name].dequantize(codes[np.arange(samples) % len(codes)])
            for name, codes in self.test_vectors()[0].items()
        }
        with self._from_reset():
            self._run({name: x[:1] for name, x in inputs.items()}, codes=False)
            latency = self._cycles[0]
            started = time.perf_counter()
            self._run(inputs, codes=False)
            seconds = time.perf_counter() - started
        following = min(samples, self.batch_size) - 1
        interval = (self._cycles[0] - latency) / following if following else latency
        return Benchmark(self.device, self.clock_mhz, interval, latency, samples / seconds)

    def close(self) -> None:
        """Stops the hardware, which may be reading the weights, and frees the buffers."""
        if not self._closed:
            if self._overlay.is_loaded():
                self.reset()
            self._closed = True
            for buffer in (*self._send, *self._receive, self._weights):
                if buffer is not None:
                    buffer.freebuffer()

    def __enter__(self) -> Accelerator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_loaded(self) -> None:
        # Touching registers that are no longer there would hang the board.
        if self._closed or not self._overlay.is_loaded():
            why = "was closed" if self._closed else "was replaced by another bitstream"
            raise AcceleratorError(f"This accelerator {why}. Make a new Accelerator.")

    @contextlib.contextmanager
    def _from_reset(self) -> Iterator[None]:
        self.reset()
        yield
        self.reset()

    def _run(self, batches: Arrays, codes: bool) -> Arrays:
        """While one transfer runs, the last one's results are unpacked and the next is packed."""
        count = len(next(iter(batches.values())))
        results = {
            name: np.empty((count, *tensor.shape), np.int64 if codes else np.float64)
            for name, tensor in self.outputs.items()
        }
        chunks = [slice(at, at + self.batch_size) for at in range(0, count, self.batch_size)]
        frames: list[int] = []
        self._cycles: list[int] = []

        def pack(n: int) -> None:
            chunk = {name: x[chunks[n]] for name, x in batches.items()}
            if not codes:
                chunk = {name: self.inputs[name].quantize(x) for name, x in chunk.items()}
            data = self._codec.pack({name: x.astype(np.int32) for name, x in chunk.items()})
            self._send[n % 2][: data.size] = data.reshape(-1)
            frames.append(len(data))

        def unpack(n: int) -> None:
            data = np.array(self._receive[n % 2][: frames[n] * self._codec.output_port.frame_bytes])
            for name, y in self._codec.unpack(data).items():
                results[name][chunks[n]] = y if codes else self.outputs[name].dequantize(y)

        if not chunks:
            return results
        pack(0)
        try:
            self._failed = True
            for n in range(len(chunks)):
                self._start(n % 2, frames[n])
                if n:
                    unpack(n - 1)
                if n + 1 < len(chunks):
                    pack(n + 1)
                self._finish(frames[n])
            unpack(len(chunks) - 1)
            self._failed = False
        finally:
            if self._failed:  # Stop the transfers now, while their buffers surely exist.
                with contextlib.suppress(AcceleratorError):
                    self.reset()
                self._failed = True
        return results

    def _start(self, slot: int, frames: int) -> None:
        codec, dma = self._codec, self._dma
        dma.recvchannel.transfer(self._receive[slot], nbytes=frames * codec.output_port.frame_bytes)
        self._core.write(_FRAMES, frames)
        self._core.write(_CONTROL, _START)
        dma.sendchannel.transfer(self._send[slot], nbytes=frames * codec.input_port.frame_bytes)

    def _finish(self, frames: int) -> None:
        channels = (self._dma.recvchannel, self._dma.sendchannel)

        def done() -> bool:
            idle = all(each.idle for each in channels) and not self._core.read(_STATUS) & _BUSY
            self._check_errors()
            return idle

        self._wait(done, f"transfer of {frames} frames")
        for channel in channels:
            channel.wait()
        received, expected = channels[0].transferred, frames * self._codec.output_port.frame_bytes
        if received != expected:
            raise AcceleratorError(f"The DMA received {received} bytes instead of {expected}.")
        self._cycles.append(self._core.read(_CYCLES) | self._core.read(_CYCLES + 4) << 32)

    def _check_errors(self) -> None:
        for activity, offset in _DMA_STATUS.items():
            status = self._dma.mmio.read(offset)
            for bit, error in _DMA_ERRORS.items():
                if status & bit:
                    raise AcceleratorError(f"The DMA reported {error} while {activity}.")
        if self._core.read(_STATUS) & _READ_ERROR:
            raise AcceleratorError("A read error came back while the weights were read from DDR.")

    def _wait(self, done: Callable[[], bool], what: str) -> None:
        """Gives up when no frame ends for `timeout` and for four times the predicted cycles."""
        predicted = self.metadata["latency_cycles"] + self.metadata["interval_cycles"]
        patience = 4 * predicted // _CYCLES_A_POLL + 10
        finished, polls, since = 0, 0, time.monotonic()
        while not done():
            polls += 1
            now = self._core.read(_FRAMES_DONE)
            if now != finished:
                finished, polls, since = now, 0, time.monotonic()
            elif polls > patience and time.monotonic() - since > self.timeout:
                raise AcceleratorError(f"The {what} stalled, with {finished} frames done.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AcceleratorError(f"Cannot read {path}: {error}. Copy the deploy folder.") from None
    if not isinstance(content, dict) or content.get("version") != VERSION:
        raise AcceleratorError(f"{path} is not of version {VERSION}. Copy the whole deploy folder.")
    return content
