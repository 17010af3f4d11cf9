"""Public models, from their files to the integer reference."""

import json

import numpy as np
import pytest
from cases import arrays, shared

from nnef_fpga import flow

SMALL = ["micro-speech", "person-detect", "mcunet-vww", "keras-mobilenet", "dtln-int8"]
OTHERS = ["mobilenet-v2", "posenet", "deeplab", "mnist-lstm"]

pytestmark = pytest.mark.slow


def case_of(name):
    folder = shared(f"models/zoo/{name}")
    case = json.loads((folder / "case.json").read_text())
    options = {"until": case["until"], "reset_state": case.get("reset_state", False)}
    return folder, case["least_db"], options


@pytest.mark.parametrize("name", SMALL + OTHERS)
def test_a_model_gives_what_litert_gives(name):
    folder, least_db, options = case_of(name)
    found = flow.run(folder / "model.tflite", folder / "input.npz", **options).outputs
    expected = {key: x.astype(float) for key, x in arrays(folder / "expected.npz").items()}
    assert {key: x.shape for key, x in found.items()} == {k: x.shape for k, x in expected.items()}
    for key, x in expected.items():
        assert np.square(x).sum() >= 10 ** (least_db[key] / 10) * np.square(found[key] - x).sum()


@pytest.mark.parametrize("name", SMALL)
def test_a_converted_model_gives_the_same_codes_and_khronos_reads_it(tmp_path, name):
    folder, _, options = case_of(name)
    converted = flow.convert(folder / "model.tflite", tmp_path, **options)
    inputs = {key: x[:3] for key, x in arrays(folder / "input.npz").items()}
    source = flow.run(folder / "model.tflite", inputs, **options).outputs
    np.testing.assert_equal(flow.run(converted, inputs).outputs, source)
    khronos = pytest.importorskip("nnef")
    khronos.infer_shapes(khronos.load_graph(str(tmp_path)))
