"""Lowering and the reference against the expected codes of the shared cases."""

import numpy as np
import pytest
from cases import FAULTS, arrays, folders, shared

from nnef_fpga import flow
from nnef_fpga.flow.nnef import read
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import dump, lower, survey
from nnef_fpga.quant.reference import evaluate, from_frames

MLPERF = folders("models/mlperf-tiny")
CASES = [
    *folders("conformance/core"),
    *folders("conformance/wide"),
    *MLPERF,
    "models/exporters/tflite-mix-int8",
    "models/exporters/tflite-legacy-uint8",
]


def allowed_difference(name):
    return int(name.startswith("softmax"))


@pytest.mark.parametrize("case", CASES)
def test_codes_are_the_expected_ones(case):
    folder = shared(case)
    expected = arrays(folder / "expected.npz")
    network = lower(read(folder), until=list(expected))
    streams = evaluate(network, arrays(folder / "input.npz"))
    for view in network.outputs:
        codes = from_frames(view, streams[view.stream.name])
        assert codes.shape == expected[view.name].shape
        assert np.abs(codes - expected[view.name]).max() <= allowed_difference(view.name)
    read_streams = {stream.name for layer in network.layers for stream in layer.inputs}
    read_streams |= {view.stream.name for view in network.outputs}
    for layer in network.layers:
        assert layer.name in read_streams
        assert layer.output.low <= streams[layer.name].min()
        assert layer.output.high >= streams[layer.name].max()


@pytest.mark.parametrize("case", MLPERF)
def test_dump_gives_every_formatted_tensor_of_the_trace(case):
    folder = shared(case)
    if not (folder / "trace.npz").exists():
        pytest.skip(f"{case} has no trace")
    graph = read(folder)
    first = {name: codes[:1] for name, codes in arrays(folder / "input.npz").items()}
    dumped = dump(graph, first)
    for name, codes in arrays(folder / "trace.npz").items():
        if graph.tensors[name].format is not None and codes.dtype.kind == "i":
            assert dumped[name].shape == codes.shape
            assert np.abs(dumped[name] - codes).max() <= allowed_difference(name), name


def test_a_channels_last_model_loses_its_transposes():
    def outline(case):
        layers = lower(read(shared(f"models/mlperf-tiny/{case}"))).layers
        return [(type(layer), layer.inputs, layer.output) for layer in layers]

    assert outline("kws-unoptimized") == outline("kws")


def test_a_residual_network_has_one_layer_for_each_computation():
    layers = lower(read(shared("models/mlperf-tiny/resnet8"))).layers
    kinds = [type(layer) for layer in layers]
    assert [kinds.count(kind) for kind in (net.Conv, net.Add, net.GlobalPool)] == [10, 3, 1]
    assert len(layers) == 15
    assert all(isinstance(layer.rounding, net.Linear) for layer in layers[:-1])


@pytest.mark.parametrize("case", CASES)
def test_survey_finds_no_problem_without_data(case):
    assert survey(read(shared(case), data=False)).problems == ()


def test_survey_counts_the_work():
    found = survey(read(shared("models/mlperf-tiny/resnet8"), data=False))
    assert found.macs == 12_501_632
    assert [row.name for row in found.rows[:3]] == ["external1", "conv1", "relu1"]


def test_inverted_scales_are_named():
    with pytest.raises(InputError, match="inverted: input has 255"):
        lower(read(shared("models/exporters/nnef-tools-quantize-plain-u8")))


def test_a_float_model_is_pointed_to_quantize():
    graph = read(shared("models/exporters/onnx-plain"))
    with pytest.raises(
        InputError, match=r"graph.nnef:\d+: input has no format.*nnef-fpga quantize"
    ):
        lower(graph)
    problems = survey(graph).problems
    assert {problem.kind for problem in problems} == {"format"}
    assert len(problems) > 3


def test_no_difference_spreads_from_a_min_max_filter():
    folder = FAULTS / "min-max"
    codes = flow.run(folder / "m", folder / "x.npy", codes=True).outputs["y"]
    assert codes.ravel().tolist() == np.load(folder / "want.npy").ravel().tolist()
