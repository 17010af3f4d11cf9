"""The whole circuit in Verilator, on random programs."""

import numpy as np
import pytest
from engine_board import READ_ERROR, WRITE_ERROR, EngineBoard, noise
from shared_attention import draw_attention
from shared_networks import DDR
from shared_programs import RandomProgram

from nnef_fpga.hw.shared.compiler import compile_network
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import Compute
from nnef_fpga.hw.shared.movers.control import EngineRegister
from nnef_fpga.hw.shell.registers import IDENTITY, Register
from nnef_fpga.hw.shell.transport import TransferRegister

pytestmark = pytest.mark.slow

ATTENTION = {"products": True, "transposes": True, "softmax_lanes": 4}
ENGINE = Engine(lanes=8, dsp_rows=24, tile_pixels=16, memory_words=256, ports=2, **ATTENTION)


@pytest.fixture(scope="module")
def board():
    return EngineBoard(ENGINE, "axi3")


def started(board, seed, frames=1):
    """The program, and the buffers that the hardware now works on."""
    rng, engine = np.random.default_rng(seed), board.engine
    program = RandomProgram(rng, engine, 60)
    words = engine.memory_words
    buffers = (program.image(), *(noise(rng, frames, n * words, engine.lanes) for n in (1, 2)))
    before = buffers[2].copy()
    board.start(*buffers)
    return program, *buffers, before


def check(board, seed, frames=1):
    program, image, sources, results, before = started(board, seed, frames)
    assert board.wait() == 0
    for source, result, held in zip(sources, results, before, strict=True):
        scratch, expected = program.run(source, held)
        assert (result == expected).all()
    assert (image == scratch).all()
    assert board.harness.read(Register.FRAMES_DONE) == frames
    assert board.harness.read(EngineRegister.FINISHED) == len(program.lists[Compute])


@pytest.mark.parametrize("stall", [0, 0.3, 0.9])
@pytest.mark.parametrize(("rate", "latency"), [(14, 40), (100, 1)])
def test_batches_equal_one_instruction_at_a_time(board, stall, rate, latency):
    for seed in range(2):
        board.power_up(seed, stall=stall, bytes_per_cycle=rate, latency_cycles=latency)
        check(board, seed, frames=1 + 2 * seed)
        check(board, seed + 10)


@pytest.mark.parametrize("seed", range(6))
def test_attention_equals_the_reference(board, seed):
    network, frames = draw_attention(np.random.default_rng(seed), most_tokens=14)
    compiled = compile_network(network, ENGINE, DDR)
    image = np.frombuffer(compiled.image + bytes(compiled.scratch_bytes), np.uint8).copy()
    results = np.zeros((2, compiled.output_bytes), np.uint8)
    board.power_up(seed, stall=seed % 3 * 0.4)
    board.start(image, np.tile(compiled.pack(frames), (2, 1)), results)
    assert board.wait() == 0
    for name, codes in (item for row in results for item in compiled.unpack(row).items()):
        np.testing.assert_equal(codes, frames[name][0])


def test_the_registers_name_the_design_and_count_its_cycles(board):
    board.power_up(bytes_per_cycle=2)
    read = board.harness.read
    assert read(Register.ID) == IDENTITY
    assert "".join(f"{read(Register.HASH + 4 * n):08x}" for n in range(4)) == board.design_hash
    check(board, 0, frames=3)
    cycles = read(Register.CYCLES)
    assert read(TransferRegister.CYCLES) == cycles
    assert read(Register.LATENCY) == pytest.approx(cycles / 3, rel=0.01)
    # Reads and writes of all ports share the rate.
    assert 1.6 * cycles < sum(board.harness.traffic()) <= 2 * cycles


@pytest.mark.parametrize("cycles", [0, 70, 400, 1100, 2000])
def test_a_reset_stops_all_traffic_and_the_next_batch_is_right(board, cycles):
    board.power_up(cycles, stall=0.3)
    started(board, 0, frames=2)
    board.harness.run(cycles)
    board.reset()
    traffic = board.harness.traffic()
    board.harness.run(500)
    assert board.harness.traffic() == traffic
    check(board, 1)


@pytest.mark.parametrize(("channel", "bit"), [("reads", READ_ERROR), ("writes", WRITE_ERROR)])
@pytest.mark.parametrize("cycles", [0, 900])
def test_a_bus_error_ends_the_batch_until_a_reset(board, channel, bit, cycles):
    board.power_up()
    started(board, 0, frames=2)
    board.harness.run(cycles)
    board.harness.fail(channel)
    assert board.wait() == bit
    assert board.harness.read(Register.FRAMES_DONE) == 0
    board.reset()
    check(board, 1)
