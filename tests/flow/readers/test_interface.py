"""A model's own names, shapes and state, and what cannot run, as the commands show them."""

import re
import shlex

import numpy as np
import pytest
from cases import arrays
from command_line import cli, cli_json
from numpy.lib.stride_tricks import sliding_window_view
from onnx_text import decibels, in_float, save
from tflite_files import Net, litert

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.flow.readers.tflite import tensor_names

IN, MIDDLE, OUT = "serving_default_in:0", "net/conv;net/bias, <b>&$x", 'file"\u732b'
CODES = {"dtype": "i1", "scale": 0.125}


def image_model(folder, signature=None, shape=(1, 4, 6, 3)):
    net, rng = Net(), np.random.default_rng(0)
    x = net.input(shape, name=IN, shapeSignature=signature, **CODES)
    weights = net.constant(rng.integers(-9, 9, (2, 3, 3, 3), "i1"), scale=0.02)
    y = [net.tensor(name=MIDDLE, **CODES)]
    x = net.op("CONV_2D", [x, weights, -1], y, "Conv2D", strideH=1, strideW=1)
    net.op("RELU", [x], [net.tensor(name=OUT, **CODES)])
    return net.save(folder)


def samples(*shape):
    return np.random.default_rng(1).integers(-20, 20, shape) * 0.125


def test_names_and_layouts_are_the_models_also_after_convert(tmp_path):
    source = image_model(tmp_path)
    np.savez(tmp_path / "in.npz", **{IN: samples(2, 4, 6, 3)})
    cli("convert", source, "-o", tmp_path / "nnef")
    results = []
    for model in (source, tmp_path / "nnef"):
        words = "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
        cli("run", model, *words, "--until", f"{MIDDLE},{OUT}")
        results.append(arrays(tmp_path / "out.npz"))
    assert {name: x.shape for name, x in results[0].items()} == dict.fromkeys(
        (MIDDLE, OUT), (2, 4, 6, 2)
    )
    np.testing.assert_equal(*results)


@pytest.mark.slow
def test_a_build_keeps_the_names_simulates_and_rebuilds_from_its_own_model(tmp_path):
    source, x = image_model(tmp_path), samples(2, 4, 6, 3)
    built = flow.build(source, tmp_path / "a", board="pynq-z2", fps=1000)
    again = flow.build(built, tmp_path / "b", board="pynq-z2", plan=built.path / "plan.json")
    assert again.summary.design_hash == built.summary.design_hash
    report = (built.path / "report.html").read_text("utf-8")
    assert IN in report and "<b>&$x" not in report
    simulated = flow.simulate(built, {IN: x})
    assert simulated.mismatches == 0
    np.testing.assert_equal(simulated.outputs, flow.run(source, x).outputs)


def test_names_that_are_absent_or_repeated_become_distinct(tmp_path):
    net = Net()
    first = net.tensor(name="x")
    x = net.op("NEG", [net.input((1, 2), name="x")], [first])
    x = net.op("NEG", [x], [net.tensor(name="")])
    net.op("NEG", [x], [net.tensor(name="tensor_2")])
    path = net.save(tmp_path)
    assert tensor_names(path) == ["tensor_0", "x", "tensor_2_", "tensor_2"]
    assert set(readers.read(path).tensors) == set(tensor_names(path))


def test_open_extents_are_asked_for_and_an_open_batch_is_one(tmp_path):
    path = image_model(tmp_path, [-1, -1, -1, 3], (1, 1, 1, 3))
    assert f'--shape "{IN}=1x?x?x3"' in cli_json("inspect", path, status=2)["error"]
    assert cli_json("inspect", path, "--shape", f"{IN}=1x5x7x3")["outputs"] == {OUT: [1, 5, 7, 2]}
    assert cli_json("inspect", image_model(tmp_path, [-1, 4, 6, 3]))["inputs"] == {IN: [1, 4, 6, 3]}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (f"{IN}=1x5x6x3", "only fixes open extents"),
        (f"{IN}=1x0x6x3", "has no items"),
        ("serving_default_in=1x4x6x3", f"Did you mean {IN}"),
        ("1x4x6x3", "cannot read"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(tmp_path, shape, message):
    source = image_model(tmp_path)
    for model in (source, flow.convert(source, tmp_path / "nnef").path):
        assert message in cli_json("inspect", model, "--shape", shape, status=2)["error"]


def with_unsupported_nodes(folder):
    net = Net()
    x = net.input((1, 4), name="x", **CODES)
    a, b = (net.op("RELU", [x], [net.tensor((1, 4), name=n, **CODES)]) for n in ("a;1", "b"))
    pair = [net.tensor(name="boxes"), net.tensor(name="scores")]
    boxes = net.op("RESHAPE", [net.op("Decoder", [a], pair), [2, 5]])
    unique = net.op("UNIQUE", [boxes], [net.tensor(name="unique")])
    net.graph.outputs = [unique, net.op("GATHER", [b, a], [net.tensor((1, 1, 4), name="picked")])]
    return net.save(folder)


@pytest.mark.parametrize("side", [2, 5])
def test_a_shape_that_a_later_layer_cannot_take_is_not_called_damage(tmp_path, side):
    body = "c = Conv(x, filter) f = Flatten(c) y = MatMul(f, w)"
    text = f"g (float[1,1,H,W] x) => (float[] y) {{ {body} }}"
    path = save(tmp_path, text, filter=np.ones((1, 1, 3, 3)), w=np.ones((4, 2)))
    message = cli("inspect", path, "--shape", f"x=1x1x{side}x{side}", status=2).stderr
    assert "--shape" in message and "damaged" not in message


def test_every_unsupported_node_is_listed_once_with_an_until_that_works(tmp_path):
    path = with_unsupported_nodes(tmp_path)
    found = cli_json("inspect", path, status=2)
    nodes = [re.match(r"model.tflite: (.*?) is not", line)[1] for line in found["unsupported"]]
    assert nodes == [
        "operator 2: boxes (Decoder)", "operator 4: unique (UNIQUE)", "operator 5: picked (GATHER)",
    ]  # fmt: skip
    for line in found["unsupported"]:
        cli("inspect", path, *shlex.split(line.partition("To stop before it: ")[2]))
    assert found["until"] == ["a;1", "b"]
    assert flow.convert(path, tmp_path / "nnef", until=found["until"]).outputs.keys() == {
        "a;1",
        "b",
    }


@pytest.mark.parametrize("command", ["run", "convert", "build"])
def test_other_commands_refuse_all_of_them_at_once(tmp_path, command):
    given = samples(1, 4) if command == "run" else tmp_path / "out"
    board = {"board": "pynq-z2"} if command == "build" else {}
    with pytest.raises(flow.InputError, match=r"(?s)Decoder.*UNIQUE.*GATHER.*all: --until 'a;1,b'"):
        getattr(flow, command)(with_unsupported_nodes(tmp_path), given, **board)
    assert not (tmp_path / "out").exists()


def accumulator(folder):
    net = Net()
    x, h = (net.input((1, 4), name=name, **CODES) for name in ("x", "h_in"))
    total = net.op("ADD", [x, h], [net.tensor((1, 4), name="h_out", **CODES)], "Add")
    net.graph.outputs = [total, net.op("RELU", [total], [net.tensor(name="y", **CODES)])]
    return net.save(folder)


def test_state_that_passes_through_ports_stays_inside(tmp_path):
    path, x, state = accumulator(tmp_path), samples(5, 4), {"h_in": "h_out"}
    kept = flow.run(path, x, state=state)
    np.testing.assert_equal(kept.outputs, {"y": np.maximum(x.cumsum(0), 0)})
    assert "--reset-state" in kept.notes[0]
    assert flow.inspect(path, state=state).notes == kept.notes
    converted = flow.convert(path, tmp_path / "nnef", state=state)
    np.testing.assert_equal(flow.run(converted, x).outputs, kept.outputs)
    np.testing.assert_equal(
        flow.run(path, x, state=state, until="h_out").outputs["h_out"], x.cumsum(0)
    )
    for model, options in ((path, {"state": state}), (converted, {})):
        fresh = flow.run(model, x, reset_state=True, **options)
        np.testing.assert_equal(fresh.outputs, {"y": np.maximum(x, 0)})
        assert fresh.notes == ()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["h_out=h_in"], "h_out, which is no input"),
        (["h_in=z"], "z, which is no output"),
        (["h_in"], "cannot read"),
        (["h_in=h_out", "--state", "x=y"], "leaves the model no input"),
    ],
)
def test_a_state_that_makes_no_sense_is_refused(tmp_path, words, message):
    path = accumulator(tmp_path)
    assert message in cli_json("inspect", path, "--state", *words, status=2)["error"]


def test_a_float_variable_between_quantizers_needs_no_calibration(tmp_path):
    net = Net()
    x = net.input((1, 4), name="x", **CODES)
    variable = net.op("VAR_HANDLE", [], [net.tensor(dtype="RESOURCE")], "VarHandle", sharedName="v")
    start = Net(net.model)
    own = start.op("VAR_HANDLE", [], [start.tensor(dtype="RESOURCE")], "VarHandle", sharedName="v")
    start.op("ASSIGN_VARIABLE", [own, np.zeros((1, 4), "f4")], [])
    start.graph.outputs = []
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    before = net.op("READ_VARIABLE", [variable], [net.tensor((1, 4))])
    before = net.op("QUANTIZE", [before], [net.tensor(**CODES)])
    net.op("ASSIGN_VARIABLE", [variable, net.op("DEQUANTIZE", [x])], [])
    net.op("SUB", [x, before], [net.tensor(name="y", **CODES)], "Sub")
    path, x = net.save(tmp_path), samples(5, 4)
    assert np.array_equal(flow.run(path, x).outputs["y"], litert(path, {"x": x})["y"][:, 0])


@pytest.mark.parametrize("least", [-np.inf, np.finfo("f4").min])
@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_max_pool_that_is_padded_with_the_least_float_can_be_quantized(tmp_path, format, least):
    x = np.random.default_rng(0).normal(size=(12, 1, 6, 6, 6))
    if format == "onnx":
        body = """p = Pad(x, pads, least)
            y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [0, 1, 0, 0]>(p)"""
        text = f"g (float[1,6,6,6] x) => (float[] y) {{ {body} }}"
        path = save(tmp_path, text, pads=[0, 0, 1, 0, 0, 0, 2, 1], least=float(least))
        padded = np.pad(x, [(0, 0)] * 3 + [(1, 2), (1, 1)], constant_values=least)
        wanted = sliding_window_view(padded, (3, 3), (3, 4))[..., ::2, ::2, :, :].max((5, 6))
    else:
        net, pairs = Net(), [[0, 0], [1, 2], [0, 1], [0, 0]]
        padded = net.op("PADV2", [net.input((1, 6, 6, 6), name="x"), pairs, np.float32(least)])
        window = dict(padding=1, strideH=2, strideW=2, filterHeight=3, filterWidth=3)
        net.op("MAX_POOL_2D", [padded], [net.tensor(name="y")], "Pool2D", **window)
        path = net.save(tmp_path)
        wanted = litert(path, {"x": x})["y"]
    assert np.allclose(in_float(path, x).reshape(wanted.shape), wanted)
    assert decibels(flow.run(flow.quantize(path, x, tmp_path / "q"), x).outputs["y"], wanted) > 30
