"""Compiles Verilog with Verilator, into the user's cache.

The compiler is called directly: Verilator's makefiles cannot work in a path with a space, and
would compile its runtime anew for each design.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nnef_fpga.hw.manifest import SHELL, TOP, Manifest
from nnef_fpga.sim import sources, tools

_NATIVE = Path(__file__).with_name("native")
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "--Mdir", ".", "-O3", "--no-timing", "--no-decoration"),
    *("--x-assign", "fast", "--x-initial", "unique", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
    # A C++ compiler's time grows faster than a function's length.
    *("--output-split", "20000", "--output-split-cfuncs", "500", "--output-groups", "0"),
)
_CXX_FLAGS = ("-std=gnu++17", "-w", "-fPIC", "-fcf-protection=none", "-fno-stack-protector")
_OPTIMIZE = "-O1"
_LONG_FRAME_CYCLES = 1_000_000
"""From here on -O2 pays: it runs a fifth faster, and compiles a third longer."""
_UNIT_BYTES = 400_000
"""Less C++ than this is not worth a compiler process of its own."""
_UNUSED_SECONDS = 30 * 24 * 3600
_PORT = re.compile(r"VL_(IN|OUT)(?:8|16|64|W)?\(&(\w+),")


@dataclass(frozen=True)
class Target:
    """What a design is linked into. `runtime` is compiled once, and `glue` with each design."""

    verilator_flags: tuple[str, ...]
    cxx_flags: tuple[str, ...]
    runtime: tuple[str | Path, ...]
    """Files, of which bare names are Verilator's own."""
    glue: Path
    link_flags: tuple[str, ...]
    glue_flags: tuple[str, ...] = ()


_HARNESS = Target(
    verilator_flags=(),
    cxx_flags=("-fvisibility=hidden", "-DVL_USER_FATAL", "-DVL_USER_WARN", "-DVL_TIME_CONTEXT"),
    runtime=("verilated.cpp", "verilated_threads.cpp", _NATIVE / "harness.cpp"),
    glue=_NATIVE / "design.cpp",
    link_flags=("-shared", "-Wl,--exclude-libs,ALL", "-Wl,-z,defs"),
)
_TRACING_HARNESS = replace(
    _HARNESS,
    verilator_flags=("--trace",),
    runtime=(*_HARNESS.runtime, "verilated_vcd_c.cpp"),
    glue_flags=("-DWAVES",),
)


def library(
    rtl: sources.Sources, manifest: Manifest, progress: tools.Progress = tools.to_stderr
) -> Path:
    """The shared library for `harness.Harness`, with the streams of layers and FIFOs in view."""
    modules = {part.module for layer in manifest.layers.values() for part in (layer, *layer.fifos)}
    rules = [
        f'public_flat_rd -module "{module}" -var "{name}"'
        for module in sorted(modules)
        for name in ("o__payload", *_handshakes())
    ]
    return _library(rtl, manifest, TOP, rules, progress)


def shell_library(
    rtl: sources.Sources, manifest: Manifest, progress: tools.Progress = tools.to_stderr
) -> Path:
    """The same for the whole shell, with nothing but its ports in view."""
    return _library(rtl, manifest, SHELL, [], progress)


def engine_library(
    rtl: sources.Sources,
    progress: tools.Progress = tools.to_stderr,
    *,
    long_run: bool = True,
    trace: bool = False,
) -> Path:
    """The same for the shell of a shared engine. Without `long_run`, it compiles sooner.

    With `trace`, a harness writes `dump.vcd` beside its memory files.
    """
    target = _TRACING_HARNESS if trace else _HARNESS
    return compile_design(sources.verilog(rtl), SHELL, [], target, progress, long_run=long_run)


def _library(
    rtl: sources.Sources, manifest: Manifest, top: str, rules: list[str], progress: tools.Progress
) -> Path:
    long = max(layer.cycles for layer in manifest.layers.values()) > _LONG_FRAME_CYCLES
    return compile_design(sources.verilog(rtl), top, rules, _HARNESS, progress, long_run=long)


def _handshakes() -> list[str]:
    streams = ("o", "w", "port", "i", "i?", "i??", "i???")
    return [f"{stream}__{signal}" for stream in streams for signal in ("valid", "ready")]


def compile_design(
    verilog: Mapping[str, bytes],
    top: str,
    rules: Sequence[str],
    target: Target,
    progress: tools.Progress,
    *,
    long_run: bool = False,
) -> Path:
    """The linked file. Memory files are read as it starts, so a change to them compiles nothing."""
    chain = _Toolchain(tools.require("verilator", progress), tools.require("c++", progress), target)
    files = {**verilog, "rules.vlt": "\n".join(["`verilator_config", *rules, ""]).encode()}
    key = _digest([chain.key, top, *["long run"] * long_run, *files, *files.values()])
    folder = tools.cache_dir() / "designs" / key
    with tools.cached_folder(folder) as empty:
        if empty:
            progress(f"Compiling {top} with Verilator")
            _forget_unused(folder.parent)
            with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
                names = sources.copy(files, Path(scratch))
                chain.build(
                    Path(scratch), [names[-1], *names[:-1]], top, folder / "design", long_run
                )
    os.utime(folder)
    return folder / "design"


def workers() -> int:
    return len(os.sched_getaffinity(0))


def _digest(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]


def _forget_unused(designs: Path) -> None:
    for done in designs.glob("*/.complete"):
        try:
            if done.parent.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                done.unlink()
                shutil.rmtree(done.parent)
        except OSError:
            continue  # Another process was first.


@dataclass(frozen=True)
class _Toolchain:
    verilator: tools.Tool
    compiler: tools.Tool
    target: Target

    @cached_property
    def key(self) -> str:
        settings = repr((self.target, _VERILATOR_FLAGS))
        return _digest([self._runtime_key, settings, self.target.glue.read_bytes()])

    @cached_property
    def _runtime_key(self) -> str:
        target, own = self.target, sorted(_NATIVE.glob("*.*"))
        names = [Path(name).name for name in target.runtime]
        settings = self.verilator, self.compiler, _CXX_FLAGS, _OPTIMIZE, target.cxx_flags, names
        return _digest([repr(settings), *(path.read_bytes() for path in own)])

    @cached_property
    def _include(self) -> Path:
        root = self._run([self.verilator.path, "--getenv", "VERILATOR_ROOT"], _NATIVE)
        return Path(root.strip().splitlines()[-1]) / "include"

    def _run(self, command: Sequence[str | Path], folder: Path) -> str:
        return tools.run(command, cwd=folder, tools=[self.verilator, self.compiler])

    def _compile(self, jobs: Sequence[Sequence[str | Path]], folder: Path) -> None:
        includes = [f"-I{path}" for path in (".", _NATIVE, self._include, self._include / "vltstd")]
        command = [str(self.compiler.path), *_CXX_FLAGS, *self.target.cxx_flags, *includes, "-c"]
        pool = ThreadPoolExecutor(workers())
        try:
            list(pool.map(lambda job: self._run([*command, *job], folder), jobs))
        finally:
            pool.shutdown(cancel_futures=True)

    def _runtime(self) -> Path:
        """A folder with the runtime's objects, and Verilator's headers precompiled."""
        folder = tools.cache_dir() / "runtimes" / self._runtime_key
        with tools.cached_folder(folder) as empty:
            if empty:
                _forget_unused(folder.parent)
                headers = "#include <verilated.h>\n#include <verilated_syms.h>\n"
                (folder / "prelude.h").write_text(headers)
                jobs = [[_OPTIMIZE, str(self._include / name)] for name in self.target.runtime]
                if self.compiler.path.name == "g++":
                    jobs.append([_OPTIMIZE, "-x", "c++-header", "prelude.h"])
                self._compile(jobs, folder)
        os.utime(folder)
        return folder

    def build(
        self, folder: Path, files: Sequence[str], top: str, output: Path, long_run: bool
    ) -> None:
        runtime = self._runtime()
        flags = (*_VERILATOR_FLAGS, *self.target.verilator_flags)
        self._run([self.verilator.path, *flags, "--top-module", top, *files], folder)
        ports = _PORT.findall((folder / "Vtop.h").read_text())
        (folder / "ports.inc").write_text("".join(f"{way}({name})\n" for way, name in ports))
        generated = sorted(folder.glob("Vtop*.cpp"))
        glue = Path(shutil.copy(self.target.glue, folder / "glue.cpp"))
        jobs: list[list[str | Path]] = []
        units = _units(generated, glue, "-O2" if long_run else _OPTIMIZE)
        # The precompiled header pays only for a small design; in a large one GCC 12 can crash.
        prelude = ["-include", str(runtime / "prelude.h")] if len(units) == 1 else []
        for number, (level, members) in enumerate(units):
            unit = folder / f"unit{number}.cpp"
            unit.write_text("".join(f'#include "{path.name}"\n' for path in members))
            jobs.append([level, *self.target.glue_flags, *prelude, unit.name])
        self._compile(jobs, folder)
        objects = [*sorted(folder.glob("unit*.o")), *sorted(runtime.glob("*.o"))]
        # A compiler from the cache has a newer C++ library than the one that Python has loaded.
        static = ["-static-libstdc++", "-static-libgcc"] if self.compiler.cached else []
        link: list[str | Path] = [*objects, *self.target.link_flags, *static, "-pthread", "-s"]
        self._run([self.compiler.path, "-o", output, *link], folder)


def _units(generated: Sequence[Path], glue: Path, level: str) -> list[tuple[str, list[Path]]]:
    """Joins the files into a few units, since each unit parses the design's large header again.

    What runs only once, at the start, is not optimized.
    """
    size = {path: path.stat().st_size for path in generated}
    if sum(size.values()) < _UNIT_BYTES:
        return [(_OPTIMIZE, [*generated, glue])]
    once = [path for path in generated if path.name.endswith("__Slow.cpp")]
    each_cycle = sorted(set(generated) - set(once), key=lambda path: (-size[path], path))
    count = min(2 * workers(), sum(size[path] for path in each_cycle) // _UNIT_BYTES + 1)
    units: list[list[Path]] = [[] for _ in range(count)]
    for path in each_cycle:
        min(units, key=lambda unit: sum(size[member] for member in unit)).append(path)
    return [*((level, unit) for unit in units if unit), ("-O0", [*once, glue])]
