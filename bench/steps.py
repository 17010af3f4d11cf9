"""The steps of a job. Each runs `nnef-fpga` as a user would, and returns its figures."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench import peer, results
from bench.jobs import ROOT, Job
from bench.networks import Made
from nnef_fpga.boards import zynq7000
from nnef_fpga.flow import run
from nnef_fpga.flow.folder import implementation
from nnef_fpga.flow.folder.deploy import masters
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.flow.inputs import save_arrays
from nnef_fpga.quant.calibrate.comparison import decibels
from nnef_fpga.sim.bitstream.gates import replace_rtl
from nnef_fpga.sim.bitstream.implement import with_processor
from nnef_fpga.sim.bitstream.route import Work, prepare, synthesize
from nnef_fpga.sim.tools import cache_dir

Figures = dict[str, Any]

_PROGRAM = Path(sys.executable).with_name("nnef-fpga")
_PREDICT = """
import json, sys, numpy as np
from accelerator import Accelerator
(x,) = np.load(sys.argv[1]).values()
accelerator = Accelerator(".")
np.save(sys.argv[2], accelerator.predict(x[:4], codes=x.dtype.kind in "iu"))
if sys.argv[3:]:
    json.dump(vars(accelerator.benchmark(4)), open(sys.argv[3], "w"))
"""
_STREAM = """
import sys, numpy as np
from accelerator import Accelerator
(x,) = np.load(sys.argv[1]).values()
accelerator = Accelerator(".", batch_size=5)
runs = [[accelerator.predict(frame) for frame in x]]
for parts in (1, 3):
    accelerator.reset()
    runs.append(np.concatenate([accelerator.predict(part) for part in np.array_split(x, parts)]))
np.save(sys.argv[2], runs)
"""
# A process starts with the peak memory of its parent, so a small one stands between.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class StepError(Exception):
    """A command failed without giving figures."""


@dataclass(frozen=True)
class Bench:
    """One job in its own folder, which later runs of single steps find again."""

    job: Job
    work: Path

    @cached_property
    def model(self) -> Path:
        if isinstance(self.job.model, Path):
            return self.job.model
        if isinstance(self.job.model, Made):
            self.job.model.write(self.work / "model")
            return self.work / "model"
        if not (self.work / "source.json").exists():
            script = [sys.executable, ROOT / "bench" / "resnet18.py", self.work / "source"]
            done = subprocess.run(script, capture_output=True, text=True)
            if done.returncode:
                raise StepError(done.stderr.strip().splitlines()[-1])
            (self.work / "source.json").write_text(done.stdout[done.stdout.rindex("{") :])
        return self.work / "source" / "int8"

    @property
    def inputs(self) -> Path:
        return (self.model if self.model.is_dir() else self.model.parent) / "input.npz"

    @property
    def built(self) -> Path:
        return self.work / "build"

    @cached_property
    def first_input(self) -> np.ndarray:
        return next(iter(_arrays(self.inputs).values()))

    @property
    def codes(self) -> bool:
        """The integers that a float model takes are indices, and its results are reals."""
        return self.first_input.dtype.kind in "iu" and not self.job.calibration


def build(bench: Bench) -> Figures:
    result = _build(bench, bench.built)
    keys = "interval_cycles", "latency_cycles", "lut", "lut_sites", "carry4", "dsp", "bram36"
    figures = {f"predicted_{key}": result[key] for key in keys}
    figures |= {key: result[key] for key in ("design_hash", "clock_mhz", "ddr_bytes", "strips")}
    figures["architecture"] = result["architecture"]
    figures["macs"] = result["strips"] * sum(each["macs"] for each in result["layers"].values())
    figures["may_differ"] = bool(result["notes"])
    return figures | {"build_seconds": result["seconds"], "build_megabytes": result["megabytes"]}


def agreement(bench: Bench) -> Figures:
    """ResNet-18 against its float self, as `resnet18.py` measured it when it made the model."""
    measured = json.loads((bench.model.parents[1] / "source.json").read_text())
    return {f"float_{key}": measured[key] for key in measured.keys() - {"model", "inputs"}}


def inspect(bench: Bench) -> Figures:
    result = _command("inspect", bench.model, "--json")
    return {"inspect_seconds": result["seconds"], "inspect_megabytes": result["megabytes"]}


def reference(bench: Bench) -> Figures:
    """The whole of `run`, from start-up, over the case's frames."""
    result = _command("run", bench.model, "--input", bench.inputs)
    frames = len(bench.first_input)
    return {"run_frames": frames, "run_seconds_a_frame": round(result["seconds"] / frames, 2)}


def simulate(bench: Bench) -> Figures:
    """Where its time is reported, with nothing compiled beforehand, as in a user's first run."""
    with tempfile.TemporaryDirectory() as cache:
        (cache_dir() / "tools").mkdir(parents=True, exist_ok=True)
        Path(cache, "tools").symlink_to(cache_dir() / "tools")
        timed = bench.job.group not in ("conformance", "exporters", "sources", "shared", "deep")
        environment = {"NNEF_FPGA_CACHE": cache} if timed else {}
        result = _simulate(bench, bench.built, environment=environment)
    figures = {key: result[key] for key in ("frames", "interval_cycles", "latency_cycles")}
    return figures | _verdict(bench, result) | {"simulate_seconds": result["seconds"]}


def stall(bench: Bench) -> Figures:
    return _verdict(bench, _simulate(bench, bench.built, "--stall", "0.5"), "stall_")


def logits(bench: Bench) -> Figures:
    """Before the softmax, which alone may be one code off."""
    _build(bench, bench.work / "logits", "--until", "linear1")
    return _verdict(bench, _simulate(bench, bench.work / "logits"), "logits_")


def layers(bench: Bench) -> Figures:
    checks = _command("simulate", bench.built, "--layer", "all", "--json")["layers"]
    return {"layers": len(checks), "layers_failed": sum(bool(each["failure"]) for each in checks)}


def synth(bench: Bench) -> Figures:
    """Deep networks share engines, and each engine is counted once."""
    keys = "lut", "lut_sites", "lutram", "carry4", "ff", "dsp", "bram36", "uram", "logic_delay_ns"
    design_hash = open_folder(bench.built).summary.design_hash
    for name, other in results.load().items() if bench.job.group == "deep" else ():
        same = name != bench.job.name and other.get("design_hash") == design_hash
        if same and "synth_seconds" in other:
            return {key: other[key] for key in (*keys, "over_budget")}
    result = _command("synth", bench.built, "--json")
    figures = {key: result[key] for key in keys}
    return figures | {"over_budget": len(result["over_budget"]), "synth_seconds": result["seconds"]}


def alkaid(bench: Bench) -> Figures:
    """The same perceptron by a peer, whose outputs are held to our reference too."""
    network = open_folder(bench.built).network
    figures, found = peer.measure(network, bench.first_input, bench.work / "alkaid")
    (wanted,) = run(bench.built, bench.first_input, codes=True).outputs.values()
    figures["wrong_codes"] = int(np.count_nonzero(found != wanted))
    return {f"alkaid_{key}": value for key, value in figures.items()}


def route(bench: Bench) -> Figures:
    result = _command("synth", bench.built, "--target", "ecp5", "--json")
    return {"fmax_mhz": result["fmax_mhz"], "ecp5_lut": result["lut"], "ecp5_dsp": result["dsp"]}


def emulate(bench: Bench) -> Figures:
    """The first samples through the shipped driver and the real `pynq`, against the reference.

    The driver's benchmark gives the cycles with the shell and the board's DDR around the design.
    """
    speed = bench.work / "benchmark.json"
    mismatches = _emulated_mismatches(bench, bench.built, speed)
    cycles = json.loads(speed.read_text())
    return {
        "emulate_mismatches": mismatches,
        "shell_interval_cycles": round(cycles["interval_cycles"]),
        "shell_latency_cycles": cycles["shell_latency_cycles"],
    }


def stream(bench: Bench) -> Figures:
    """A model with state in `emulate`: frames one at a time, in batches, and after a reset."""
    output = bench.work / "streamed.npy"
    output.unlink(missing_ok=True)
    _command("emulate", bench.built, "--", "python", "-c", _STREAM, bench.inputs, output)
    (wanted,) = run(bench.built, bench.first_input).outputs.values()
    wrong = np.count_nonzero(np.load(output) != wanted)
    return {"stream_frames": len(wanted), "stream_mismatches": int(wrong)}


def bitstream(bench: Bench) -> Figures:
    """With the open tools, from nothing: the time and the memory are those of the whole command."""
    open_folder(bench.built).drop(implementation.FILES)
    result = _command("bitstream", bench.built, "--toolchain", "open", "--json")
    keys = "fmax_mhz", "clock_mhz", "fps", "hold_slack_ns", "lut", "ff", "dsp", "bram36"
    figures = {f"routed_{key}": result[key] for key in keys}
    figures["read_back_cells"] = sum(result["read_back"].values())
    return figures | {f"bitstream_{key}": result[key] for key in ("seconds", "megabytes")}


def gates(bench: Bench) -> Figures:
    """As `emulate`, with the netlist that nextpnr is given in place of the Verilog."""
    copy = bench.work / "gates"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(bench.built, copy)
    replace_rtl(copy / "rtl", _netlist(bench))
    return {"gates_mismatches": _emulated_mismatches(bench, copy)}


def hls(bench: Bench) -> Figures:
    """An hls4ml build and its C simulation, neither of which gives cycles."""
    built = _build(bench, bench.built)
    result = _simulate(bench, bench.built)
    multipliers = sum(layer["multipliers"] or 0 for layer in built["layers"].values())
    figures = {"hls4ml": built["hls4ml"], "multipliers": multipliers, "frames": result["frames"]}
    return figures | _verdict(bench, result)


STEPS: dict[str, Callable[[Bench], Figures]] = {
    step.__name__: step
    for step in (
        inspect,
        build,
        agreement,
        reference,
        simulate,
        stall,
        logits,
        layers,
        emulate,
        stream,
        synth,
        alkaid,
        route,
        bitstream,
        gates,
        hls,
    )
}


def _emulated_mismatches(bench: Bench, folder: Path, *speed: Path) -> int:
    output = bench.work / "emulated.npy"
    output.unlink(missing_ok=True)
    _command("emulate", folder, "--", "python", "-c", _PREDICT, bench.inputs, output, *speed)
    (wanted,) = run(bench.built, bench.first_input[:4], codes=bench.codes).outputs.values()
    return int(np.count_nonzero(np.load(output) != wanted))


def _netlist(bench: Bench) -> bytes:
    """That of the build's bitstream. Without one it is made alike, and kept for later runs."""
    if (stored := bench.built / implementation.OPEN_NETLIST).exists():
        return gzip.decompress(stored.read_bytes())
    folder = open_folder(bench.built)
    work = Work(bench.work / f"netlist-{folder.manifest.design_hash}")
    if not work.prepared.exists():
        synthesize(
            with_processor(folder.rtl, masters(folder.plan, folder.manifest)),
            zynq7000.TOP,
            work,
        )
    prepare(work, zynq7000.TOP)
    return work.prepared.read_bytes()


def _build(bench: Bench, folder: Path, *more: str) -> Figures:
    job, calibration = bench.job, []
    if job.calibration and job.calibration.suffix == ".npz":
        calibration = ["--calibration", str(job.calibration)]
    elif job.calibration:
        samples = np.load(job.calibration).reshape(-1, *bench.first_input.shape[1:])
        np.save(bench.work / "calibration.npy", samples)
        calibration = ["--calibration", str(bench.work / "calibration.npy")]
    options = "--board", job.board, *job.options, *calibration, *more
    return _command("build", bench.model, "-o", folder, "--json", *options)


def _simulate(
    bench: Bench, folder: Path, *more: str, environment: Mapping[str, str] | None = None
) -> Figures:
    samples = bench.inputs
    if count := bench.job.samples:
        samples = bench.work / "samples.npz"
        save_arrays(samples, {name: x[:count] for name, x in _arrays(bench.inputs).items()})
    options = "--input", samples, "-o", bench.work / "outputs.npz", *["--codes"] * bench.codes
    return _command("simulate", folder, "--json", *options, *more, environment=environment)


def _verdict(bench: Bench, simulation: Figures, prefix: str = "") -> Figures:
    """Mismatches with the reference, and how far the outputs are from `expected.npz`."""
    figures = {"mismatches": simulation["mismatches"]}
    # Beside LiteRT, which rounds twice, one sample says little. The readers' tests compare all.
    if not bench.job.samples and (path := bench.inputs.with_name("expected.npz")).exists():
        expected, outputs = _arrays(path), _arrays(bench.work / "outputs.npz")
        found = np.concatenate([x.reshape(len(x), -1) for x in outputs.values()], 1).astype(float)
        wanted = np.concatenate([expected[name].reshape(len(found), -1) for name in outputs], 1)
        if wanted.dtype.kind in "iu":
            figures["codes_off"] = int(np.abs(found - wanted).max())
        elif bench.job.group != "sources" and all(expected[name].ndim == 2 for name in outputs):
            figures["same_top_class"] = float(np.mean(found.argmax(1) == wanted.argmax(1)))
        else:
            error = np.square(found - wanted).sum()
            figures["signal_to_error_db"] = float(decibels(np.square(wanted).sum(), error))
    return {prefix + key: value for key, value in figures.items()}


def _command(*words: object, environment: Mapping[str, str] | None = None) -> Figures:
    """The command's JSON, with its wall time and the peak memory of its largest process."""
    start = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, _PROGRAM, *map(str, words)],
        capture_output=True,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    seconds = time.monotonic() - start
    errors, _, kibibytes = done.stderr.rpartition(" ")
    result = json.loads(done.stdout) if "--json" in words and done.stdout else {}
    if "error" in result or (done.returncode and not result):
        raise StepError(result.get("error") or errors[-1000:])
    return result | {"seconds": round(seconds, 1), "megabytes": round(int(kibibytes) * 1.024e-3)}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return dict(file)
