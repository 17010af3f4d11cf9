"""`inspect` finds the same in a `.tflite` or `.onnx` file without reading its large weights."""

import random
import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx_text import MODELS, save

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.flow.readers.onnx.skimming import skim
from nnef_fpga.quant import real
from nnef_fpga.quant.lower import survey

ROWS, COLUMNS = 1024, 2048
CODES = np.random.default_rng(0).integers(-127, 128, (ROWS, COLUMNS), np.int8)
SCALES = np.linspace(0.01, 0.02, ROWS)
QDQ = """
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {}
    v = DequantizeLinear<axis = 0>(w, scales, zeros) p = Gemm<transB = 1>(d, v)
    r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z)
"""
FLOAT_TAIL = QDQ.format("").partition("p = ")[0] + "y = Gemm<transB = 1>(d, v)"
QUANTIZE = "w = QuantizeLinear<axis = 0>(f, scales, zeros)"


def onnx_file(folder, body, **weights):
    text = f"g (float[1, {COLUMNS}] x) => (float[1, {ROWS}] y) {{ {body} }}"
    zeros = np.zeros(ROWS, np.int8)
    return save(folder, text, s=0.1, z=np.int8(0), scales=SCALES, zeros=zeros, **weights)


def with_external_data(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    return path


def tflite_file(folder, quantized):
    from tflite_files import Net

    net = Net()
    port = {"dtype": "i1", "scale": 0.1} if quantized else {}
    weights = net.constant(CODES, scale=SCALES) if quantized else CODES.astype("f4")
    inputs = [net.input((1, COLUMNS), **port), weights]
    net.op("FULLY_CONNECTED", inputs, [net.tensor((1, ROWS), **port)], "FullyConnected")
    return net.save(folder)


FILES = {
    "float onnx": lambda to: onnx_file(to, "y = Gemm<transB = 1>(x, w)", w=CODES / 99),
    "qdq onnx": lambda to: onnx_file(to, QDQ.format(""), w=CODES),
    "trained qdq onnx": lambda to: onnx_file(to, QDQ.format(QUANTIZE), f=CODES / 99),
    "float tail": lambda to: onnx_file(to, FLOAT_TAIL, w=CODES),
    "external onnx": lambda to: with_external_data(onnx_file(to, QDQ.format(""), w=CODES)),
    "float tflite": lambda to: tflite_file(to, quantized=False),
    "int8 tflite": lambda to: tflite_file(to, quantized=True),
}


@pytest.mark.parametrize("make", FILES.values(), ids=FILES)
def test_large_weights_take_no_memory(tmp_path, make):
    path = make(tmp_path)
    expected = survey(readers.read(path))
    flow.inspect(path)
    tracemalloc.start()
    found = flow.inspect(path).survey
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < CODES.size / 2
    assert found == expected


@pytest.mark.parametrize("kind", ["float onnx", "qdq onnx", "float tflite", "int8 tflite"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_is_cut_short_is_still_refused(tmp_path, kind, share):
    path = FILES[kind](tmp_path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(flow.InputError, match="cut short"):
        flow.inspect(path)


def test_weights_that_repeat_themselves_keep_their_values(tmp_path):
    body = "f = Expand(row, shape) " + QUANTIZE
    row, x = CODES[:1] / 99, {"x": np.random.default_rng(0).normal(size=(2, COLUMNS)) / 9}
    repeated = readers.read(onnx_file(tmp_path, QDQ.format(body), row=row, shape=CODES.shape))
    stored = readers.read(onnx_file(tmp_path, QDQ.format(QUANTIZE), f=row.repeat(ROWS, 0)))
    assert (real.evaluate(repeated, x)["y"] == real.evaluate(stored, x)["y"]).all()


def test_skimming_agrees_with_protobuf_on_whole_and_damaged_files():
    def parsed(parse, content):
        try:
            return parse(content).SerializeToString()
        except DecodeError:
            return None

    rng = random.Random(0)
    content = min(MODELS.rglob("*.onnx"), key=lambda path: path.stat().st_size).read_bytes()
    assert skim(memoryview(content)) == onnx.ModelProto.FromString(content)
    for _ in range(100):
        damaged = bytearray(content[: rng.choice([None, rng.randrange(1, len(content))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        found = parsed(skim, memoryview(damaged))
        assert found == parsed(onnx.ModelProto.FromString, bytes(damaged))
