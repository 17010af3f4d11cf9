"""C simulation of an HLS project: its own test bench, compiled from the files on disk."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from nnef_fpga.hw.hls.project import vectors
from nnef_fpga.hw.hls.record import INPUT_VECTORS, OUTPUT_VECTORS, TOP, HlsRecord
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints
from nnef_fpga.quant.reference import evaluate, from_frames
from nnef_fpga.sim import tools
from nnef_fpga.sim.checking.comparison import Mismatch
from nnef_fpga.sim.rtl.probes import LayerProfile

_SOURCES = f"firmware/{TOP}.cpp", f"{TOP}_test.cpp"
_FLAGS = "-std=c++14", "-O1", "-w", "-Ifirmware/ap_types"
_CODES_A_RUN = 4_000_000  # Of all streams, which bounds the logs and the reference's memory.
_AGAIN = 'Run "nnef-fpga build" again.'


@dataclass(frozen=True)
class Outcome:
    """As a `Measurement`, but with no clock to count. `outputs` are in the model's layout."""

    mismatches: int
    first_mismatch: Mismatch | None
    outputs: dict[str, Ints]
    interval_cycles: None = None
    latency_cycles: None = None
    profile: Mapping[str, LayerProfile] = field(default_factory=dict)


def simulate(
    project: Path,
    record: HlsRecord,
    network: IntegerNetwork,
    codes: Mapping[str, Ints],
    progress: tools.Progress,
) -> Outcome:
    """Compares each layer and each output with `network`, which is not pruned."""
    _check_project(project, record, network)
    program = _compiled(project, progress)
    progress("Simulating")
    count = len(next(iter(codes.values())))
    frame_codes = sum(prod(layer.shape) for layer in record.layers.values())
    step = max(_CODES_A_RUN // (frame_codes + 1), 1)
    mismatches, first = 0, None
    outputs: dict[str, list[Ints]] = {view.name: [] for view in network.outputs}
    for start in range(0, count, step):
        streams = evaluate(network, {name: x[start : start + step] for name, x in codes.items()})
        inputs = [streams[view.stream.name] for view in network.inputs]
        layers, ports = _run(program, project, record, inputs)
        pairs = [(name, x, streams[name], record.layers[name].kept) for name, x in layers.items()]
        for view in network.outputs:
            outputs[view.name].append(from_frames(view, ports[view.name]))
            if not np.array_equal(ports[view.name], layers.get(view.stream.name, ())):
                pairs.append((view.name, ports[view.name], streams[view.stream.name], None))
        for name, found, whole, kept in pairs:
            channels = list(kept or range(whole.shape[-1]))
            wrong = np.argwhere(found != whole[..., channels])
            mismatches += len(wrong)
            if len(wrong) and first is None:
                frame, row, column, place = wrong[0].tolist()
                first = Mismatch(
                    layer=name,
                    frame=start + frame,
                    position=f"row {row}, column {column}, channel {channels[place]}",
                    hardware=int(found[frame, row, column, place]),
                    reference=int(whole[frame, row, column, channels[place]]),
                )
    return Outcome(mismatches, first, {name: np.concatenate(x) for name, x in outputs.items()})


def _check_project(project: Path, record: HlsRecord, network: IntegerNetwork) -> None:
    shapes = {
        view.name: (view.stream.height, view.stream.width, view.stream.channels)
        for view in (*network.inputs, *network.outputs)
    }
    ports = {name: port.shape for name, port in (record.inputs | record.outputs).items()}
    if ports != shapes or list(record.layers) != [layer.name for layer in network.layers]:
        raise InputError(f"{project} was built from another model than model/ holds. {_AGAIN}")
    for name in _SOURCES:
        _read(project / name)
    # Synthesis reads each table from its header, and C simulation from a text file.
    for header in sorted(project.glob("firmware/weights/*.h")):
        text = header.with_suffix(".txt")
        synthesized = _read(header).partition(b"{")[2].partition(b"}")[0]
        if re.sub(rb"\s", b"", synthesized) != re.sub(rb"\s", b"", _read(text)):
            raise CheckError(
                f"{header} and {text.name} differ: Vitis HLS would build other weights than it "
                "simulates."
            )


def _compiled(project: Path, progress: tools.Progress) -> Path:
    """The test bench, from the cache if these sources were compiled before."""
    compiler = tools.require("c++", progress)
    digest = hashlib.sha256(repr((compiler.path, compiler.version, _FLAGS)).encode())
    for path in sorted({*project.glob("firmware/**/*.*"), project / _SOURCES[1]}):
        if path.is_file() and path.suffix != ".txt":
            name = path.relative_to(project).as_posix()
            digest.update(name.encode() + hashlib.sha256(_read(path)).digest())
    folder = tools.cache_dir() / "hls" / digest.hexdigest()[:32]
    with tools.cached_folder(folder) as empty:
        if empty:
            progress("Compiling the C++")
            # One unit, as the headers of ap_int take much of the time.
            unit = "-include", _SOURCES[0], _SOURCES[1]
            command: list[str | Path] = [compiler.path, *_FLAGS, *unit, "-o", folder / "bench"]
            tools.run(command, cwd=project, tools=[compiler])
    return folder / "bench"


def _run(
    program: Path, project: Path, record: HlsRecord, inputs: list[Ints]
) -> tuple[dict[str, Ints], dict[str, Ints]]:
    """The frames of the traced layers, and those of the output ports."""
    count = len(inputs[0])
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as name:
        scratch = Path(name)
        logs = scratch / "tb_data"
        logs.mkdir()
        (scratch / "weights").symlink_to(project.absolute() / "firmware" / "weights")
        (scratch / INPUT_VECTORS).write_bytes(vectors(inputs))
        sizes = [prod(port.shape) for port in record.outputs.values()]
        (scratch / OUTPUT_VECTORS).write_bytes(vectors([np.zeros((count, sum(sizes)), np.int64)]))
        try:
            printed = tools.run([program], cwd=scratch)
        except InputError as error:
            raise CheckError(f"{project}: the C simulation stopped. {error}") from None
        if complaint := re.search(r"^(WARNING|ERROR):.*", printed, re.MULTILINE):
            raise CheckError(f"{project}: the C simulation says: {complaint[0]}")
        layers = {
            name: _logged(logs / f"{layer.trace}_output.log", (count, *layer.shape))
            for name, layer in record.layers.items()
            if layer.trace
        }
        rows = _logged(logs / "csim_results.log", (count, sum(sizes)))
    parts = np.split(rows, np.cumsum(sizes)[:-1], axis=1)
    return layers, {
        name: part.reshape(count, *port.shape)
        for (name, port), part in zip(record.outputs.items(), parts, strict=True)
    }


def _logged(path: Path, shape: tuple[int, ...]) -> Ints:
    try:
        return np.array(path.read_bytes().split(), dtype=np.int64).reshape(shape)
    except (OSError, ValueError):
        raise CheckError(
            f"The C simulation did not log {prod(shape):,} codes in {path.name}."
        ) from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {_AGAIN}") from error
