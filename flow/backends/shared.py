"""Simulates a build with a shared engine: whole, or one layer at a time."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.boards import driver
from nnef_fpga.flow.folder.opened import Folder
from nnef_fpga.flow.folder.summary import array_use
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.hw.manifest import Beats, Spill
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.shared.compiler import Port
from nnef_fpga.quant import reference
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.quant.network import Ints, Stream
from nnef_fpga.sim import sources
from nnef_fpga.sim.checking.comparison import Mismatch, first_mismatch
from nnef_fpga.sim.checking.expected import Expected
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.engine import EngineRun, Watch
from nnef_fpga.sim.rtl.harness import DesignError, Harness, LoadError
from nnef_fpga.sim.rtl.layers import LayerCheck
from nnef_fpga.sim.rtl.probes import EngineProfile
from nnef_fpga.sim.rtl.simulate import Measurement

_AGAIN = 'Run "nnef-fpga build" again.'
_LAYER_STALL = 0.3
_LONG_RUN_CYCLES = 1_000_000


@dataclass
class _Verdict:
    """The codes that differ, and the first of them."""

    mismatches: int = 0
    first: Mismatch | None = None

    def add(self, stream: Stream, frame: int, found: Ints, wanted: Ints) -> None:
        found, wanted = (codes.reshape(-1, stream.channels) for codes in (found, wanted))
        self.mismatches += (wrong := int(np.count_nonzero(found != wanted)))
        if wrong and not self.first:
            start = frame * stream.pixels
            self.first = first_mismatch(Beats.of(stream, 1), found, wanted, start=start)


def measure(folder: Folder, expected: Expected, stall: float, progress: Progress) -> Measurement:
    """Each sample runs once. Its outputs are checked, and each tensor that passes through DDR."""
    summary, codec, network = folder.summary, expected.codec, folder.network
    assert summary.engine
    streams = {layer.name: layer.output for layer in network.layers}
    spills = {name: _port(streams, name, spill) for name, spill in folder.manifest.spills.items()}
    image, verdict, spent = _image(folder), _Verdict(), Counter[str]()
    if any(
        port.offset + port.size > len(image) + summary.engine.scratch_bytes
        for port in spills.values()
    ):
        raise InputError(f"{folder.path}: design.json and summary.json disagree. {_AGAIN}")
    outputs, cycles = [], []

    def wanted(stream: Stream, sample: int) -> Ints:
        layout = Beats.of(stream, 1)
        return expected.pixels(layout, sample * stream.pixels, (sample + 1) * stream.pixels)

    with _harness(folder, progress) as harness:
        run = EngineRun(
            harness,
            image,
            scratch_bytes=summary.engine.scratch_bytes,
            owners=[name for name, count in folder.manifest.turns for _ in range(count)],
            last=_last_layer(folder),
            predicted_cycles=summary.latency_cycles,
            stall=stall,
            progress=progress,
        )
        for sample in range(expected.count):
            progress(f"Simulating sample {sample + 1} of {expected.count}")
            watches = [
                Watch(
                    name,
                    folder.manifest.spills[name].computes,
                    port.places().reshape(-1),
                    wanted(streams[name], sample).astype(np.uint8).reshape(-1),
                )
                for name, port in spills.items()
            ]
            (source,) = codec.pack(expected.inputs(sample, sample + 1))
            frame = run.frame(source, codec.output_bytes, watches)
            for name in filter(frame.seen.__contains__, streams):
                codes = frame.seen[name].view(np.int8 if streams[name].signed else np.uint8)
                verdict.add(
                    streams[name], sample, codes.astype(np.int64), wanted(streams[name], sample)
                )
            outputs.append(codec.unpack(frame.result))
            for view in network.outputs:
                found = reference.to_frames(view, outputs[-1][view.name])
                verdict.add(view.stream, sample, found, wanted(view.stream, sample))
            expected.forget_before(sample + 1)
            spent += frame.spent
            cycles.append(frame.cycles)
    profile = {}
    for name, layer in summary.layers.items():
        each = round(spent[name] / expected.count)
        use = array_use(layer.macs, each, summary.engine)
        profile[name] = EngineProfile(each, use, layer.ddr_bytes, layer.written_bytes)
    return Measurement(
        outputs={name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]},
        mismatches=verdict.mismatches,
        first_mismatch=verdict.first,
        interval_cycles=round(float(np.mean(cycles))),
        latency_cycles=cycles[0],
        profile=profile,
    )


def check_part(
    folder: Folder, part: SharedDesign, streams: Mapping[str, Ints], waves: Path | None
) -> LayerCheck:
    """Runs a program for one layer on the build's engine, with DDR stalling at random.

    `streams` holds the reference's frames.
    """
    program, output = part.program, part.network.outputs[0].stream
    verdict, failure, frames = _Verdict(), None, len(streams[output.name])
    with _harness(folder, silent, waves) as harness:
        run = EngineRun(
            harness,
            part.image,
            scratch_bytes=program.scratch_bytes,
            owners=program.owners,
            last=output.name,
            predicted_cycles=part.estimate.latency_cycles,
            stall=_LAYER_STALL,
            progress=silent,
        )
        for n in range(frames):
            source = program.pack({name: streams[name][n] for name in program.inputs})
            try:
                found = part.outputs[output.name].unpack(
                    run.frame(source, part.result_bytes).result
                )
            except CheckError as error:
                failure = str(error)
                break
            verdict.add(output, n, found, streams[output.name][n])
    words = frames * part.outputs[output.name].size // part.engine.lanes
    failure = str(verdict.first) if verdict.first else failure
    return LayerCheck(output.name, frames, words, verdict.mismatches, failure, waves)


@contextmanager
def _harness(folder: Folder, progress: Progress, waves: Path | None = None) -> Iterator[Harness]:
    memories = sources.memories(folder.rtl, sources.verilog(folder.rtl))
    long_run = folder.summary.latency_cycles > _LONG_RUN_CYCLES
    library = verilator.engine_library(folder.rtl, progress, long_run=long_run, trace=bool(waves))
    ddr = folder.summary.board.ddr.shared_at(folder.plan.clock_mhz)
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        sources.copy(memories, Path(scratch))
        try:
            with Harness(library, scratch) as harness:
                harness.set_ddr(**ddr.model_dump(), shared=True)
                yield harness
        except LoadError as error:
            raise InputError(f"{str(error).replace(scratch, str(folder.rtl))}. {_AGAIN}") from error
        except DesignError as error:
            raise CheckError(str(error)) from error
        if waves:
            shutil.move(Path(scratch, "dump.vcd"), waves)


def _image(folder: Folder) -> bytes:
    """An edited image is simulated as it is, like edited Verilog."""
    path, engine = folder.deploy / driver.WEIGHTS, folder.summary.engine
    try:
        image = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {_AGAIN}") from error
    if not engine or len(image) != engine.image_bytes:
        raise InputError(f"{path}: the file is cut short, or is another design's. {_AGAIN}")
    return image


def _port(streams: Mapping[str, Stream], name: str, spill: Spill) -> Port:
    stream = streams.get(name)
    if not stream or (stream.height, stream.width, stream.channels) != spill.shape:
        raise InputError(f"{name} is not in model/ as the program was compiled for. {_AGAIN}")
    return Port(signed=stream.signed, **spill.model_dump(exclude={"computes"}))


def _last_layer(folder: Folder) -> str:
    """The slowest of a tail's layers stands for them all, since they run at once."""
    turns, layers = dict(folder.manifest.turns), folder.summary.layers
    tail = [name for name, layer in layers.items() if layer.cycles and name not in turns]
    return max(tail, key=lambda name: layers[name].cycles, default=folder.manifest.turns[-1][0])
