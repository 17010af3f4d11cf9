"""Between the model's codes and the bytes that the accelerator's ports carry."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .tensor import Tensor

Arrays = dict[str, np.ndarray]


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
        beat_bytes = entries[0]["wire"].get("port_bits", 64) // 8  # Older builds lack the entry.
        self.frame_bytes = -(-self._codes * self._code_bytes // beat_bytes) * beat_bytes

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


class Place:
    """Where a tensor lies in a shared engine's frame. Each byte is a code's low eight bits.

    Code `(y, x, c)` is at `offset + y * row + x * pixel + c // lanes * block + c % lanes`.
    """

    def __init__(self, wire: Mapping[str, Any]) -> None:
        self._place, self._frame, self._signed = wire["place"], wire["frame"], wire["signed"]

    def _blocks(self, rows: np.ndarray) -> np.ndarray:
        """A view `[frames, height, width, block, lane]`. NumPy checks that it lies in `rows`."""
        place, (height, width, channels) = self._place, self._frame
        shape = len(rows), height, width, -(-channels // place["lanes"]), place["lanes"]
        strides = rows.shape[1], place["row"], place["pixel"], place["block"], 1
        return np.ndarray(shape, np.uint8, rows.data, place["offset"], strides)

    def write(self, frames: np.ndarray, rows: np.ndarray) -> None:
        place, blocks = self._place, self._blocks(rows)
        rows[:, place["offset"] :][:, : place["size"]] = place["fill"]
        for block, first in enumerate(range(0, frames.shape[-1], place["lanes"])):
            codes = frames[..., first : first + place["lanes"]]
            blocks[..., block, : codes.shape[-1]] = codes.astype(np.uint8)

    def read(self, rows: np.ndarray) -> np.ndarray:
        height, width, channels = self._frame
        codes = self._blocks(rows).reshape(len(rows), height, width, -1)[..., :channels]
        return (codes.astype(np.int8) if self._signed else codes).astype(np.int64)


class Region:
    """The bytes of one frame in DDR, as a shared engine reads or writes them.

    Tensors without a place of their own start at `port_offset`, in the form of a `Port`.
    """

    def __init__(self, entries: list[Mapping[str, Any]], layout: Mapping[str, Any]) -> None:
        self.frame_bytes: int = layout["bytes"]
        self._places = {e["name"]: Place(e["wire"]) for e in entries if "place" in e["wire"]}
        streamed = [entry for entry in entries if entry["name"] not in self._places]
        self._port = Port(streamed) if streamed else None
        self._port_offset = layout["port_offset"] if streamed else 0

    def pack(self, frames: Mapping[str, np.ndarray]) -> np.ndarray:
        rows = np.zeros((len(next(iter(frames.values()))), self.frame_bytes), np.uint8)
        for name, place in self._places.items():
            place.write(frames[name], rows)
        return rows

    def unpack(self, data: np.ndarray) -> Arrays:
        rows = np.ascontiguousarray(data, np.uint8).reshape(-1, self.frame_bytes)
        frames = {name: place.read(rows) for name, place in self._places.items()}
        if self._port:
            frames |= self._port.unpack(rows[:, self._port_offset :][:, : self._port.frame_bytes])
        return frames


class Codec:
    """Between the model's codes and the ports' bytes. It needs no board and no `pynq`."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.inputs = {entry["name"]: Tensor(entry) for entry in metadata["inputs"]}
        self.outputs = {entry["name"]: Tensor(entry) for entry in metadata["outputs"]}
        engine = metadata.get("engine")
        self.input_port, self.output_port = (
            Region(metadata[side], engine[side]) if engine else Port(metadata[side])
            for side in ("inputs", "outputs")
        )
        self._strips = metadata["strips"]
        self.frames_per_sample = len(self._strips["starts"]) if self._strips else 1
        self.input_bytes = self.frames_per_sample * self.input_port.frame_bytes
        self.output_bytes = self.frames_per_sample * self.output_port.frame_bytes
        """Of one sample, as are `input_bytes`."""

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

    def batches(self, x: Any, codes: bool, saturate: bool = False) -> tuple[Arrays, bool]:
        """The checked inputs, each with a batch axis, and whether they came with one."""
        if not isinstance(x, Mapping) and len(self.inputs) == 1:
            x = dict.fromkeys(self.inputs, x)
        if not isinstance(x, Mapping) or set(x) != set(self.inputs):
            raise ValueError(f"Pass a dict with exactly these inputs: {', '.join(self.inputs)}.")
        arrays = {name: np.asarray(x[name]) for name in self.inputs}
        counts = set()
        for name, tensor in self.inputs.items():
            tensor.check(arrays[name], codes, saturate)
            counts.add(arrays[name].shape[: arrays[name].ndim - len(tensor.shape)])
        if len(counts) > 1:
            raise ValueError("The inputs differ in their number of samples.")
        if counts == {()}:
            return {name: array[None] for name, array in arrays.items()}, False
        return arrays, True
