import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from block_bench import random_codes
from hand_design import design_of, network_of, port_of, tangle

from nnef_fpga.hw.emit.rtl import generate
from nnef_fpga.hw.emit.top import identifiers
from nnef_fpga.hw.manifest import TOP
from nnef_fpga.hw.plan import Fold
from nnef_fpga.hw.shell.registers import Register
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Stream
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.rtl import layers, verilator
from nnef_fpga.sim.rtl.harness import Harness


@pytest.mark.slow
def test_the_axi_ports_with_pauses_on_every_channel(tmp_path):
    network, tables = tangle()
    rtl = generate(design_of(network, lambda folds: folds[:3][-1], depth=40, from_ddr=tables))
    rules = [f'public_flat_rw -module "{TOP}" -var "{name}"' for name in ("a*", "?_axi*")]
    target = layers._target(trace=False)
    # cocotbext-axi insists on the ID signals, which AXI4 lets a master leave out.
    top = rtl.files[f"{TOP}.v"].replace("(", "(input wire m_axi_arid, input wire m_axi_rid,", 1)
    verilog = sources.verilog(rtl.files | {f"{TOP}.v": top})
    program = verilator.compile_design(verilog, TOP, rules, target, print)
    sources.copy(sources.read(rtl.files, ".mem"), tmp_path)
    variables = layers._variables() | {
        "COCOTB_TOPLEVEL": TOP,
        "COCOTB_TEST_MODULES": "axi_bench",
        "COCOTB_LOG_LEVEL": "WARNING",
    }
    variables["PYTHONPATH"] += f":{Path(__file__).parent}"
    arguments = ["+verilator+rand+reset+2", "+verilator+seed+1"]
    arguments += [f"+weights={rtl.weights.hex()}", f"+hash={rtl.design_hash}"]
    log = tools.run([program, *arguments], cwd=tmp_path, variables=variables)
    results = ElementTree.parse(tmp_path / "results.xml")
    assert len(results.findall(".//testcase")) == 4, log
    assert not results.findall(".//failure") + results.findall(".//error"), log


@pytest.mark.slow
def test_two_images_in_and_out_flow_at_the_ports_rate_with_no_fifo(tmp_path):
    tensors = [Stream("first", 64, 64, 8, -128, 127), Stream("second", 64, 64, 8, 0, 255)]
    network = network_of(tensors, tensors)

    def eight_wide(folds):
        return next(fold for fold in reversed(folds) if {fold.lanes, fold.simd} <= {1, 8})

    rtl = generate(design_of(network, eight_wide))
    codes = {s.name: random_codes(s, 2, np.random.default_rng(0)) for s in tensors}
    data = port_of(network.inputs).pack(codes).tobytes()
    with Harness(verilator.library(rtl.files, rtl.manifest), tmp_path) as harness:
        harness.write(Register.FRAMES, 2)
        harness.write(Register.CONTROL, 1)
        harness.feed(data)
        harness.run(len(data), until_last=True)
        assert harness.collect()["data"].tobytes() == data
        assert harness.read(Register.CYCLES) < len(data) // 8 + 16


@pytest.mark.slow
def test_a_fifo_feeds_a_wider_reader_at_the_readers_pace(tmp_path):
    """The concat wants each half of a pixel in four cycles, but the half takes eight to come."""
    source, joined = Stream("x", 8, 8, 8, 0, 255), Stream("y", 8, 8, 16, 0, 255)
    network = network_of([source], [joined], [net.Concat((source, source), joined)])
    folds = iter([Fold(lanes=1), Fold(lanes=2), Fold(lanes=8, simd=2)])
    rtl = generate(design_of(network, lambda _: next(folds), depth=12))
    with Harness(verilator.library(rtl.files, rtl.manifest), tmp_path) as harness:
        harness.write(Register.FRAMES, 1)
        harness.write(Register.CONTROL, 1)
        harness.feed(bytes(512))
        harness.run(2000, until_last=True)
        assert 512 <= harness.read(Register.CYCLES) < 512 + 32


@pytest.mark.slow
@pytest.mark.parametrize("from_ddr", [[], ["table"]])
def test_the_hash_follows_the_weights_and_nothing_else(from_ddr):
    def build(first_code):
        table, source = Stream("table", 1, 1, 64, 0, 255), Stream("x", 1, 1, 1, 0, 255)
        codes = np.r_[first_code, 1:64].reshape(1, 1, -1)
        network = network_of([source], [table], [net.Constant((), table, codes)])
        return generate(design_of(network, lambda folds: folds[0], from_ddr=from_ddr))

    rtl = build(7)
    assert build(7) == rtl
    assert build(8).design_hash != rtl.design_hash
    assert rtl.design_hash in rtl.files[f"{TOP}.v"]
    assert ("m_axi_araddr" in rtl.files[f"{TOP}.v"]) == bool(from_ddr) == bool(rtl.weights)


def test_any_tensor_names_become_distinct_identifiers():
    names = ["conv", "Conv", "%conv", "conv_2", "1", "", "é", "*/ endmodule", "x" * 300, "x" * 301]
    stems = list(identifiers(names).values())
    assert len({stem.lower() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z]\w{0,60}", stem, re.ASCII) for stem in stems)
    assert stems[0] == "conv"
