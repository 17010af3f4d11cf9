import numpy as np
import pytest
from nnef_text import INT8, TRACT, graph, model, outputs_of, save, summary

from nnef_fpga.flow.nnef import read
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import MinMax

X = [[0.3, -1.26, 2.0, 100.0]]


def variable(shape, name="w"):
    return f"{name} = variable(shape = {list(shape)}, label = '{name}');"


@pytest.mark.parametrize(
    ("quantizer", "expected"),
    [
        (INT8.format(0.5), [0.5, -1.5, 2, 63.5]),
        (INT8.format([[1, 0.25, 4, 1]]), [0, -1.25, 4, 100]),
        ("linear_quantize(min = -1, max = 2.0, bits = 2)", [0, -1, 2, 2]),
        (
            "min_max_linear_quantize(min = -3, max = 3, bits = 3, signed = true, symmetric = true)",
            [0, -1, 2, 3],
        ),
        ("logarithmic_quantize(max = 4.0, bits = 2)", [0.5, -1, 2, 4]),
        (
            "tflite_quantize(min = 0.0, max = 0.0, scale = 0.25, zero_point = 2, bits = 8)",
            [0.25, -0.5, 2, 63.25],
        ),
        ("tflite_quantize(min = 0.0, max = 0.0, scale = 0.0, zero_point = 0, bits = 8)", X[0]),
        ("wrapped(top = 2.0)", [0, -1, 2, 2]),
        ("coarse()", [0, -2, 2, 100]),
    ],
)
def test_a_quantizer_means_the_same_in_the_file_and_in_the_graph(tmp_path, quantizer, expected):
    head = """fragment wrapped(x: tensor<scalar>, top: scalar) -> (y: tensor<scalar>)
        { y = linear_quantize(x, -1.0, top, bits = 2); }
        fragment coarse(x: tensor<scalar>) -> (y: tensor<scalar>) { y = floor(x); }"""
    in_file = graph(tmp_path, "y = copy(x);", formats={"y": quantizer}, head=head)
    in_graph = graph(tmp_path, f"y = {quantizer.replace('(', '(x, ', 1)};", head=head)
    assert outputs_of(in_file, X)[0].tolist() == outputs_of(in_graph, X)[0].tolist() == [expected]


def test_a_quantizer_with_a_format_of_its_own_rounds_twice(tmp_path):
    body = f"a = neg(x); y = {INT8.format(0.5).replace('(', '(a, ')};"
    twice = graph(tmp_path, body, formats={"y": INT8.format(1)})
    assert outputs_of(twice, X)[0].tolist() == [[0, 2, -2, -64]]


def test_an_input_takes_the_format_that_it_is_at_once_given(tmp_path):
    quantize = "linear_quantize(x, -1.0, 1.0, bits = 4)"
    assert isinstance(graph(tmp_path, f"y = {quantize};").tensors["x"].format, MinMax)
    assert graph(tmp_path, f"y = x + {quantize};").tensors["x"].format is None


def test_parameters_may_be_variables_but_not_computed(tmp_path):
    body = f"{variable([1, 4])} y = linear_quantize(x, 0.0, w, bits = 4);"
    top = np.float32([[1, 2, 3, 4]])
    assert read(model(tmp_path, body), data=False).tensors["y"].format.bits == 4
    assert (graph(tmp_path, body, tensors={"w": top}).tensors["y"].format.max == top).all()
    computed = graph(tmp_path, "y = linear_quantize(x, 0.0, abs(x), bits = 4);")
    assert computed.nodes[-1].operation.reason == "its max is not a constant"


def test_whole_numbers_read_as_reals(tmp_path):
    whole, real = (graph(tmp_path, "y = x;", formats={"x": INT8.format(s)}) for s in ("1", "1.0"))
    assert summary(whole) == summary(real)


@pytest.mark.parametrize(
    ("shape", "head", "axis"),
    [
        ((3, 3, 3, 3), "", 0),
        ((1, 3), "", 1),
        ((1, 3, 3, 3), "", 3),
        ((2, 3, 3, 3), "", 1),
        ((1, 3, 3), TRACT, 1),
        ((1, 1, 3, 3), TRACT, 2),
    ],
)
def test_a_flat_list_finds_its_axis(tmp_path, shape, head, axis):
    formats = {"y": INT8.format([1, 2, 3])}
    read_ = read(model(tmp_path, variable(shape, "y"), formats=formats, head=head), data=False)
    assert read_.tensors["y"].format.scale.shape == tuple(
        3 if n == axis else 1 for n in range(len(shape))
    )


def test_a_square_deconv_filter_follows_the_other_flat_lists(tmp_path):
    body = f"{variable([2, 2, 2, 2])} {variable([1, 2], 'b')} y = deconv(x, w, b);"
    formats = {"w": INT8.format([1, 2]), "b": INT8.format([1, 2])}
    read_ = read(model(tmp_path, body, shape=[1, 2, 3, 3], formats=formats), data=False)
    assert read_.tensors["w"].format.scale.shape == (1, 2, 1, 1)


def test_floats_with_a_format_become_codes(tmp_path):
    tensors = {"y": np.float32([-0.25, 0.25, 1000])}
    read_ = graph(tmp_path, variable([3], "y"), formats={"y": INT8.format(0.5)}, tensors=tensors)
    assert read_.tensors["y"].data.dtype == np.int64
    assert read_.tensors["y"].data.tolist() == [0, 1, 127]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'"yy": {INT8.format(1)};', "graph.quant:1: the graph has no tensor yy. Did you mean y"),
        (f'"y": {INT8.format(1)};\n' * 2, "graph.quant:2: y already has a format, on line 1"),
        (f'"y": {INT8.format(0)};', "graph.quant:1: the format of y: scale .* must be positive"),
        (f'"y": {INT8.format(1e99)};', "graph.quant:1: .* must be finite"),
        (f'"y": {INT8.format([1, 2])};', r"graph.quant:1: .* shape \[2\], which does not fit"),
        ('"y": linear_quantize(min = 1, max = 1, bits = 8);', "graph.quant:1: .* above min"),
        ('"y": linear_quantize(min = 0, max = 1, bits = 0);', "graph.quant:1: .* must be 1 to 32"),
        ('"y": other(bits = 8);', "graph.quant:1: the format of y: other is no fragment"),
        ('\n"y" linear_quantize();', "graph.quant:2: syntax error"),
        ("", "graph.nnef:5: y has no format in graph.quant, but y.dat holds codes"),
        ('"y": linear_quantize(min = 0, max = 1, bits = 8);', "y holds codes from -5 to 5"),
    ],
)
def test_bad_formats(tmp_path, text, message):
    model(tmp_path, variable([3], "y"), tensors={"y": np.int8([-5, 0, 5])})
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, {"graph.quant": text}))
