"""The structure of a model: its inputs, functions, branches, and what cannot be read."""

import numpy as np
import onnx
import pytest
from onnx_text import MODELS, in_float, model, save

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant.errors import InputError

X = np.array([[[-2.0, 3.0]]])


def test_an_open_batch_is_1_and_other_open_extents_need_a_shape(tmp_path):
    assert readers.read(MODELS / "reshaped-batch/model.onnx").tensors["input"].shape[0] == 1
    path = save(tmp_path, "g (float[n,3,h,w] x) => (float[] y) { y = Flatten(x) }")
    with pytest.raises(InputError, match=r'--shape "x=1x3x\?x\?"'):
        readers.read(path)
    assert readers.read(path, shapes={"x": (1, 3, 4, 5)}).tensors["y"].shape == (1, 60)


def test_all_unsupported_nodes_are_listed_at_once_by_their_own_names(tmp_path):
    text = """g (float[1,1,4,4] x) => (float[] y) {
        r = Relu(x)
        [blur] a = Resize<mode = "cubic">(r, , twice)
        [novel] b = Relu<leak = 0.5>(r)
        [mine] c = own.Relu(r)
        s = Sum(a, b, c)
        [after] y = Det(s)
    }"""
    problems = flow.inspect(save(tmp_path, text, twice=[1, 1, 2.0, 2])).unsupported
    causes = {"blur": "cubic", "novel": "leak", "mine": "own", "after": "Det"}
    assert len(problems) == len(causes)
    for problem, (name, cause) in zip(problems, causes.items(), strict=True):
        assert f"node {name}:" in problem and cause in problem
    assert "--until r" in problems[0]


def test_an_operator_of_an_old_opset_is_refused_only_if_it_has_changed(tmp_path):
    text = "g (float[1,2] x) => (float[1,2] y) { r = Relu(x) y = PRelu(r, slope) }"
    (problem,) = flow.inspect(save(tmp_path, text, 6, slope=[0.1, 0.2])).unsupported
    assert "PRelu" in problem and "opset 6" in problem


def test_nodes_may_come_in_any_order_but_not_in_a_cycle(tmp_path):
    text = "g (float[1,2] x) => (float[1,2] y) { y = Neg(r) r = Relu(%s) }"
    assert in_float(save(tmp_path, text % "x"), X).tolist() == [[[0, -3]]]
    with pytest.raises(InputError, match="reads r, which nothing before it makes"):
        readers.read(save(tmp_path, text % "y"))


def test_functions_are_expanded_with_their_attributes(tmp_path):
    text = """g (float[1,2] x) => (float[1,2] y) { a = own.Leak<slope = 0.5>(x) y = own.Leak(a) }
        <domain: "own", opset_import: ["": 13]>
        Leak <slope: float = 0.25> (u, top) => (v) {
            a = LeakyRelu<alpha: float = @slope>(u)
            v = Clip(a, , top)
        }"""
    assert in_float(save(tmp_path, text), X).tolist() == [[[-0.25, 3]]]


@pytest.mark.parametrize("body", ["v = own.F(u)", "w = own.F(u) v = own.F(w)"])
def test_functions_that_never_end_are_refused(tmp_path, body):
    text = f"""g (float[1,2] x) => (float[1,2] y) {{ y = own.F(x) }}
        <domain: "own", opset_import: ["own": 1]> F (u) => (v) {{ {body} }}"""
    with pytest.raises(InputError, match="limit"):
        readers.read(save(tmp_path, text))


def test_a_branch_on_a_shape_is_taken_and_one_on_data_is_unsupported(tmp_path):
    text = """g (float[1,2] x) => (float[1,2] y) {
        %s
        y = If(c) <then_branch = t () => (float[] u) { u = Neg(x) },
            else_branch = e () => (float[] u) { u = Relu(x) }>
    }"""
    for count, expected in ((2, [2, -3]), (3, [0, 3])):
        path = save(tmp_path, text % "n = Size(x) c = Equal(n, count)", count=count)
        assert in_float(path, X).tolist() == [[expected]]
    path = save(tmp_path, text % "m = ReduceMax(x) c = Less(m, zero)", zero=0.0)
    (problem,) = flow.inspect(path).unsupported
    assert "If" in problem and "condition" in problem


def test_weights_among_the_inputs_are_constants(tmp_path):
    text = "g (float[1,2] x, float[2] w) => (float[1,2] y) { y = Mul(x, w) }"
    assert readers.read(save(tmp_path, text, w=[1.0, 2.0])).inputs == ("x",)


def test_integers_at_the_ports_stand_for_themselves(tmp_path):
    text = """g (uint8[1,3] x) => (int32[1] y) {
        f = Cast<to = 1>(x) n = Neg(f) a = ArgMax<axis = 1, keepdims = 0>(n) y = Cast<to = 6>(a)
    }"""
    x = np.array([[200.0, 7, 255], [0, 1, 2]])
    assert flow.run(save(tmp_path, text), x).outputs["y"].ravel().tolist() == [1, 0]


def test_half_precision_is_read(tmp_path):
    parsed = model("g (float16[1,2] x) => (float16[1,2] y) { y = Mul(x, w) }", w=np.float16([0.5]))
    onnx.save(parsed, tmp_path / "half.onnx")
    assert in_float(tmp_path / "half.onnx", X).tolist() == [[[-1, 1.5]]]
