"""Files that are damaged, or no models at all, get a message."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from tflite_files import Net

from nnef_fpga import flow
from nnef_fpga.flow import nnef, readers
from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.lower import survey

MOST_BYTES = 200 << 20


def small_model():
    """Its weights are few, so that most of its bytes are structure."""
    net, codes = Net(), np.ones((2, 1, 1, 2), "i1")

    def result(*shape):
        return [net.tensor(shape, "i1", 0.1, 1)]

    x = net.op("QUANTIZE", [net.input((1, 4, 4, 2))], result(1, 4, 4, 2))
    x = net.op("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]], result(1, 6, 6, 2))
    weights, bias = net.constant(codes, scale=[0.5, 1]), net.constant([1, 2], scale=[0.05, 0.1])
    x = net.op("CONV_2D", [x, weights, bias], result(1, 3, 3, 2), "Conv2D", strideH=2, strideW=2)
    x = net.op("RESIZE_BILINEAR", [x, [4, 4]], result(1, 4, 4, 2), "ResizeBilinear")
    window = dict.fromkeys(("strideH", "strideW", "filterHeight", "filterWidth"), 2)
    x = net.op("MAX_POOL_2D", [x], result(1, 2, 2, 2), "Pool2D", **window)
    x = net.op("TILE", [x, [1, 1, 2, 1]], result(1, 2, 4, 2))
    x = net.op("RESHAPE", [x, [1, -1]], result(1, 16))
    net.op("SOFTMAX", [x], result(1, 16), "Softmax", beta=1.0)
    return net


def damaged(content, rng):
    octets = np.frombuffer(content, "u1").copy()
    if rng.random() < 0.05:
        return content[: rng.integers(len(content))]
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            octets[rng.integers(len(octets))] ^= 1 << rng.integers(8)
        else:
            wild = [0, 1, -1, 2**31 - 1, -(2**31), 3000, 1 << 16, 1 << 24, 0x7FC00000, 0x7F800000]
            octets.view("<i4")[rng.integers(len(octets) // 4)] = rng.choice(wild)
    return octets.tobytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_any_damage_gets_a_message_and_takes_little_memory(tmp_path):
    path, rng = small_model().save(tmp_path), np.random.default_rng(0)
    content, refused = path.read_bytes(), 0
    assert flow.inspect(path).survey.problems == ()
    tracemalloc.start()
    try:
        for _ in range(200):
            path.write_bytes(damaged(content, rng))
            refused += 1
            with suppress(flow.InputError):
                graph = readers.read(path)
                survey(graph)
                nnef.write_files(graph)
                refused -= 1
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
    assert 30 < refused < 190


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is no TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html>", "Download the raw file"),
        (b"\xff\xff\xff\x7fTFL3", "damaged or cut short"),
    ],
)
def test_a_file_that_is_no_model_is_told_why(tmp_path, content, message):
    (tmp_path / "a.tflite").write_bytes(content)
    with pytest.raises(flow.InputError, match=f"a.tflite: .*{message}"):
        readers.read(tmp_path / "a.tflite")


def test_a_model_compiled_for_another_accelerator_is_recognized(tmp_path):
    net = Net()
    net.op("edgetpu-custom-op", [net.input((1, 4))])
    with pytest.raises(flow.InputError, match="compiled for the Edge TPU"):
        readers.read(net.save(tmp_path))


@pytest.mark.parametrize("extent", [1 << 13, limits.TENSOR_ITEMS])
def test_a_few_bytes_cannot_ask_for_a_huge_constant(tmp_path, extent):
    net = Net()
    net.op("ADD", [net.input((1,)), net.op("FILL", [[extent, extent], np.float32(1)])])
    assert "(FILL) is not supported" in flow.inspect(net.save(tmp_path)).unsupported[0]


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net = Net()
    body = Net(net.model)
    for each in (net, body):
        x = each.input((1, 4))
        each.op(
            "STABLEHLO_COMPOSITE", [x], None, "StableHLOComposite", decompositionSubgraphIndex=1
        )
    with pytest.raises(flow.InputError, match="calls itself"):
        readers.read(net.save(tmp_path))
