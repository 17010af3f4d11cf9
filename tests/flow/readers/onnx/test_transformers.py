"""Attention and normalizations as exporters spell them: read, calibrated and lowered."""

import numpy as np
import pytest
from onnx_text import decibels
from shared_networks import DDR
from transformer_models import ATTENTIONS, NORMALIZATIONS, write

from nnef_fpga.flow import readers
from nnef_fpga.hw.shared.compiler import compile_network, interpret
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.quant import formats, real
from nnef_fpga.quant import network as net
from nnef_fpga.quant.calibrate import calibrate
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames

SPELLINGS = {f"normalization-{name}": each for name, each in NORMALIZATIONS.items()}
SPELLINGS |= {f"attention-{name}": each for name, each in ATTENTIONS.items()}


def quantized(folder, spelling):
    """The model's path, its samples, its float graph, and its integer network at 8 bits."""
    path, samples = write(folder, np.random.default_rng(0), *SPELLINGS[spelling])
    graph = cut(readers.read(path))
    reals = {name: x.astype(float) for name, x in samples.items()}
    return path, samples, graph, lower(calibrate(graph, reals).graph)


def codes_of(network, samples):
    return {v.name: formats.quantize(v.format, samples[v.name][:, None]) for v in network.inputs}


def outputs(network, samples):
    (view,) = network.outputs
    found = from_frames(view, evaluate(network, codes_of(network, samples))[view.stream.name])
    return formats.dequantize(view.format, found)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_follows_onnx_runtime_in_float_and_at_eight_bits(tmp_path, spelling):
    runtime = pytest.importorskip("onnxruntime")
    path, samples, graph, network = quantized(tmp_path, spelling)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(str(path), options)
    feeds = ({name: x[n : n + 1] for name, x in samples.items()} for n in range(len(samples["x"])))
    expected = np.concatenate([session.run(None, feed)[0] for feed in feeds])
    assert decibels(real.evaluate(graph, samples)["y"], expected) > 90
    assert decibels(outputs(network, samples), expected) > 24
    tables = [layer.entries.size for layer in network.layers if isinstance(layer, net.Table)]
    assert max(tables, default=0) <= 1024


@pytest.mark.parametrize("spelling", ["keras", "keras-negated", "flax", "pytorch"])
def test_spellings_of_a_layer_normalization_give_the_same_layers(tmp_path, spelling):
    networks = (quantized(tmp_path, f"normalization-{n}")[-1] for n in (spelling, "operator"))
    first, second = ([type(layer) for layer in network.layers] for network in networks)
    assert first == second


@pytest.mark.parametrize("spelling", ["added-infinity", "chosen-infinity", "operator"])
def test_a_causal_mask_hides_later_tokens_from_every_code(tmp_path, spelling):
    _, samples, _, network = quantized(tmp_path, f"attention-{spelling}")
    x = samples["x"].copy()
    x[:, 3:] = x[::-1, 3:]
    before, after = outputs(network, samples), outputs(network, {"x": x})
    assert (before[:, :3] == after[:, :3]).all() and (before[:, 3:] != after[:, 3:]).any()


@pytest.mark.parametrize("spelling", ["attention-padding-chosen", "normalization-keras"])
def test_the_shared_engine_gives_the_same_codes(tmp_path, spelling):
    _, samples, _, network = quantized(tmp_path, spelling)
    streams = evaluate(network, codes_of(network, samples))
    engine = Engine(products=True, transposes=True, softmax_lanes=2)
    inputs = {view.stream.name: streams[view.stream.name][0] for view in network.inputs}
    found = interpret(compile_network(network, engine, DDR), inputs)
    np.testing.assert_equal(found, {"y": streams["y"][0]})
