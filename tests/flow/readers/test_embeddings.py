"""Keras gives an embedding a float input, and casts that."""

import numpy as np
import pytest
from onnx_text import save
from tflite_files import Net

from nnef_fpga import flow

TABLE = np.random.default_rng(0).normal(size=(1000, 4)).astype("f4")


def onnx_file(folder):
    text = "one (float[1,4] x) => (float[] y) { i = Cast<to = 6>(x)  y = Gather(table, i) }"
    return save(folder, text, table=TABLE)


def tflite_file(folder):
    net = Net()
    indices = net.op("CAST", [net.input((1, 4))], [net.tensor((1, 4), "i4")])
    net.op("GATHER", [TABLE, indices], [net.tensor((1, 4, 4), name="y")], "Gather")
    return net.save(folder)


@pytest.mark.parametrize("write", [onnx_file, tflite_file])
def test_tokens_may_come_as_floats_if_they_are_whole(tmp_path, write):
    tokens = np.random.default_rng(1).integers(0, len(TABLE), (24, 4))
    model = flow.quantize(write(tmp_path), tokens.astype("f4"), tmp_path / "model")
    found = flow.run(model, tokens.astype("f4")).outputs["y"]
    np.testing.assert_allclose(found, TABLE[tokens], atol=0.05)
    with pytest.raises(flow.InputError, match="whole numbers from 0 to 999"):
        flow.run(model, tokens + 0.5)
