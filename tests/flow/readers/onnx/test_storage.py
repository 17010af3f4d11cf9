"""External data, and files that are damaged or are something else."""

import contextlib
import gzip
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_text import MODELS, in_float, model, save

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.flow.readers.onnx import OPERATORS
from nnef_fpga.quant.errors import InputError

PRODUCT = "g (float[1,2] x) => (float[1,2] y) { y = Mul(x, w) }"
DATA = np.float32([9, 2, 3]).tobytes()


def with_external_data(folder, location, **entries):
    parsed = model(PRODUCT, w=[0.0, 0.0])
    (tensor,) = parsed.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": 4, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "data/w.bin").write_bytes(DATA)
    (folder / "model.onnx").write_bytes(parsed.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("location", ["data/w.bin", "data\\w.bin", "link"])
def test_external_data_is_read_from_the_models_folder(tmp_path, location):
    path = with_external_data(tmp_path / "model", location)
    (tmp_path / "model/link").symlink_to("data/w.bin")
    (tmp_path / "alias").symlink_to("model")
    for each in (path, tmp_path / "alias/model.onnx"):
        assert in_float(each, [[[1, 1]]]).tolist() == [[[2, 3]]]


@pytest.mark.parametrize("location", ["../other.bin", "{}/other.bin", "link", "up/other.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(DATA)
    path = with_external_data(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "other.bin")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside the model's folder"):
        readers.read(path)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("gone.bin", {}, "is missing"),
        ("data", {}, "is missing"),
        ("data/w.bin", {"offset": 8}, "is cut short"),
        ("data/w.bin", {"length": 1 << 40}, "does not fit its shape"),
        ("data/w.bin", {"offset": "many"}, "damaged"),
    ],
)
def test_external_data_that_is_not_there_gets_a_message(tmp_path, location, entries, cause):
    with pytest.raises(InputError, match=cause):
        readers.read(with_external_data(tmp_path, location, **entries))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html><html></html>", "web page"),
        (gzip.compress(b"model"), "gzip"),
        (model(PRODUCT, w=[1.0, 2.0]).SerializeToString()[:40], "cut short"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        readers.read(tmp_path / "model.onnx")


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 300 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "k = ConstantOfShape(huge)",
        "k = Expand(one, huge)",
        "k = Tile(one, huge)",
        "k = Range(zero, many, unit)",
        "k = Pad(one, pads)",
        'k = Pad<mode = "wrap">(one, pads)',
        "k = Resize(one, , , huge)",
        "a = ConstantOfShape(row) b = Transpose(a) k = MatMul(b, a)",
        "a = ConstantOfShape(row) b = Transpose(a) k = Mod<fmod = 1>(b, a)",
    ],
)
def test_a_few_bytes_cannot_fill_the_memory(tmp_path, lines):
    constants = dict(
        huge=[16000, 16000], one=[[1.0]], zero=0, many=1 << 40, unit=1, row=[1, 16000],
        pads=[0, 0, 16000, 16000],
    )  # fmt: skip
    text = f"g (float[1,1] x) => (float[] y) {{ {lines} y = Add(x, k) }}"
    with little_memory():
        assert flow.inspect(save(tmp_path, text, **constants)).unsupported


def damaged(parsed, rng):
    """The model's bytes, with one of its fields or a few of its bytes changed."""
    parsed = onnx.ModelProto.FromString(parsed.SerializeToString())
    graph, node = parsed.graph, rng.choice(parsed.graph.node)
    number = rng.choice([0, 1, -1, 2, 3, -7, 1000, 1 << 31, 1 << 62, -(1 << 63)])
    names = [name for each in graph.node for name in (*each.input, *each.output)]
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.t.raw_data)]
    tensor, kind = rng.choice(tensors), rng.randrange(9)
    if kind == 0:
        node.op_type = rng.choice(OPERATORS)
    elif kind == 1 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(["", *names])
    elif kind == 2:
        del rng.choice([node.input, node.output, node.attribute, graph.input, graph.output])[-1:]
    elif kind == 3 and node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.i = number
        if attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = number
    elif kind == 4 and tensor.dims:
        tensor.dims[rng.randrange(len(tensor.dims))] = number
    elif kind == 5:
        tensor.data_type = rng.randrange(32)
    elif kind == 6 and len(tensor.raw_data) >= 8:
        tensor.raw_data = np.int64(number).tobytes() + tensor.raw_data[8:]
    else:
        for each in graph.initializer:
            each.raw_data = bytes(len(each.raw_data))
        content = bytearray(parsed.SerializeToString())
        structure = [place for place, byte in enumerate(content) if byte]
        for place in rng.sample(structure, rng.randint(1, 3)):
            content[place] = rng.randrange(256)
        return bytes(content)
    return parsed.SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["causal-tcn", "group-norm", "reshaped-batch", "yolo5-head"])
def test_damaged_models_get_a_message(tmp_path, name):
    parsed, rng, refused = onnx.load(MODELS / name / "model.onnx"), random.Random(name), 0
    for _ in range(60):
        (tmp_path / "model.onnx").write_bytes(damaged(parsed, rng))
        try:
            flow.inspect(tmp_path / "model.onnx")
        except InputError as error:
            assert "model.onnx" in str(error)
            refused += 1
    assert 10 < refused < 60
