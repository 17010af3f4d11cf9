"""The driver lays out a shared engine's frames as its program takes and gives them."""

import json
from pathlib import Path

import numpy as np
import pytest

from nnef_fpga.boards import driver
from nnef_fpga.flow.folder import deploy
from nnef_fpga.flow.planner.architecture import plan_design
from nnef_fpga.flow.readers import read
from nnef_fpga.flow.target import choose_target
from nnef_fpga.hw.emit.rtl import Rtl
from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import from_frames, to_frames

CASES = Path(__file__).parents[2] / "conformance"
NAMES = "core/conv_strided_uneven_padding", "wide/two_inputs", "wide/split_and_max_reduce"


def check_frames(case, target):
    network = lower(read(case))
    design = plan_design(network, target, architecture="shared")
    rtl = Rtl({}, design.image, Manifest(design_hash="0" * 32, layers={}))
    files = deploy.files(design, rtl, target.board, network)
    codec = driver.Codec(json.loads(files[f"deploy/{driver.METADATA}"]))
    codes = dict(np.load(case / "input.npz"))
    frames = {view.stream.name: to_frames(view, codes[view.name]) for view in network.inputs}
    for n, packed in enumerate(codec.pack(codes)):
        assert (packed == design.program.pack({name: x[n] for name, x in frames.items()})).all()

    results = np.random.default_rng(0).integers(0, 256, (2, codec.output_bytes), np.uint8)
    for view in network.outputs:
        wanted = np.stack([design.outputs[view.stream.name].unpack(each) for each in results])
        assert (codec.unpack(results)[view.name] == from_frames(view, wanted)).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_driver_and_the_compiler_agree_on_each_byte(name):
    check_frames(CASES / name, choose_target("pynq-z2"))
