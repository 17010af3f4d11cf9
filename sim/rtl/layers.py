"""Runs one layer of a design on its own in cocotb, with random stalls on every stream."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.hw.manifest import LayerPart
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import Ints
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.checking.beats import from_beats, to_beats
from nnef_fpga.sim.checking.comparison import first_mismatch
from nnef_fpga.sim.rtl import verilator


@dataclass(frozen=True)
class LayerCheck:
    """`failure` says what went wrong first, if anything did. `waves` is a VCD file."""

    layer: str
    frames: int
    beats: int
    mismatches: int
    failure: str | None
    waves: Path | None


def check_layer(
    rtl: Path,
    part: LayerPart,
    inputs: Sequence[Ints],
    reference: Ints,
    *,
    weights: bytes = b"",
    strips: int = 1,
    joined: int = 1,
    waves: Path | None = None,
    progress: tools.Progress,
) -> LayerCheck:
    """`inputs` and `reference` are `[pixels, channels]` of whole frames; `weights` is all DDR."""
    rng, layout = np.random.default_rng(0), part.output
    feeds = {
        f"i{index}": to_beats(stream, codes, rng)
        for index, (stream, codes) in enumerate(zip(part.inputs, inputs, strict=True))
    }
    if part.weights:
        image = weights[part.weights.offset :][: part.weights.length]
        feeds["w"] = np.frombuffer(image, "<u8").tolist()
    wanted = len(reference) * layout.per_pixel
    job = {
        "seed": 0,
        "sources": {name: [f"{beat:x}" for beat in beats] for name, beats in feeds.items()},
        "beats": wanted,
        "patience": 6 * part.cycles + 2000,
    }
    payloads = _run(rtl, part, job, waves, progress)

    codes = from_beats(layout, payloads[: len(payloads) - len(payloads) % layout.per_pixel])
    mismatches, failure = int((codes != reference[: len(codes)]).sum()), None
    if mismatches:
        wanted_codes = reference[: len(codes)]
        failure = str(first_mismatch(layout, codes, wanted_codes, strips=strips, joined=joined))
    elif len(payloads) < wanted:
        failure = f"{layout.name} has stalled after {len(payloads):,} of {wanted:,} beats."
    frames = wanted // layout.per_frame
    return LayerCheck(layout.name, frames, len(payloads), mismatches, failure, waves)


def _run(
    rtl: Path,
    part: LayerPart,
    job: Mapping[str, object],
    waves: Path | None,
    progress: tools.Progress,
) -> list[int]:
    file = f"{part.module}.v"
    verilog = sources.verilog(rtl)
    if file not in verilog:
        raise InputError(f'{rtl / file}: no such file. Run "nnef-fpga build" again.')
    files = {file: verilog[file], "bench.v": _wrapper(part, verilog[file]).encode()}
    rules = ['public_flat_rw -module "bench" -var "*"']
    program = verilator.compile_design(files, "bench", rules, _target(bool(waves)), progress)
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        folder = Path(scratch)
        sources.copy(sources.memories(rtl, {file: verilog[file]}), folder)
        (folder / "job.json").write_text(json.dumps(job), "utf-8")
        command = [str(program), "+verilator+rand+reset+2", "+verilator+seed+1"]
        log = tools.run(command + ["--trace"] * bool(waves), cwd=folder, variables=_variables())
        if not (folder / "job.out").exists():
            raise InputError(f"cocotb could not run {part.output.name}:\n{log[-2000:]}")
        if waves:
            shutil.move(folder / "dump.vcd", waves)
        return [int(beat, 16) for beat in json.loads((folder / "job.out").read_text("utf-8"))]


def _wrapper(part: LayerPart, verilog: bytes) -> str:
    """A top level with a clock and a reset, which a block without registers lacks."""
    streams = {f"i{index}": s.lanes * s.bits for index, s in enumerate(part.inputs)}
    streams |= {"w": 64} if part.weights else {}
    streams["o"] = part.output.lanes * part.output.bits
    ports = {"clk": "input", "rst": "input"}
    for name, bits in streams.items():
        along, against = ("output", "input") if name == "o" else ("input", "output")
        ports[f"{name}__payload"] = f"{along} [{bits - 1}:0]"
        ports |= {f"{name}__valid": along, f"{name}__ready": against}
    header = re.search(rf"module\s+{part.module}\s*\((.*?)\)", verilog.decode("latin-1"), re.DOTALL)
    declared = re.findall(r"\w+", header[1]) if header else ports
    return (
        f"module bench({', '.join(f'{way} {name}' for name, way in ports.items())});\n"
        f"  {part.module} {part.instance}"
        f"({', '.join(f'.{name}({name})' for name in ports if name in declared)});\n"
        "endmodule\n"
    )


def _target(trace: bool) -> verilator.Target:
    from cocotb_tools import config

    runtime = ("verilated.cpp", "verilated_threads.cpp", "verilated_vpi.cpp", "verilated_dpi.cpp")
    return verilator.Target(
        verilator_flags=("--vpi", "--timescale", "1ns/1ns", *["--trace"] * trace),
        cxx_flags=("-DVM_VPI=1",),
        runtime=(*runtime, "verilated_vcd_c.cpp"),
        glue=config.share_dir / "lib" / "verilator" / "verilator.cpp",
        glue_flags=(f"-DVM_TRACE={trace:d}",),
        link_flags=(
            *("-Xlinker", "-rpath", "-Xlinker", str(config.libs_dir)),
            *(f"-L{config.libs_dir}", "-lcocotbvpi_verilator", "-ldl"),
        ),
    )


def _variables() -> dict[str, str]:
    import find_libpython
    from cocotb_tools import config

    libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if not libpython:
        raise InputError(
            f"cocotb needs the shared library of {sys.executable}, and there is none. "
            "Install it (on Debian and Ubuntu, libpython3-dev), or set LIBPYTHON_LOC."
        )
    return {
        "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        "COCOTB_TOPLEVEL": "bench",
        "COCOTB_TEST_MODULES": "nnef_fpga.sim.rtl.layer_bench",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_ANSI_OUTPUT": "0",
        "TOPLEVEL_LANG": "verilog",
    }
