"""Small models in NNEF text: against Khronos's runtime, and what is said of those that fail."""

import numpy as np
import pytest

from nnef_fpga.flow.nnef import read
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import dump, lower, survey
from nnef_fpga.quant.reference import evaluate, from_frames

SHAPE = [1, 3, 4, 5]


def write(folder, lines, formats, shape=SHAPE):
    """A graph from `x`, on line 4, to `y`. `formats` gives tensors' scales and bits."""
    body = "".join(f"    {line};\n" for line in [f"x = external(shape = {shape})", *lines])
    (folder / "graph.nnef").write_text(f"version 1.0;\ngraph G( x ) -> ( y )\n{{\n{body}}}\n")
    (folder / "graph.quant").write_text(
        "".join(
            f'"{name}": zero_point_linear_quantize(zero_point = 3, scale = {scale}, '
            f"bits = {bits}, signed = true, symmetric = false);\n"
            for name, (scale, bits) in formats.items()
        )
    )
    return folder


def run(graph, codes):
    network = lower(graph)
    (view,) = network.outputs
    return from_frames(view, evaluate(network, {"x": codes})[view.stream.name])


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"multilinear_upsample(x, factor = [2, 2], method = '{method}', border = '{border}')"
            for method in ("symmetric", "asymmetric")
            for border in ("replicate", "constant")
        ),
        "nearest_upsample(x, factor = [2, 3])",
        "debox(x, size = [1, 1, 3, 2], stride = [1, 1, 2, 2])",
        # Without `normalize`, which the runtime applies to its input when it is done.
        "debox(x, size = [1, 1, 2, 4], stride = [1, 1, 1, 3])",
        "debox(x, size = [1, 1, 2, 2], dilation = [1, 1, 2, 1], "
        "padding = [(0, 0), (0, 0), (1, 0), (0, 1)])",
        "argmax_reduce(x, axes = [1])",
        "argmin_reduce(x, axes = [2])",
    ],
)
def test_segmentation_operations_equal_the_khronos_runtime(tmp_path, call):
    khronos = pytest.importorskip("nnef")
    codes = np.random.default_rng(0).integers(-8, 8, SHAPE)
    with khronos.Session(
        str(write(tmp_path, [f"y = {call}"], {})), lowered=["nearest_upsample"]
    ) as session:
        (expected,) = session((codes - 3).astype(np.float32))
    formats = {"x": (1.0, 4)} if call.startswith("arg") else {"x": (1.0, 4), "y": (1 / 16, 14)}
    found = run(read(write(tmp_path, [f"y = {call}"], formats)), codes)
    assert np.array_equal(found if call.startswith("arg") else (found - 3) / 16, expected)


def test_an_output_that_only_copies_inherits_its_format(tmp_path):
    lines = [
        "t = max_pool(x, size = [1, 1, 1, 1], stride = [1, 1, 2, 1])",
        "y = reshape(t, shape = [1, -1])",
    ]
    graph = read(write(tmp_path, lines, {"x": (0.5, 8)}))
    codes = np.arange(60).reshape(SHAPE)
    assert lower(graph).outputs[0].format.scale.tolist() == [[0.5]]
    assert np.array_equal(run(graph, codes), codes[:, :, ::2].reshape(1, -1))


def test_poles_saturate_and_undefined_results_are_zero(tmp_path):
    graph = read(write(tmp_path, ["y = log(x)"], {"x": (1.0, 8), "y": (0.1, 8)}, [1, 3]))
    assert run(graph, np.array([[2, 3, 4]])).tolist() == [[3, -128, 3]]


def test_a_delay_line_shifts_its_state(tmp_path):
    lines = [
        "past = variable(shape = [1, 2], label = 'past')",
        "y = concat([x, past], axis = 1)",
        "recent = slice(y, axes = [1], begin = [0], end = [2])",
        "next = update(past, recent)",
    ]
    khronos = pytest.importorskip("nnef")
    with (tmp_path / "past.dat").open("wb") as file:
        khronos.write_tensor(file, np.float32([[1, 2]]))
    graph = read(write(tmp_path, lines, dict.fromkeys(["x", "past", "y"], (1.0, 8)), [1, 1]))
    steps = np.array([[10], [20], [30]])
    assert run(graph, steps).tolist() == [[10, 4, 5], [20, 10, 4], [30, 20, 10]]
    assert dump(graph, {"x": steps})["past"].tolist() == [[4, 5], [10, 4], [20, 10]]


@pytest.mark.slow
def test_a_long_chain_of_functions_is_one_table(tmp_path):
    lines = ["t0 = abs(x)", *(f"t{n + 1} = neg(abs(t{n}))" for n in range(1500)), "y = neg(t1500)"]
    graph = read(write(tmp_path, lines, {"x": (1.0, 4), "y": (1.0, 8)}, [1, 2]))
    assert len(lower(graph).layers) == 1
    assert run(graph, np.array([[-8, 7]])).tolist() == [[14, 7]]


def test_a_missing_format_names_the_tensor_and_its_line(tmp_path):
    lines = ["t = sigmoid(x)", "y = avg_pool(t, size = [1, 1, 2, 2])"]
    with pytest.raises(InputError, match=r'graph.nnef:5: t has no format.*"nnef-fpga quantize"'):
        lower(read(write(tmp_path, lines, {"x": (0.1, 8), "y": (0.1, 8)})))


def test_until_names_the_outputs(tmp_path):
    lines = ["hidden = relu(x)", "y = matmul(hidden, hidden, transposeB = true)"]
    graph = read(write(tmp_path, lines, {"x": (0.1, 8), "hidden": (0.1, 8)}))
    assert [view.name for view in lower(graph, until=["hidden"]).outputs] == ["hidden"]
    with pytest.raises(InputError, match=r"no tensor named hiden. Did you mean hidden"):
        lower(graph, until=["hiden"])


def test_survey_lists_every_problem_without_data(tmp_path):
    lines = [
        "a = conv(x, tile(x, repeats = [3, 1, 1, 1]))",
        "w = variable(shape = [2, 3, 3, 3], label = 'w')",
        "b = conv(a, w)",
        "c = max_pool(b, size = [1, 2, 2, 2])",
        "d = argmax_pool(c, size = [1, 1, 2, 2])",
        "y = sample(c, d, size = [1, 1, 2, 2])",
    ]
    graph = read(write(tmp_path, lines, dict.fromkeys("xabcy", (0.1, 8))), data=False)
    found = survey(graph)
    assert [(p.position.line, p.tensor, p.kind) for p in found.problems] == [
        (5, "a", "unsupported"),
        (6, "w", "format"),
        (9, "d", "unsupported"),
        (10, "y", "unsupported"),
    ]
    row = next(row for row in found.rows if row.name == "b")
    assert (row.operation, row.format, row.macs, row.weight_bytes) == ("conv", "int8", 1080, 216)


def test_padding_far_below_the_codes_never_wins_a_maximum(tmp_path):
    lines = [
        "t = pad(x, padding = [(0, 0), (0, 0), (1, 1)], value = -3e38)",
        "y = max_pool(t, size = [1, 1, 2], padding = [(0, 0), (0, 0), (0, 0)])",
    ]
    graph = read(write(tmp_path, lines, dict.fromkeys("xy", (0.1, 8)), [1, 1, 2]))
    assert run(graph, np.array([[[-128, -7]]])).tolist() == [[[-128, -7, -7]]]
