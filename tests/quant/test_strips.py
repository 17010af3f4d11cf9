import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from cases import shared
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.flow import nnef
from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames
from nnef_fpga.quant.strips import cut, widths


class Builder:
    """Layers without rounding, so that any wrong column shows in the outputs."""

    def __init__(self, width, seed=0):
        self.rng = np.random.default_rng(seed)
        self.input = net.Stream("input", 2, width, 2, -128, 127)
        self.layers = []

    def add(self, kind, inputs, *fields, **extents):
        output = replace(inputs[0], name=f"layer{len(self.layers)}", **extents)
        self.layers.append(kind(tuple(inputs), output, *fields))
        return output

    def conv(self, x, size=3, stride=1, dilation=1, before=1, after=1):
        window = net.Window((1, size), (1, stride), (1, dilation), (0, before))
        width = (x.width + before + after - (size - 1) * dilation - 1) // stride + 1
        weights = self.rng.integers(1, 4, (x.channels, 1, size, x.channels))
        return self.add(net.Conv, [x], window, np.full(x.channels, 5), None, weights, width=width)

    def resample(self, x, columns):
        rows, fill = np.arange(x.height), np.full(x.channels, 7)
        return self.add(net.Resample, [x], rows, np.asarray(columns), fill, width=len(columns))

    def network(self, *outputs):
        def view(stream):
            frame = (stream.height, stream.width, stream.channels)
            return net.View(stream.name, (1, *frame), None, stream, frame, (0, 1, 2))

        inputs = (view(self.input),)
        return net.IntegerNetwork(inputs, tuple(map(view, outputs)), tuple(self.layers))

    def step(self, x, kind):
        rng, columns = self.rng, np.arange(x.width)
        before, after = rng.integers(0, 4, 2).tolist()
        factor = int(rng.integers(2, 4))
        if kind in ("conv", "strided"):
            size, dilation = rng.integers(1, [5, 3]).tolist()
            stride = factor if kind == "strided" else 1
            return self.conv(x, size, stride, dilation, before - 1, after - 1)
        if kind in ("edge", "reflect", "symmetric"):
            return self.resample(x, np.pad(columns, (before, after), kind))
        if kind == "crop":
            return self.resample(x, columns[before : x.width - after : factor - 1])
        if kind == "upsample":
            return self.resample(x, columns.repeat(factor))
        if kind == "insert zeros":
            spread = np.full((x.width - 1) * factor + 1, -1)
            spread[::factor] = columns
            return self.resample(x, np.pad(spread, (before, after), constant_values=-1))
        if kind == "sub-pixel":
            joined = self.add(net.Concat, [x, self.conv(x)], channels=2 * x.channels)
            return self.add(net.Reshape, [joined], width=2 * x.width, channels=x.channels)
        if kind == "sub-pixel rows":
            phases = [self.conv(x, 2, before=0) for _ in range(2 * factor)]
            joined = self.add(net.Concat, phases, channels=len(phases) * x.channels)
            line = self.add(net.Reshape, [joined], width=len(phases) * x.width, channels=x.channels)
            order = np.arange(line.width).reshape(x.width, 2, factor).transpose(1, 0, 2)
            bands = self.resample(line, order.ravel())
            return self.add(net.Reshape, [bands], height=2 * x.height, width=factor * x.width)
        if kind == "skip":
            small = self.conv(x, stride=2)
            large = self.resample(small, columns // 2)
            return self.add(net.Add, [x, large], np.ones((2, x.channels), np.int64), None)
        if kind == "constant":
            codes = np.full((x.height, x.width, x.channels), 3)
            constant = replace(x, name=f"constant{len(self.layers)}")
            self.layers.append(net.Constant((), constant, codes))
            return self.add(net.Extremum, [constant, x], "max")
        assert kind == "position"
        scales = np.ones(x.width, np.int64)
        scales[:before], scales[x.width - after :] = 2, 3
        ones = np.ones(x.height, np.int64)
        return self.add(net.PositionScale, [x], np.zeros(x.channels, np.int64), ones, scales, None)


KINDS = ["conv", "strided", "edge", "reflect", "symmetric", "crop", "upsample", "insert zeros"]
KINDS += ["sub-pixel", "sub-pixel rows", "skip", "constant", "position"]


def assert_exact(network, width):
    narrow, strips = cut(network, width)
    (view,) = network.inputs
    stream = view.stream
    image = np.random.default_rng(1).integers(
        -128, 128, (1, stream.height, stream.width, stream.channels)
    )
    assert (strips.starts[0], strips.starts[-1] + width) == (0, stream.width)
    frames = np.concatenate([image[:, :, start : start + width] for start in strips.starts])
    whole, parts = (
        evaluate(network, {view.name: from_frames(view, image)}),
        evaluate(narrow, {view.name: frames}),
    )
    for layer in narrow.layers:
        assert parts[layer.name].shape[2] == layer.output.width
    for output in network.outputs:
        name, pieces = output.stream.name, strips.pieces[output.name]
        joined = np.zeros_like(whole[name][0])
        for frame, piece in zip(parts[name], pieces, strict=True):
            kept = frame[:, piece.source : piece.source + piece.columns]
            joined[:, piece.target : piece.target + piece.columns] = kept
        assert (joined == whole[name][0]).all()
    return strips


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.integers(300, 340), st.lists(st.sampled_from(KINDS), min_size=1, max_size=3), st.integers(0)
)
def test_strips_change_no_code(width, kinds, seed):
    builder = Builder(width, seed)
    streams = [builder.input]
    for kind in kinds:
        streams.append(builder.step(streams[-1], kind))
    network = builder.network(*streams[1:][-2:])
    found = widths(network)
    for width in (found[0], found[len(found) // 2], found[-1]):
        assert_exact(network, width)


@pytest.mark.slow
def test_the_overlap_is_what_the_receptive_field_needs():
    builder = Builder(1920)
    x = builder.input
    for _ in range(4):
        x = builder.conv(x)
    network = builder.network(x)
    found = widths(network)
    assert found[:3] == [964, 646, 486]
    assert [assert_exact(network, width).count for width in found[:3]] == [2, 3, 4]
    assert all(wider > narrower for wider, narrower in pairwise(found))


def test_any_width_is_exact_or_refused():
    builder = Builder(45)
    network = builder.network(builder.step(builder.step(builder.input, "skip"), "reflect"))
    accepted = []
    for width in range(1, 50):
        try:
            strips = assert_exact(network, width)
        except InputError as error:
            assert f"be {width} columns" in str(error) and "total stride, 2" in str(error)
        else:
            accepted.append(width)
            assert all(start % 2 == 0 for start in strips.starts)
    assert accepted == list(range(accepted[0], 45, 2)) and accepted[0] < 15


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (lambda b, x: b.add(net.GlobalPool, [x], "sum", None, height=1, width=1), "global pool"),
        (lambda b, x: b.add(net.State, [x], np.zeros((2, 16, 2))), "keeps state"),
        (lambda b, x: b.add(net.Reshape, [x], height=1, width=1, channels=64), "flattens"),
        (lambda b, x: b.add(net.Reshape, [x], height=4, width=8), "across the image's rows"),
        (lambda b, x: b.resample(x, np.arange(16)[::-1]), "columns alike"),
        (lambda b, x: b.conv(x, size=33, before=16, after=16), "whole width"),
    ],
)
def test_a_model_that_cannot_be_cut_is_told_why(last, reason):
    builder = Builder(16)
    network = builder.network(last(builder, builder.conv(builder.input)))
    with pytest.raises(InputError, match=reason):
        widths(network)


def test_a_lowered_deconvolution_is_cut(tmp_path):
    model = shutil.copytree(shared("conformance/wide/encoder_decoder"), tmp_path / "model")
    text = (model / "graph.nnef").read_text()
    (model / "graph.nnef").write_text(text.replace("8, 8]", "8, 50]"))
    network = lower(nnef.read(model))
    assert all(assert_exact(network, width).count > 1 for width in widths(network))
