"""Each standard operation, against Khronos's runtime and against the manual's table."""

import numpy as np
import pytest
from nnef_examples import EXAMPLES, SHAPE, example
from nnef_text import INT8, graph, outputs_of, save

from nnef_fpga.flow.nnef import operations, read, write_files
from nnef_fpga.flow.nnef.meaning import standard
from nnef_fpga.flow.nnef.operations import Support
from nnef_fpga.quant.calibrate import calibrate
from nnef_fpga.quant.lower import survey

SUPPORT = {
    name: entry.support
    for entries in operations.TABLE.values()
    for entry in entries
    for name in entry.names
}
# Khronos's runtime has no `argmax_pool`.
COMPUTED = [name for name in SUPPORT if SUPPORT[name] is not Support.NO and "index" not in name]
X = np.random.default_rng(1).normal(size=SHAPE).astype(np.float32)


def khronos(folder, x):
    nnef = pytest.importorskip("nnef")
    compound = [name for name, fragment in standard.fragments().items() if fragment.body]
    compound += [name for name in SUPPORT if "quantize" in name] + ["add_n", "copy_n"]
    with nnef.Session(str(folder), lowered=compound) as session:
        return session(x)[0]


def test_the_table_and_the_examples_cover_the_standard():
    exporters = ("nnef_fpga_", "tract_", "tflite_", "recip", "square")
    names = {name for name in standard.fragments() if not name.startswith(exporters)}
    assert set(SUPPORT) == set(EXAMPLES) == names


@pytest.mark.parametrize("name", COMPUTED)
def test_means_what_khronos_computes_as_read_and_as_written(tmp_path, name):
    body, tensors = example(name)
    model = graph(tmp_path / "given", body, shape=SHAPE, tensors=tensors)
    (ours,) = outputs_of(model, X)
    np.testing.assert_allclose(ours, khronos(tmp_path / "given", X), 1e-4, 1e-4)
    written = save(tmp_path / "written", write_files(model))
    assert np.array_equal(outputs_of(read(written), X)[0], ours)
    if "quantize" not in name:  # Khronos's runtime does not apply graph.quant.
        np.testing.assert_allclose(ours, khronos(written, X), 1e-4, 1e-4)


@pytest.mark.parametrize("name", SUPPORT)
def test_the_table_tells_the_truth(tmp_path, name):
    body, tensors = example(name)
    formats = dict.fromkeys(["x", "y", *tensors], INT8.format(1 / 16))
    model = graph(tmp_path, body, shape=SHAPE, tensors=tensors, formats=formats)
    kinds = {problem.kind for problem in survey(model).problems}
    wanted = {Support.YES: set(), Support.INNER_FORMATS: {"format"}, Support.NO: {"unsupported"}}
    assert kinds == wanted[SUPPORT[name]]
    if SUPPORT[name] is Support.INNER_FORMATS:
        assert not survey(calibrate(model, {"x": X[None]}).graph).problems


@pytest.mark.parametrize(
    "expression",
    [
        "slice(x, axes = [2, 3], begin = [-1, 4], end = [-7, 0], stride = [-1, -2])",
        "slice(x, axes = [2, 3], begin = [1, -2], end = [0, 100])",
        "deconv(x, t, groups = 2, stride = [2, 3], dilation = [2, 1])",
        "deconv(x, d, groups = 0, stride = [2, 2], padding = [(1, 0), (0, 1)])",
        "deconv(x, t, stride = [3, 3], padding = [(1, 1), (0, 0)], output_shape = [1, 3, 18, 19])",
        "conv(x, d, groups = 0, stride = [4, 5])",
        "debox(x, size = [1, 1, 3, 3], stride = [1, 1, 2, 2])",
        "deconv(x, d, groups = 0, output_shape = [1, 4, 11, 11], stride = [2, 2])",
        "max_pool(x, size = [1, 1, 4, 4], border = 'ignore')",
        "avg_pool(x, size = [1, 1, 2, 5], stride = [1, 1, 1, 2], border = 'ignore')",
    ],
)
def test_automatic_padding_and_bounds_are_those_of_khronos(tmp_path, expression):
    body, tensors = example("external")
    model = graph(tmp_path / "a", body.replace("copy(x)", expression), shape=SHAPE, tensors=tensors)
    (ours,) = outputs_of(model, X)
    for folder in (tmp_path / "a", save(tmp_path / "b", write_files(model))):
        np.testing.assert_allclose(ours, khronos(folder, X), 1e-4, 1e-4)
