"""Random networks on random engines, with DDR that stalls at random, equal the reference.

Each engine compiles a simulator, so there are only two unless `RANDOM_ENGINES` asks for more.
"""

import os

import numpy as np
import pytest
from engine_board import FIRST_SEED, drawn_board
from random_layers import pick
from shared_networks import DDR, draw_network

from nnef_fpga.hw.shared.compiler import compile_network
from nnef_fpga.quant.errors import InputError

ENGINES = int(os.environ.get("RANDOM_ENGINES", 2))
NETWORKS = 16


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
