"""The part of the driver that needs no board. The rest is tested in tests/sim/emulated."""

import json

import numpy as np
import pytest
from PIL import Image

from nnef_fpga.boards.driver import Codec
from nnef_fpga.flow.folder.deploy import ports
from nnef_fpga.flow.inputs import load_samples
from nnef_fpga.quant import formats
from nnef_fpga.quant.network import IntegerNetwork, Stream, View


def per_channel(*values):
    return np.array(values, np.float32).astype(np.float64).reshape(1, -1, 1, 1)


INT8 = formats.ZeroPoint(np.full((1, 1, 1, 1), -5), per_channel(0.1), 8, True, False)
FORMATS = [
    INT8,
    formats.ZeroPoint(
        np.array([0, 900]).reshape(1, 2, 1, 1), per_channel(0.5, 3e-3), 12, False, False
    ),
    formats.ZeroPoint(np.zeros((1, 1, 1, 1), np.int64), per_channel(1 / 3), 4, True, True),
    formats.MinMax(per_channel(-1.3, 2), per_channel(0.7, 2), 8, False, False),
    formats.MinMax(per_channel(-4), per_channel(3), 5, True, True),
    formats.Logarithmic(per_channel(6, 0.3), 3),
]


def view(name, format, channels, height, width):
    stream = Stream(name, height, width, channels, *formats.code_range(format))
    shape = (channels, height, width)
    return View(name, (1, *shape), format, stream, shape, (1, 2, 0))


def codec(*views):
    network = IntegerNetwork(views, views, ())
    return Codec(json.loads(json.dumps(ports(network, network))) | {"strips": None})


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_real_values_are_those_of_the_reference_ties_included(format, precision):
    tensor = codec(view("x", format, 2, 1, 1)).inputs["x"]
    low, high = formats.code_range(format)
    codes = np.arange(low, high + 1).reshape(-1, 1, 1, 1).repeat(2, axis=1)
    levels = formats.dequantize(format, codes)
    assert (tensor.dequantize(codes) == levels).all()
    ties = np.concatenate([(levels[1:] + levels[:-1]) / 2, levels * 2**0.5]).astype(precision)
    edges = np.full_like(ties[:1], np.inf)
    x = np.concatenate([ties, np.nextafter(ties, edges), np.nextafter(ties, -edges), edges, -edges])
    assert (tensor.quantize(x) == formats.quantize(format, x)).all()


def test_tensors_take_turns_at_the_widest_code_and_zeros_end_the_frame():
    both = codec(view("a", INT8, 1, 2, 1), view("b", FORMATS[1], 2, 1, 2))
    codes = {"a": np.array([[[[-1], [2]]]]), "b": np.array([[[[0xF03, 4]], [[5, 6]]]])}
    data = both.pack(codes)
    assert data.tobytes().hex(" ", 2) == "ffff 030f 0500 0200 0400 0600 0000 0000"
    assert {name: x.tolist() for name, x in both.unpack(data).items()} == {
        name: x.tolist() for name, x in codes.items()
    }


def test_unsigned_and_signed_bytes_share_a_port():
    both = codec(view("a", INT8, 2, 3, 2), view("b", FORMATS[3], 2, 1, 3))
    random = np.random.default_rng(0)
    codes = {
        "a": random.integers(-128, 128, (4, 2, 3, 2)),
        "b": random.integers(256, size=(4, 2, 1, 3)),
    }
    assert both.pack(codes).shape == (4, 24)
    assert all((x == codes[name]).all() for name, x in both.unpack(both.pack(codes)).items())


@pytest.mark.parametrize(
    ("x", "codes", "message"),
    [
        (np.zeros((3, 4, 2)), False, r"one sample is \(2, 3, 4\).* x.transpose\(2, 0, 1\)"),
        (np.zeros((1, 1, 2, 3, 4)), False, r"a batch is \(N, 2, 3, 4\)\.$"),
        (np.full((2, 3, 4), np.nan), False, "NaN"),
        (np.full((2, 3, 4), 0.5), True, "fractions"),
        (np.full((2, 3, 4), np.inf), True, r"outside -128\.\.127"),
        (np.full((2, 3, 4), 200, np.uint8), True, r"outside -128\.\.127"),
        ("image.png", False, "array of numbers"),
        ({"y": np.zeros((2, 3, 4))}, False, "exactly these inputs: x"),
    ],
)
def test_bad_input_is_refused(x, codes, message):
    with pytest.raises(ValueError, match=message):
        codec(view("x", INT8, 2, 3, 4)).batches(x, codes)


def test_inputs_need_the_same_number_of_samples():
    both = codec(view("a", INT8, 1, 1, 1), view("b", INT8, 1, 1, 1))
    with pytest.raises(ValueError, match="number of samples"):
        both.batches({"a": np.zeros((2, 1, 1, 1)), "b": np.zeros((3, 1, 1, 1))}, False)


def test_integers_taken_as_real_values_get_a_warning():
    with pytest.warns(UserWarning, match="codes=True"):
        codec(view("x", INT8, 1, 1, 1)).batches([[[1]]], False)


@pytest.mark.parametrize("format", FORMATS)
def test_values_on_another_scale_need_saturate(format):
    x = codec(view("x", format, 2, 4, 4))
    low, high = x.inputs["x"].limits
    inside = low + np.random.default_rng(0).random((3, 2, 4, 4)) * (high - low)
    x.batches(inside, False)
    for wrong in (inside * 1000, (inside * 1000).astype(np.int32)):
        with pytest.raises(ValueError, match=r"x holds .* far outside.* saturate=True"):
            x.batches(wrong, False)
    x.batches(inside * 1000, False, saturate=True)


@pytest.mark.parametrize(("channels", "mode"), [(1, "RGB"), (3, "RGBA"), (3, "P")])
@pytest.mark.parametrize("scaling", [{}, {"mean": 0.1, "std": 0.9}])
def test_a_picture_is_the_sample_that_the_commands_read(tmp_path, channels, mode, scaling):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := tmp_path / "picture.png")
    unit = formats.ZeroPoint(np.zeros((1, 1, 1, 1), int), per_channel(1 / 255), 8, False, False)
    x = view("x", unit, channels, 6, 8)
    wanted = load_samples(file, {"x": x.shape}, formats={"x": unit}, **scaling)["x"][0]
    found = codec(x).inputs["x"].picture(file, **scaling)
    assert found.shape == wanted.shape and (found == wanted).all()


def test_one_sample_on_another_scale_is_named():
    x = np.ones((30, 1, 2, 2))
    x[7] *= 255
    with pytest.warns(UserWarning, match="x: sample 7 holds 255"):
        codec(view("x", INT8, 1, 2, 2)).batches(x, False)


@pytest.mark.filterwarnings("error")
def test_pixels_for_a_model_of_pixels_get_no_warning():
    pixels = formats.ZeroPoint(np.zeros((1, 1, 1, 1), int), per_channel(1), 8, False, False)
    for count in (0, 2):
        codec(view("x", pixels, 1, 2, 2)).batches(np.full((count, 1, 2, 2), 200, np.uint8), False)
