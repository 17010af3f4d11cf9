"""Compiled programs, interpreted, give the reference's codes in whatever order the units run."""

from dataclasses import replace

import numpy as np
import pytest
from shared_networks import DDR, Sketch, draw_engine, draw_network

from nnef_fpga.hw.shared.compiler import (
    Program,
    assembler,
    compile_network,
    estimate_cycles,
    interpret,
    listing,
)
from nnef_fpga.hw.shared.compiler.program import DIRECTORY
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import After, Compute, Load, Store, encode
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError

ORDERS = (Load, Compute, Store), (Store, Compute, Load)


def is_exact(compiled, frames):
    return all(
        np.array_equal(codes, frames[name][0])
        for order in ORDERS
        for name, codes in interpret(compiled, frames, priority=order).items()
    )


def bottlenecks(size=24, count=1):
    s = Sketch(np.random.default_rng(0), size, size, 8)
    x = s.input
    for _ in range(count):
        x = s.sum(x, s.filter(s.filter(s.filter(x, 32), None, 3), 8))
    return s.network(x), s.frames


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_any_network_on_any_engine_is_exact(seed):
    rng = np.random.default_rng(seed)
    network, frames = draw_network(rng)
    side_by_side = [view.name for view in network.outputs[: seed % 2]]
    engine = draw_engine(rng, tile_pixels=int(rng.choice([32, 512])))
    assert is_exact(compile_network(network, engine, DDR, pixel_major=side_by_side), frames)


def test_what_fits_the_chip_never_leaves_it():
    network, frames = bottlenecks(8, 2)
    compiled = compile_network(network, Engine(), DDR)
    assert is_exact(compiled, frames) and compiled.scratch_bytes == 0
    assert sum(layer.written_bytes for layer in compiled.layers) == 8 * 8 * 8


def test_a_tensor_larger_than_the_chip_stays_on_it_in_bands():
    network, frames = bottlenecks()
    compiled = compile_network(network, Engine(memory_words=2048), DDR)
    assert is_exact(compiled, frames)
    assert [layer.written_bytes for layer in compiled.layers] == [0, 0, 0, 24 * 24 * 8]


def test_a_row_larger_than_the_chip_is_cut_by_columns():
    s = Sketch(np.random.default_rng(0), 3, 200, 16)
    compiled = compile_network(s.network(s.filter(s.input, 8, 3)), Engine(memory_words=512), DDR)
    assert is_exact(compiled, s.frames)


def test_a_window_larger_than_the_chip_is_refused_by_name():
    s = Sketch(np.random.default_rng(0), 3, 3, 512)
    with pytest.raises(InputError, match=r"layer0 cannot run .* memory of 4,096 bytes"):
        compile_network(s.network(s.filter(s.input, 8, 3)), Engine(memory_words=512), DDR)


def test_the_scratch_is_reused_by_lifetime():
    def scratch(length):
        s = Sketch(np.random.default_rng(0), 32, 32, 8)
        x = s.input
        for _ in range(length):
            x = s.filter(x, None, 5)
        return compile_network(s.network(x), Engine(memory_words=768), DDR).scratch_bytes

    assert 0 < scratch(10) <= 2 * 32 * 32 * 8


def test_an_inner_stream_and_the_input_can_be_outputs_too():
    s = Sketch(np.random.default_rng(0), 6, 6, 8)
    x = s.filter(s.input, 32)
    compiled = compile_network(s.network(s.filter(x, 8), x, s.input), Engine(), DDR)
    assert set(compiled.outputs) == {"layer1", "layer0", "input"} and is_exact(compiled, s.frames)


@pytest.mark.parametrize("kind", [Load, Compute, Store])
def test_the_interpreter_notices_missing_waits(kind):
    network, frames = bottlenecks()
    compiled = compile_network(network, Engine(memory_words=2048), DDR)
    number = 1 + ORDERS[0].index(kind)
    hasty = b"".join(encode(replace(each, after=After())) for each in compiled.program[number])
    start = DIRECTORY.unpack_from(compiled.image)[2 * number]
    image = compiled.image[:start] + hasty + compiled.image[start + len(hasty) :]
    assert not is_exact(replace(compiled, image=image), frames)


def test_the_units_meet_before_their_counts_can_wrap(monkeypatch):
    monkeypatch.setattr(assembler, "_EPOCH", 8)
    network, frames = bottlenecks(12)
    compiled = compile_network(network, Engine(memory_words=512, tile_pixels=32), DDR)
    program = Program.of(compiled.image)
    assert is_exact(compiled, frames) and len(program.computes) > 16
    assert all(n - each.after.computes <= 8 for n, each in enumerate(program.fetches))


def test_the_profile_adds_up_to_the_latency_and_the_estimate_is_near():
    network, _ = bottlenecks()
    compiled = compile_network(network, Engine(), DDR)
    assert sum(layer.cycles for layer in compiled.layers) == compiled.latency_cycles
    assert estimate_cycles(network, Engine(), DDR) == pytest.approx(compiled.latency_cycles, 0.1)


def test_slow_ddr_sets_the_predicted_latency():
    network, _ = bottlenecks()
    slow = DDR.model_copy(update={"bytes_per_cycle": 0.1})
    compiled = compile_network(network, Engine(), slow)
    moved = sum(layer.read_bytes + layer.written_bytes for layer in compiled.layers)
    assert moved / 0.1 <= compiled.latency_cycles <= 1.1 * moved / 0.1


def test_the_listing_names_each_instruction_and_pass():
    s = Sketch(np.random.default_rng(0), 4, 4, 8)
    x = s.filter(s.input, None, 3)
    y = s.add(net.Table((x,), s.like(x), np.arange(127, -129, -1)[None]))
    lines = listing(compile_network(s.network(y), Engine(), DDR), passes=True).splitlines()
    assert lines[1].startswith("load 1: 1 x 16 words, input[0] -> chip[")
    assert "compute 2: layer0: 3 passes over 4 x 4 pixels" in lines[6]
    assert lines[6].endswith("table; after load 1")
    assert lines[9].endswith("diagonal weights, requantizers -> +0")
    assert lines[10].endswith("-> output[0]; after compute 2")
