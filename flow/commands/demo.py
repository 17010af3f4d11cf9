"""`demo`: the whole path on the embedded model, with no file and no vendor tool."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.commands.build import build
from nnef_fpga.flow.commands.simulate import Simulation, simulate
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.flow.inputs import accuracy
from nnef_fpga.flow.progress import Progress, silent

MODEL = Path(__file__).parents[1] / "demo_model"
TEST_SET = MODEL / "test.npz"

_BUDGET = {"dsp": 32, "lut": 8000}
"""A small design compiles quickly."""


@dataclass(frozen=True)
class Demo:
    """`accuracy` is that of the simulated hardware, on digits that the model was not trained on."""

    summary: Summary
    simulation: Simulation
    accuracy: float


@checked
def demo(output: StrPath | None = None, *, progress: Progress = silent) -> Demo:
    """Builds a CNN for handwritten digits, in `output` if it is to be kept, and simulates it."""
    with np.load(TEST_SET) as test:
        images, labels = test["input"], test["labels"]
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        built = build(MODEL, output or scratch, board="pynq-z2", budget=_BUDGET, progress=progress)
        simulation = simulate(built, images, progress=progress)
        (logits,) = simulation.outputs.values()
        return Demo(built.summary, simulation, accuracy(logits, labels))
