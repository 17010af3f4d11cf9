"""Compiles the placer or the router on first use, and runs it."""

import hashlib
import subprocess
from pathlib import Path

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import tools

_NO_SOLUTION = 3


def solve(main: Path, problem: Path, step: str, progress: tools.Progress) -> list[int] | None:
    """The numbers with which the C++ program in `main` answers; None if it finds no solution.

    What it prints is reported as the progress of `step`.
    """
    answer = problem.with_suffix(".answer")
    command: list[str | Path] = [_program(main, progress), problem.name, answer.name]
    progress(step)
    with subprocess.Popen(
        command, cwd=problem.parent, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            for line in process.stdout or ():
                progress(f"{step}: {line.strip()}")
        except BaseException:
            process.kill()
            raise
    if process.returncode == _NO_SOLUTION:
        return None
    if process.returncode:
        raise CheckError(f"The {main.stem} failed with status {process.returncode}.")
    return list(map(int, answer.read_text("ascii").split()))


def _program(main: Path, progress: tools.Progress) -> Path:
    compiler, name = tools.require("c++", progress), main.stem
    sources = b"".join(path.read_bytes() for path in sorted(main.parent.iterdir()))
    folder = tools.cache_dir() / name / hashlib.sha256(sources).hexdigest()[:32]
    with tools.cached_folder(folder) as empty:
        if empty:
            progress(f"Compiling the {name}")
            static = ["-static-libstdc++", "-static-libgcc"] if compiler.cached else []
            options = ["-std=c++17", "-O2", "-ffp-contract=off", *static, "-o", name]
            command: list[str | Path] = [compiler.path, *options, main]
            tools.run(command, cwd=folder, tools=[compiler])
    return folder / name
