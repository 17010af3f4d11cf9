"""A file that can be read in two ways gets a message that names both."""

import numpy as np
import pytest
from cases import FAULTS
from nnef_text import graph

from nnef_fpga import flow
from nnef_fpga.flow import nnef

LISTS = [
    "zero_point_linear_quantize(zero_point = 0, scale = {}, bits = 8, signed = true, "
    "symmetric = false)",
    "linear_quantize(min = -1.0, max = {}, bits = 8)",
]
DECONV = "w = variable(shape = [3, {}, 1, 1], label = 'w');\ny = deconv(x, w);"


def deconv(folder, quantizer, outputs=3):
    weights = {"w": np.zeros((3, outputs, 1, 1), np.float32)}
    options = {"shape": (1, 3, 2, 2), "formats": {"w": quantizer}, "tensors": weights}
    return graph(folder, DECONV.format(outputs), **options).tensors["w"].format


@pytest.mark.parametrize("quantizer", LISTS)
def test_a_flat_list_on_a_square_deconv_filter(tmp_path, quantizer):
    with pytest.raises(flow.InputError, match=r"of w .*input channel.*output channel"):
        deconv(tmp_path, quantizer.format("[1.0, 2.0, 3.0]"))
    for given, outputs, shape in [
        ("[[1.0], [2.0], [3.0]]", 3, (3, 1, 1, 1)),
        ("[[1.0, 2.0, 3.0]]", 3, (1, 3, 1, 1)),
        ("[1.0, 2.0]", 2, (1, 2, 1, 1)),
    ]:
        format = deconv(tmp_path, quantizer.format(given), outputs)
        assert getattr(format, "scale", getattr(format, "max", None)).shape == shape


def test_a_flat_list_that_fits_the_channels_and_the_width(tmp_path):
    formats = {"x": LISTS[0].format("[1.0, 2.0, 3.0]")}
    with pytest.raises(flow.InputError, match="both axis 1 and the last axis"):
        graph(tmp_path, "y = relu(x);", shape=(1, 3, 2, 3), formats=formats)
    graph(tmp_path, "y = relu(x);", shape=(1, 3, 2, 4), formats=formats)


@pytest.mark.parametrize("quantizer", LISTS)
def test_a_flat_list_of_equal_values_has_one_reading(tmp_path, quantizer):
    equal = quantizer.format("[2.0, 2.0, 2.0]")
    format = deconv(tmp_path, equal)
    assert (getattr(format, "scale", getattr(format, "max", None)) == 2).all()
    assert graph(tmp_path, "y = relu(x);", shape=(1, 3, 2, 3), formats={"x": equal}).nodes


@pytest.mark.parametrize("arguments", ["p, 1.0, 0.0, 1.0", "0.0, 1.0, 0.0, p"])
def test_a_batch_norm_along_a_last_axis_as_long_as_the_channels(tmp_path, arguments):
    body = "p = constant(shape = [1, 1, 4], value = [1.0]);\n"
    body += f"y = batch_normalization(x, {arguments}, epsilon = 0.0);"
    with pytest.raises(flow.InputError, match=r"last axis .* channels"):
        graph(tmp_path, body, shape=(1, 4, 4))
    graph(tmp_path, body, shape=(1, 5, 4))


@pytest.mark.parametrize("operation", ["max_pool", "avg_pool", "box", "debox"])
def test_a_window_needs_a_size(tmp_path, operation):
    with pytest.raises(flow.InputError, match="size"):
        graph(tmp_path, f"y = {operation}(x, size = []);", shape=(1, 1, 4, 4))


def test_the_reported_cases():
    nnef.read(FAULTS / "two-readings/nested")
    for name, cause in [("flat", "two ways"), ("bn", "torch-to-nnef")]:
        with pytest.raises(flow.InputError, match=cause):
            flow.inspect(FAULTS / "two-readings" / name)
