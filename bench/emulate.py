"""Runs real models through the shipped driver on a simulated board, and their Vivado scripts.

    python bench/emulate.py [--small] [NAME...]

`--small` builds within small budgets, which compile faster. It needs ../shared and tclsh.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from nnef_fpga.boards.board import board_names, load_board
from nnef_fpga.flow.commands.build import build
from nnef_fpga.flow.commands.emulate import emulate
from nnef_fpga.flow.commands.run import run

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
SMALL = {"dsp": 16, "lut": 9000}
SAMPLES = 5
BOARDS = ("pynq-z2", "kv260")
MODELS = (
    SHARED / "models/mlperf-tiny/kws",
    SHARED / "models/mlperf-tiny/ad",
    ROOT / "tests/conformance/core/max_pool_negative_borders",
    ROOT / "tests/conformance/core/flatten_odd_sizes",
)


def predicts(model: Path, folder: Path, board: str, budget: dict[str, int]) -> bool:
    """Whether the driver gives the reference's codes, and those are the expected ones."""
    build(model, folder, board=board, budget=budget)
    inputs = {name: x[:SAMPLES] for name, x in np.load(model / "input.npz").items()}
    outputs, expected = run(model, inputs, codes=True).outputs, np.load(model / "expected.npz")
    allowed = int("softmax" in (model / "graph.nnef").read_text())
    if any(np.abs(y - expected[name][:SAMPLES]).max() > allowed for name, y in outputs.items()):
        return False
    files = [folder / "input.npz", folder / "expected.npz"]
    np.savez(files[0], **inputs)
    np.savez(files[1], **outputs)
    script = ROOT / "tests/sim/emulated/on_board.py"
    scenario = "one_sample_a_long_batch_and_a_second_call"
    return emulate(folder, ["python", *map(str, [script, *files]), scenario]) == 0


def script_runs(model: Path, folder: Path, name: str, budget: dict[str, int]) -> bool:
    """Whether the script ends well in tclsh, both when timing is met and when it is not."""
    sys.path.append(str(ROOT / "tests"))
    import vivado_stubs

    board = load_board(name)
    script = build(model, folder, board=board, budget=budget).vivado / "build.tcl"
    for slack in (0.5, -0.5):
        stubs = vivado_stubs.install(
            folder / "bin", board.part, 1000 / board.clock_mhz, setup=slack
        )
        environment = os.environ | {"TMPDIR": str(folder)}
        result = subprocess.run([stubs, script], capture_output=True, text=True, env=environment)
        if result.returncode or ("Timing is not met" in result.stdout) != (slack < 0):
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    budget = SMALL if arguments.small else {}
    mlperf = SHARED / "models/mlperf-tiny"
    jobs = [
        *((predicts, path, board, budget) for path in MODELS for board in BOARDS),
        (predicts, mlperf / "resnet8-large", "pynq-z2", budget | {"bram": 40}),
        *((script_runs, mlperf / "resnet8", board, budget) for board in board_names()),
    ]
    failed = False
    for check, model, board, limits in jobs:
        if arguments.names and model.name not in arguments.names:
            continue
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            passed = check(model, Path(scratch), board, limits)
        failed |= not passed
        outcome = f"{'passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s"
        print(f"{model.name} on {board}, {check.__name__}: {outcome}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
