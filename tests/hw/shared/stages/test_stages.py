"""The transposer and the softmax of a shared engine, alone and in compiled attention layers."""

import numpy as np
import pytest
from random_layers import pick, upto
from shared_attention import draw_attention, draw_softmax
from shared_networks import CODES, DDR, draw_engine
from stream_bench import pump

from nnef_fpga.hw.shared.compiler import compile_network, interpret, listing, unsupported
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import Compute, Load, Stage, Store
from nnef_fpga.hw.shared.stages import meaning
from nnef_fpga.hw.shared.stages.softmax import SoftmaxStage
from nnef_fpga.hw.shared.stages.transposer import Transposer
from nnef_fpga.quant.network import Stream
from nnef_fpga.quant.reference import evaluate_layer


def numbers(words):
    return [int.from_bytes(word.tobytes(), "little") for word in words]


@pytest.mark.parametrize(("lanes", "stalls"), [(8, (0, 0)), (16, (0.3, 0.7)), (32, (0.5, 0.2))])
def test_marked_squares_are_transposed_and_other_words_pass(lanes, stalls):
    rng, beats, expected = np.random.default_rng(lanes), [], []
    for marked in (0, 1, 1, 0, 1, 0):
        words = rng.integers(0, 256, (lanes if marked else 3, lanes), np.uint8)
        beats += [word | marked << 8 * lanes for word in numbers(words)]
        expected += numbers(words.T if marked else words)
    seen = pump(Transposer(Engine(lanes=lanes)), beats, len(expected), stalls=stalls)
    assert [word for _, word in seen] == expected


@pytest.mark.slow
@pytest.mark.parametrize(("softmax_lanes", "stalls"), [(4, (0, 0)), (2, (0.3, 0.9)), (1, (0.6, 0))])
def test_loads_through_the_softmax_equal_the_reference(softmax_lanes, stalls):
    rng, engine = np.random.default_rng(softmax_lanes), Engine(softmax_lanes=softmax_lanes)
    beats, expected = [], []

    def load(stage, chip, words, results, lanes):
        for n, word in enumerate(numbers(words)):
            beats.append(word | chip + n << 64 | (n == len(words) - 1) << 80 | stage << 81)
        for n, (word, used) in enumerate(zip(numbers(results), numbers(lanes * 255), strict=True)):
            expected.append(
                (word | chip + n << 64 | (n == len(results) - 1) << 80, used | -1 << 64)
            )

    for _ in range(2):
        shape = 1, 4, upto(rng, 20)
        x, y = (Stream(name, *shape, *pick(rng, CODES)) for name in "xy")
        layer, codes = draw_softmax(rng, x, y), rng.integers(x.low, x.high + 1, (1, *shape))
        words, results = rng.integers(0, 256, (2, 4, -(-x.channels // 8) * 8), np.uint8)
        lanes = np.zeros_like(words)
        words[:, : x.channels], lanes[:, : x.channels] = codes[0, 0], 1
        results[:, : x.channels] = evaluate_layer(layer, [codes])[0, 0]
        words, results, lanes = (each.reshape(-1, 8) for each in (words, results, lanes))
        load(Stage.SETUP, 7, meaning.softmax_setup(engine, layer), words[:1], lanes[:1] * 0)
        load(Stage.SOFTMAX, 100, words, results, lanes)
        load(Stage.SOFTMAX, 200, words, results, lanes)
        load(Stage.NONE, 300, words, words, lanes | 1)
    seen = pump(SoftmaxStage(engine), beats, len(expected), stalls=stalls)
    pairs = zip(seen, expected, strict=True)
    assert all(word & used == wanted & used for (_, word), (wanted, used) in pairs)


@pytest.mark.parametrize("seed", range(5))
def test_compiled_attention_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    network, frames = draw_attention(rng)
    engine = draw_engine(rng, transposes=True, softmax_lanes=pick(rng, [1, 2, 4]))
    compiled = compile_network(network, engine, DDR)
    priority = [(Store, Load, Compute), (Compute, Store, Load), (Load, Compute, Store)][seed % 3]
    for name, codes in interpret(
        compiled, {"input": frames["input"][0]}, priority=priority
    ).items():
        np.testing.assert_equal(codes, frames[name][0])
    assert "transpose -> queue" in listing(compiled) and "softmax -> chip" in listing(compiled)


def test_an_engine_without_the_stages_names_the_layers_that_need_them():
    network, _ = draw_attention(np.random.default_rng(0))
    assert unsupported(network) == {}
    first, second = unsupported(network, Engine(products=True)).values()
    assert "transposes" in first and "Softmax" in second
