"""`simulate`: the Verilog in a build folder against the integer reference."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow import report
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.backends import BACKENDS
from nnef_fpga.flow.backends.backend import Found
from nnef_fpga.flow.backends.shared import check_part
from nnef_fpga.flow.backends.verilog import expected_streams, streamed_weights
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import SIMULATION, Folder, open_folder
from nnef_fpga.flow.inputs import (
    InputWarning,
    PerChannel,
    Samples,
    load_codes,
    sample_shape,
    to_reals,
)
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.hw.emit.top import identifiers
from nnef_fpga.hw.manifest import LayerPart
from nnef_fpga.hw.mixed import parts
from nnef_fpga.hw.plan import Entry
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints
from nnef_fpga.quant.reference import evaluate
from nnef_fpga.quant.undefined import check_samples
from nnef_fpga.sim import tools
from nnef_fpga.sim.checking.comparison import Mismatch
from nnef_fpga.sim.checking.expected import Expected
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.layers import LayerCheck, check_layer
from nnef_fpga.sim.rtl.probes import EngineProfile, LayerProfile, Profile

WAVES = "waves"
_MOST_STALL = 0.999
"""At this probability a beat waits a thousand cycles. More would only make the run endless."""
_LONG_CYCLES = 200_000
"""From here on, a layer is checked on one frame."""

_Check = Callable[[Path | None], Callable[[], LayerCheck]]
"""Takes the folder for waveforms, if any, and gives work that another thread may do."""


class SimulationRecord(Entry):
    """`simulation.json`."""

    version: Literal[1] = 1
    design_hash: str
    frames: int
    mismatches: int
    interval_cycles: int | None
    latency_cycles: int | None
    stall: float
    profile: dict[str, LayerProfile | EngineProfile]
    image_hash: str = ""


@dataclass(frozen=True)
class Simulation:
    """`mismatches` counts the codes that differ, on all streams; `outputs` are the hardware's.

    The cycles are None for an hls4ml build, as C simulation has no clock. `notes` says what
    became of the user's edits to the report.
    """

    frames: int
    mismatches: int
    first_mismatch: Mismatch | None
    interval_cycles: int | None
    latency_cycles: int | None
    outputs: Mapping[str, NDArray[Any]] = field(repr=False)
    profile: Profile | None = field(repr=False)
    notes: tuple[str, ...] = ()


@checked
def simulate(
    directory: StrPath,
    samples: Samples | None = None,
    *,
    codes: bool = False,
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    stall: float = 0.0,
    profile: bool = False,
    progress: Progress = silent,
) -> Simulation:
    """Runs `samples`, or seeded random ones, through the files in `rtl/` with Verilator.

    Inputs and outputs are real values, or with `codes` their codes; `saturate`, `mean` and `std`
    are as in `run`. `stall` is the probability with which each port holds a beat back. Wrong codes
    are counted in the result; a design that makes no progress raises CheckError. Of an hls4ml
    build, it runs the C++ in `hls/`.
    """
    if not 0 <= stall <= _MOST_STALL:
        raise InputError(f"--stall is a probability from 0 to {_MOST_STALL}, not {stall}.")
    if samples is None and (mean is not None or std is not None):
        raise InputError("--mean and --std scale pictures. Name those with --input.")
    folder = open_folder(directory)
    if stall or profile:
        folder.require_verilog("--stall" if stall else "--profile")
    progress("Reading the model")
    network = folder.network
    if samples is None:
        count = min(max(200_000 // folder.summary.interval_cycles, 1), 8)
        inputs = _random_codes(network, count)
    else:
        inputs = load_codes(
            samples,
            network.inputs,
            codes=codes,
            saturate=saturate,
            mean=mean,
            std=std,
            progress=progress,
        )
        check_samples(network, inputs)
    frames = len(next(iter(inputs.values())))
    found = BACKENDS[folder.summary.backend].simulate(folder, inputs, stall, progress)
    notes = _record(folder, found, frames, stall)
    return Simulation(
        frames=frames,
        mismatches=found.mismatches,
        first_mismatch=found.first_mismatch,
        interval_cycles=found.interval_cycles,
        latency_cycles=found.latency_cycles,
        outputs={
            view.name: found.outputs[view.name]
            if codes
            else to_reals(view.format, found.outputs[view.name])
            for view in network.outputs
        },
        profile=found.profile if profile else None,
        notes=notes,
    )


@checked
def simulate_layers(
    directory: StrPath, layer: str = "all", *, waves: bool = False, progress: Progress = silent
) -> list[LayerCheck]:
    """Runs one layer of `rtl/`, or each, alone with random stalls: in cocotb, or on the engine.

    Its inputs are what the reference gives it for random frames. With `waves`, its signals go to
    `waves/INSTANCE.vcd` in the folder.
    """
    folder = open_folder(directory)
    folder.require_verilog("--layer")
    progress("Reading the model")
    long = folder.summary.engine and folder.summary.latency_cycles >= _LONG_CYCLES
    inputs = _random_codes(folder.network, 1 if long else 2)
    expected = expected_streams(folder, inputs)
    checks: dict[str, _Check] = {}
    if folder.summary.engine:
        checks, expected = _engine_checks(folder, inputs, progress)
    checks |= _block_checks(folder, expected, progress)
    if layer in checks and layer != "all":
        checks = {layer: checks[layer]}
    elif layer != "all":
        raise InputError(
            f'{folder.path} has no layer "{layer}". Choose all, or {", ".join(checks)}.'
        )
    for tool in ("verilator", "c++"):
        tools.require(tool, progress)
    if waves:
        _make_folder(folder.path / WAVES)
    pool = ThreadPoolExecutor(verilator.workers())
    try:
        jobs = [
            pool.submit(prepare(folder.path / WAVES if waves else None))
            for prepare in checks.values()
        ]
        return [job.result() for job in jobs]
    finally:
        pool.shutdown(cancel_futures=True)


def _block_checks(folder: Folder, expected: Expected, progress: Progress) -> dict[str, _Check]:
    weights = streamed_weights(folder)

    def prepare(part: LayerPart, waves: Path | None) -> Callable[[], LayerCheck]:
        count = 2 if part.cycles < _LONG_CYCLES else 1
        reference, *inputs = (
            expected.pixels(stream, 0, count * stream.height * stream.width)
            for stream in (part.output, *part.inputs)
        )

        def check() -> LayerCheck:
            progress(f"Simulating {part.output.name} in cocotb")
            return check_layer(
                folder.rtl,
                part,
                inputs,
                reference,
                weights=weights,
                strips=expected.codec.frames_per_sample,
                joined=expected.joined_pixels(part.output),
                waves=waves and waves / f"{part.instance}.vcd",
                progress=silent,
            )

        return check

    return {
        name: partial(prepare, part)
        for name, part in folder.manifest.layers.items()
        if part.kind != "Receive" and all(map(expected.covers, (part.output, *part.inputs)))
    }


def _engine_checks(
    folder: Folder, inputs: Mapping[str, Ints], progress: Progress
) -> tuple[dict[str, _Check], Expected]:
    """Those of the layers that get a program each, and what the blocks after them must give."""
    plan, streams = folder.plan, evaluate(folder.network, inputs)
    halves, ddr = (
        parts.halves(folder.network, plan),
        folder.summary.board.ddr.shared_at(plan.clock_mhz),
    )
    singles = parts.single_layers(halves, plan)
    stems = identifiers(singles)

    def prepare(name: str, waves: Path | None) -> Callable[[], LayerCheck]:
        def check() -> LayerCheck:
            progress(f"Simulating {name} on the engine")
            design = parts.compiled(singles[name], plan, ddr)
            return check_part(folder, design, streams, waves and waves / f"{stems[name]}_layer.vcd")

        return check

    expected = Expected(folder.network, inputs, folder.codec, None)
    if halves.tail:
        handed = {halves.tail.inputs[0].name: streams[halves.body.outputs[-1].stream.name]}
        expected = Expected(halves.tail, handed, folder.codec, None)
    return {name: partial(prepare, name) for name in singles}, expected


def _random_codes(network: IntegerNetwork, count: int) -> dict[str, Ints]:
    """Noise, in turn over the whole range and over parts of it, which wake other neurons."""
    rng, codes = np.random.default_rng(0), {}
    for view in network.inputs:
        low, high = view.stream.low, view.stream.high
        bounds = np.sort(rng.integers(low, high, size=(count, 2), endpoint=True))
        bounds[::2] = low, high
        shape = sample_shape(view.shape)
        codes[view.name] = np.stack([rng.integers(a, b, shape, endpoint=True) for a, b in bounds])
    return codes


def _record(folder: Folder, found: Found, frames: int, stall: float) -> tuple[str, ...]:
    """Cycles under stalls are not the design's own, so they replace no earlier figures."""
    if stall and not found.mismatches and (folder.path / SIMULATION).exists():
        return ()
    record = SimulationRecord(
        design_hash=folder.summary.design_hash,
        frames=frames,
        mismatches=found.mismatches,
        interval_cycles=found.interval_cycles,
        latency_cycles=found.latency_cycles,
        stall=stall,
        profile=dict(found.profile),
        image_hash=folder.summary.image_hash,
    )
    try:
        notes = folder.store(SIMULATION, record.model_dump_json(indent=1) + "\n")
        return notes + report.refresh(folder)
    except InputError as error:
        warnings.warn(f"The figures were not stored. {error}", InputWarning, stacklevel=4)
        return ()


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Waveforms need that folder.") from error
