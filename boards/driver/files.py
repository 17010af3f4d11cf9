"""The files of a `deploy` folder, read and checked."""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .codec import Arrays, Codec

METADATA = "accelerator.json"
METADATA_VERSION = 2
BITSTREAM = "accelerator.bit"
TIMING = "timing.json"
TIMING_VERSION = 1
WEIGHTS = "weights.bin"
VECTORS = "test_vectors.npz"

_COPY = "Copy the build's whole deploy folder again."
_UNSEALED = ("checksum", "design_hash", "clock_mhz")
"""The hardware itself is asked for the hash, and any clock is tried before it is trusted."""


class AcceleratorError(RuntimeError):
    """The files or the hardware are at fault. Bad arguments raise ValueError instead."""


def checksum(metadata: Mapping[str, Any]) -> str:
    """Of the values, however they are spaced. A wrong scale would show in no test of codes."""
    sealed = {key: value for key, value in metadata.items() if key not in _UNSEALED}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()


def read_metadata(folder: Path) -> dict[str, Any]:
    path = folder / METADATA
    metadata = _read_json(path, METADATA_VERSION)
    if metadata.get("checksum") != checksum(metadata) or "design_hash" not in metadata:
        raise AcceleratorError(f"{path} is damaged, or was edited. {_COPY}")
    _megahertz(path, metadata, "clock_mhz")
    return metadata


def read_clock_limit(folder: Path, metadata: Mapping[str, Any]) -> float:
    """The fastest clock that both the build and the bitstream's timing allow."""
    path = folder / TIMING
    timing = _read_json(path, TIMING_VERSION) if path.exists() else {}
    if timing.get("design_hash") == metadata["design_hash"]:
        keys = ["clock_mhz", *["fmax_mhz"] * (timing.get("fmax_mhz") is not None)]
        return min(metadata["clock_mhz"], *(_megahertz(path, timing, key) for key in keys))
    if (folder / BITSTREAM).exists():
        warnings.warn(
            f"{path} is missing or is another design's, so nothing says that {BITSTREAM} meets "
            f"timing at {metadata['clock_mhz']:g} MHz. {_COPY}",
            stacklevel=3,
        )
    return metadata["clock_mhz"]


def read_weights(folder: Path, metadata: Mapping[str, Any]) -> bytes:
    """Empty if all weights are on chip."""
    if not metadata["weights"]:
        return b""
    path = folder / WEIGHTS
    try:
        data = path.read_bytes()
    except OSError as error:
        raise AcceleratorError(f"Cannot read {path}: {error.strerror}. {_COPY}") from None
    if hashlib.sha256(data).hexdigest() != metadata["weights"]["sha256"]:
        raise AcceleratorError(f"{path} is damaged, or is not this design's. {_COPY}")
    return data


def read_vectors(folder: Path, codec: Codec) -> tuple[Arrays, Arrays]:
    """Input codes, and the output codes that the integer reference gives for them."""
    path = folder / VECTORS
    try:
        with np.load(path) as file:
            inputs = {name: file[f"input{n}"] for n, name in enumerate(codec.inputs)}
            outputs = {name: file[f"output{n}"] for n, name in enumerate(codec.outputs)}
        count = len(next(iter(inputs.values())))
    except Exception as error:  # Those of zipfile, zlib and NumPy share no other base.
        raise AcceleratorError(f"Cannot read {path}: {error}. {_COPY}") from None
    for tensors, arrays in ((codec.inputs, inputs), (codec.outputs, outputs)):
        for name, tensor in tensors.items():
            codes = arrays[name]
            fits = count and codes.dtype.kind in "iu" and codes.shape == (count, *tensor.shape)
            if not fits or not tensor.low <= codes.min() <= codes.max() <= tensor.high:
                raise AcceleratorError(f"{path} does not hold codes of {name}. {_COPY}")
    return inputs, outputs


def _read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise AcceleratorError(f"Cannot read {path}: {error}. {_COPY}") from None
    if not isinstance(content, dict) or content.get("version") != version:
        raise AcceleratorError(f"{path} is not of version {version}. {_COPY}")
    return content


def _megahertz(path: Path, record: Mapping[str, Any], key: str) -> float:
    mhz: Any = record.get(key)
    if type(mhz) not in (int, float) or not math.isfinite(mhz) or not 1 <= mhz <= 10_000:
        raise AcceleratorError(f"{path} is damaged: {key} is no clock in MHz. {_COPY}")
    return float(mhz)
