"""Random networks on random engines, with DDR that stalls at random, equal the reference.

Each engine compiles a simulator, so there is only one unless `RANDOM_ENGINES` asks for more.
"""

import os

import numpy as np
import pytest
from engine_board import EngineBoard
from random_layers import pick
from shared_networks import DDR, draw_engine, draw_network

from nnef_fpga.hw.shared.compiler import compile_network
from nnef_fpga.quant.errors import InputError

FIRST_SEED = 11
"""Its engine is small, so it compiles soon."""
ENGINES = int(os.environ.get("RANDOM_ENGINES", 1))
NETWORKS = 24


def drawn_board(seed):
    """Few of its rows are in LUTs, which are slow to compile."""
    rng = np.random.default_rng(seed)
    engine, bus = draw_engine(rng), pick(rng, ["axi3", "axi4"])
    drawn = {
        "dsp_rows": engine.rows - int(rng.integers(4)),
        "slopes": pick(rng, [1, 2]),
        "memory": pick(rng, ["bram", "uram"]),
        "queue_words": pick(rng, [16, 512, 1536]),
        "ports": pick(rng, [1, 2, 4]),
        "port_bytes": pick(rng, [8, 16]) if bus == "axi4" and engine.lanes > 8 else 8,
    }
    return EngineBoard(engine.model_copy(update=drawn), bus)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + ENGINES))
def test_any_network_on_any_engine_is_exact(seed):
    board, ran = drawn_board(seed), 0
    for number in range(NETWORKS):
        rng = np.random.default_rng([seed, number])
        network, frames = draw_network(rng)
        try:
            compiled = compile_network(network, board.engine, DDR)
        except InputError:
            continue  # Such as a layer whose least tile is more than this engine's memory.
        if number % 2 == 0 or not ran:
            timing = {
                "bytes_per_cycle": pick(rng, [3, 14, 64]),
                "latency_cycles": pick(rng, [1, 75]),
            }
            board.power_up(number, stall=pick(rng, [0, 0.2, 0.5, 0.9]), **timing)
        for name, codes in board.predict(compiled, frames, rng).items():
            assert (codes == frames[name][0]).all(), f"{name} of network {number}, {board.engine}"
        ran += 1
    assert ran >= NETWORKS * 3 // 4
