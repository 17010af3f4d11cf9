from dataclasses import replace

import numpy as np
import pytest
from cases import folders, shared
from nnef_text import INT8, graph, model, outputs_of, save

from nnef_fpga.flow.nnef import read, read_files, write_files
from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.quant import plugins
from nnef_fpga.quant.errors import InputError

CASES = [
    *folders("conformance/core"),
    *folders("conformance/wide"),
    *folders("models/exporters"),
    "models/mlperf-tiny/kws-unoptimized",
]


def khronos_shapes(folder, **options):
    nnef = pytest.importorskip("nnef")
    loaded = nnef.load_graph(str(folder))
    nnef.infer_shapes(loaded, **options)
    return {name: tuple(tensor.shape) for name, tensor in loaded.tensors.items()}


@pytest.mark.parametrize("case", CASES)
def test_written_models_mean_the_same_and_khronos_reads_them(tmp_path, case):
    given = read(shared(case))
    files = write_files(given)
    again = read(save(tmp_path, files))
    assert (again.inputs, again.outputs) == (given.inputs, given.outputs)
    for name, tensor in given.tensors.items():
        if not name.startswith("%"):
            assert same_format(again.tensors[name].format, tensor.format)
            assert np.array_equal(again.tensors[name].data, tensor.data)
    if len(given.inputs) == 1:
        x = np.random.default_rng(0).normal(size=given.tensors[given.inputs[0]].shape)
        assert all(map(np.array_equal, outputs_of(again, x), outputs_of(given, x)))
    shapes = khronos_shapes(tmp_path)
    plain = read_files(files | {"graph.nnef": files["graph.nnef"].partition(b"#")[0]})
    assert shapes == {name: plain.tensors[name].shape for name in shapes}


@pytest.mark.parametrize(
    "name", ["a/b:0", 'say "x"', "7", "graph", "a\nb; c", "\u732b", "n" * 2000]
)
def test_any_name_survives_in_a_comment(tmp_path, name):
    given = graph(tmp_path / "given", "y = relu(x);")
    (node,) = given.nodes
    tensors = {**given.tensors, name: replace(given.tensors["y"], name=name)}
    del tensors["y"]
    named = replace(given, outputs=(name,), tensors=tensors, nodes=(replace(node, output=name),))
    files = write_files(named)
    assert read(save(tmp_path / "written", files)).outputs == (name,)
    assert len(khronos_shapes(tmp_path / "written")) >= 2
    crlf = files | {"graph.nnef": files["graph.nnef"].replace(b"\n", b"\r\n")}
    assert read_files(crlf).outputs == (name,)


def test_comments_that_give_two_tensors_one_name_are_refused(tmp_path):
    files = write_files(graph(tmp_path, "y = relu(x);"))
    with pytest.raises(InputError, match="give x and y one name"):
        read_files(files | {"graph.nnef": files["graph.nnef"] + b'# name y = "x"\n'})


def test_a_bias_is_fused_again_unless_the_product_is_needed(tmp_path):
    body = """w = constant(shape = [4, 4], value = [1.0]); b = constant(shape = [4], value = [2.0]);
        a = linear(x, w, b); p = linear(a, w); y = relu(p + [[1.0, 2.0, 3.0, 4.0]]);"""
    text = write_files(graph(tmp_path, body))["graph.nnef"].decode()
    assert "a = linear(x, w, a_2);" in text and "p = linear(a, w);" in text and "y = relu(" in text


def test_names_become_valid_and_files_differ_in_more_than_case(tmp_path):
    body = """i"a/b" = x + 1.0; a_b = i"a/b" * 2.0; i"graph" = a_b; y_1 = i"graph";
        W = constant([1], [3.0]); w = constant([1], [4.0]); nul = constant([1], [5.0]);
        y = (y_1 + W) * w - nul;"""
    given = graph(tmp_path / "given", body)
    files = write_files(given)
    assert len({name.lower() for name in files} - {"nul.dat"}) == len(files) == 4
    written = save(tmp_path / "written", files)
    assert {"a_b", "y_1", "W", "w", "nul", "y"} < set(khronos_shapes(written))
    assert outputs_of(read(written), [[0, 1, 2, 3]])[0].tolist() == [[15, 23, 31, 39]]


def test_item_types_are_cast_where_the_standard_needs_it(tmp_path):
    body = """m = reshape(x > 0.0, shape = [1, 4]); i = argmax_reduce(x, axes = [1]);
        y = select(x - 1.0, m * 3.0, i + 0.5);"""
    given = graph(tmp_path / "given", body, formats={"y": INT8.format(0.5)})
    written = save(tmp_path / "written", write_files(given))
    assert khronos_shapes(written)["y"] == (1, 4)
    assert outputs_of(read(written), [[1, -1, 7, 0]])[0].tolist() == [[2.5, 0, 3, 0]]


def test_reals_that_float32_cannot_hold_are_kept(tmp_path):
    tensors = {"y": np.float64([0.1])}
    given = graph(tmp_path, "y = variable(shape = [1], label = 'y');", tensors=tensors)
    assert read(save(tmp_path, write_files(given))).tensors["y"].data == 0.1


def test_a_plug_ins_operation_is_declared(tmp_path, monkeypatch):
    plugin = plugins.Plugin(shape=lambda shapes, _: shapes[-1], reference=None, circuit=None)
    monkeypatch.setattr(plugins, "find", {"f": plugin}.get)
    head = """fragment f(a: tensor<scalar>, b: tensor<scalar>, inputs: (integer, scalar)[],
        mode: string, on: logical) -> (c: tensor<scalar>);"""
    body = 'y = f(x, x, inputs = [(1, 0.5)], mode = "it\'s", on = true);'
    given = graph(tmp_path, body, head=head)
    (node,) = read(save(tmp_path, write_files(given))).nodes
    assert (node.inputs, vars(node.operation)) == (("x", "x"), vars(given.nodes[0].operation))
    shapes = khronos_shapes(tmp_path, custom_shapes={"f": lambda tensors, **_: tensors[0]})
    assert shapes["y"] == (1, 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = odd(x);", "odd is unsupported"), ("y = variable([1], 'w');", "without its data")],
)
def test_what_cannot_be_written_is_refused(tmp_path, body, message):
    with pytest.raises(InputError, match=f"graph.nnef:5: .*{message}"):
        write_files(read(model(tmp_path, body), data=False))
