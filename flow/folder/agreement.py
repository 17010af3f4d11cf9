"""Finds what is out of range in a build folder's descriptions, or where they disagree.

Each function yields phrases that follow the file's name. Later steps index by these values, and
hand them to the simulator's C++.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from nnef_fpga.boards.driver.files import checksum
from nnef_fpga.flow.files.record import RECORD, digest, read_record
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.hw.manifest import Beats, Manifest
from nnef_fpga.hw.mixed.design import engine_of
from nnef_fpga.hw.plan import Plan

_MOST = 1 << 53
_MOST_BITS = 64
_LEAST_MHZ, _MOST_MHZ = 0.1, 10_000


def summary_faults(summary: Summary) -> Iterator[str]:
    yield from _out_of_range(summary.model_dump())
    for name in ("interval_cycles", "latency_cycles", "strips"):
        if getattr(summary, name) == 0:
            yield f"{name} is 0"
    if not _LEAST_MHZ <= summary.plan.clock_mhz <= _MOST_MHZ:
        yield f"plan.clock_mhz is {summary.plan.clock_mhz:g}"
    if bool(summary.engine) != (summary.plan.architecture == "shared"):
        yield "engine and plan.architecture disagree"
    if summary.engine and not _is_engine(summary.plan):
        yield "plan.engine is no engine"
    if set(_blocks(summary)) != set(summary.plan.layers):
        yield "layers and plan.layers have other names"
    if summary.bottleneck not in summary.layers:
        yield f'the bottleneck, "{summary.bottleneck}", is no layer'
    if summary.strips > 1 and not summary.plan.strip_width:
        yield f"strips is {summary.strips}, but the plan has no strip_width"
    for name, layer in summary.layers.items():
        for source in set(layer.inputs) - set(summary.layers):
            yield f'layers.{name} reads "{source}", which is no layer'


def manifest_faults(manifest: Manifest, summary: Summary) -> Iterator[str]:
    yield from _out_of_range(manifest.model_dump())
    if manifest.design_hash != summary.design_hash:
        yield "its design_hash is not that of summary.json"
    if manifest.port_bits != summary.plan.port_bits:
        yield "its port_bits is not that of summary.json"
    if list(manifest.layers) != _blocks(summary) or bool(manifest.turns) != bool(summary.engine):
        yield "its layers are not those of summary.json"
    sent = {part.output.name: part.output for part in manifest.layers.values()}
    for name, part in manifest.layers.items():
        if name in summary.layers and _shape(part.output) != summary.layers[name].shape:
            yield f"layers.{name} has another shape than in summary.json"
        if any(fifo.input >= len(part.inputs) for fifo in part.fifos):
            yield f"layers.{name} has a FIFO before an input that it lacks"
        for beats in (part.output, *part.inputs):
            if beats.bits > _MOST_BITS or (beats.kept and len(beats.kept) != beats.channels):
                yield f"layers.{name} gives {beats.name} a format that no stream has"
            if _codes(beats) != _codes(sent.get(beats.name, beats)):
                yield f"layers.{name} takes {beats.name} in another form than it is sent"


def metadata_faults(root: Path, name: str) -> Iterator[str]:
    """For `accelerator.json`, to which the first release gave no checksum."""
    try:
        metadata = json.loads((root / name).read_bytes())
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        yield "it is damaged"
    elif "checksum" not in metadata:
        yield from edits(root, name)
    elif metadata["checksum"] != checksum(metadata):
        yield "it is damaged, or was edited"


def edits(root: Path, name: str) -> Iterator[str]:
    """For a JSON file that only describes others. Its spacing and its line ends may change."""
    recorded = read_record(root / RECORD).files.get(name)
    content = json.loads((root / name).read_bytes())
    texts = (json.dumps(content, indent=1, ensure_ascii=ascii) + "\n" for ascii in (False, True))
    if recorded and recorded not in (digest(text.encode(errors="replace")) for text in texts):
        yield "it was changed after the build, and no longer describes rtl/"


def _is_engine(plan: Plan) -> bool:
    try:
        return bool(engine_of(plan))
    except ValidationError:
        return False


def _blocks(summary: Summary) -> list[str]:
    """The layers that have a block of their own."""
    return [name for name, layer in summary.layers.items() if layer.array_use is None]


def _shape(beats: Beats) -> tuple[int, int, int]:
    return beats.height, beats.width, beats.channels


def _codes(beats: Beats) -> tuple[object, ...]:
    return *_shape(beats), beats.bits, beats.signed


def _out_of_range(value: object, entry: str = "") -> Iterator[str]:
    """No figure of a design is negative, or too large for a float to count exactly."""
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _out_of_range(each, f"{entry}.{key}")
    elif isinstance(value, int | float) and not 0 <= value <= _MOST:
        yield f"{entry[1:]} is out of range"
