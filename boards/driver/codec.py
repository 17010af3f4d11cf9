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
