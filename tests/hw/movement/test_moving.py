"""The layers that move codes and change none."""

from dataclasses import replace

import numpy as np
import pytest
from block_bench import check_circuit, layer_reference, random_codes
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.hw.movement.concat import ConcatCircuit
from nnef_fpga.hw.movement.constant import ConstantCircuit, StateCircuit
from nnef_fpga.hw.movement.resample import ResampleCircuit, crop_first
from nnef_fpga.hw.movement.reshape import ReshapeCircuit
from nnef_fpga.hw.movement.select_channels import SelectChannelsCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Stream

RANGES = st.sampled_from([(-128, 127), (0, 255), (-3, 2), (0, 1), (0, 1000)])
STORAGES = st.sampled_from(["lut", "bram"])


def some_fold(circuit, data):
    cycles = data.draw(st.sampled_from([10**6, circuit.layer.output.pixels * 2]))
    return data.draw(st.sampled_from(list(circuit.folds(cycles)) or list(circuit.folds(10**6))))


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data(), *[st.integers(1, 6)] * 3, RANGES)
def test_reshape(data, first, second, third, limits):
    source = Stream("x", 1, first, second * third, *limits)
    output = Stream("y", third, 1, first * second, *limits)
    circuit = ReshapeCircuit(net.Reshape((source,), output))
    check_circuit(circuit, some_fold(circuit, data), slack=1)
    check_circuit(circuit, Fold(lanes=first, simd=third), slack=1)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 20), RANGES), min_size=1, max_size=5), st.integers(1, 12))
def test_concat(parts, lanes):
    inputs = tuple(Stream(f"x{n}", 1, 2, c, *limits) for n, (c, limits) in enumerate(parts))
    low, high = min(x.low for x in inputs), max(x.high for x in inputs)
    output = Stream("y", 1, 2, sum(x.channels for x in inputs), low, high)
    check_circuit(ConcatCircuit(net.Concat(inputs, output)), Fold(lanes=lanes), slack=1)


@st.composite
def index_lists(draw, size, fill):
    """Slices, pads in each border mode, upsamplings, flips, shuffles, and anything."""
    start = draw(st.integers(0, size - 1))
    base = np.arange(size)
    if draw(st.booleans()):
        base = base[start : draw(st.integers(start + 1, size)) : draw(st.integers(1, 2))]
    margins = draw(st.tuples(st.integers(0, 2), st.integers(0, 2)))
    options = [
        base,
        base[::-1],
        np.repeat(base, draw(st.integers(2, 3))),
        np.r_[base[::2], base[1::2]],
        np.pad(base, margins, draw(st.sampled_from(["edge", "reflect", "symmetric", "wrap"]))),
        np.array(draw(st.lists(st.integers(-fill, size - 1), min_size=1, max_size=8))),
    ]
    if fill:
        padded = np.pad(base, margins, constant_values=-1)
        options += [padded, padded, np.c_[base, np.full_like(base, -1)].ravel()]
    return draw(st.sampled_from(options))


@pytest.mark.slow
@settings(max_examples=50)
@given(st.data(), st.integers(1, 24), RANGES, STORAGES)
def test_select_channels(data, channels, limits, storage):
    group = data.draw(st.sampled_from([n for n in (1, 2, 4) if channels % n == 0]))
    groups = data.draw(index_lists(channels // group, fill=False))
    indices = np.add.outer(groups * group, np.arange(group)).ravel()
    source = Stream("x", 1, 3, channels, *limits)
    output = replace(source, name="y", channels=len(indices))
    circuit = SelectChannelsCircuit(net.SelectChannels((source,), output, indices))
    more = {"buffer": storage, "buffer_pixels": data.draw(st.integers(0, 5))}
    check_circuit(circuit, some_fold(circuit, data).model_copy(update=more), slack=1)


def resample(source, rows, columns, fill):
    output = replace(source, name="y", height=len(rows), width=len(columns))
    return net.Resample((source,), output, np.asarray(rows), np.asarray(columns), np.array(fill))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data(), st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), RANGES, STORAGES)
def test_resample(data, height, width, channels, limits, storage):
    source = Stream("x", height, width, channels, *limits)
    rows, columns = (data.draw(index_lists(size, fill=True)) for size in (height, width))
    fill = data.draw(st.lists(st.integers(*limits), min_size=channels, max_size=channels))
    layer = resample(source, rows, columns, fill)
    fold = Fold(
        lanes=data.draw(st.integers(1, channels)),
        buffer=storage,
        buffer_pixels=data.draw(st.sampled_from([0, 0, 7, 150])),
    )
    codes = random_codes(source, 2, np.random.default_rng(0))
    expected = layer_reference(layer, {"x": codes}, 2)
    for part in crop_first(layer):
        check_circuit(ResampleCircuit(part), fold, slack=1)
        codes = layer_reference(part, {part.inputs[0].name: codes}, 2)
    assert (codes == expected).all()


def test_a_ring_whose_size_is_no_power_of_two_wraps():
    layer = resample(Stream("x", 3, 13, 10, 0, 255), np.repeat(range(3), 2), range(13), [0] * 10)
    check_circuit(ResampleCircuit(layer), Fold(lanes=1), slack=1)


@pytest.mark.parametrize(
    ("indices", "rows_held"),
    [
        (lambda size: np.pad(np.arange(size), 3, constant_values=-1), 0),
        (lambda size: np.arange(5, size - 9, 2), 0),
        (lambda size: np.repeat(np.arange(size), 2), 1),
        (lambda size: np.pad(np.arange(size), 1, "reflect"), 3),
    ],
)
def test_a_large_image_needs_few_rows_and_little_logic(indices, rows_held):
    layer = resample(Stream("x", 270, 480, 1, 0, 255), indices(270), indices(480), [0])
    circuit = ResampleCircuit(layer)
    fold = max(circuit.folds(10**9), key=lambda fold: fold.buffer == "bram")
    assert fold.buffer_pixels <= rows_held * 500
    assert circuit.resources(fold).lut < 300


@pytest.mark.slow
@settings(max_examples=16)
@given(st.sampled_from([(1, 1, 1), (1, 1, 5), (1, 3, 5), (2, 3, 5)]), st.integers(1, 5), STORAGES)
def test_constant_and_state(piece, lanes, storage):
    output = Stream("y", 2, 3, 5, -100, 100)
    codes = np.broadcast_to(np.random.default_rng(0).integers(-100, 100, piece), (2, 3, 5))
    fold = Fold(lanes=lanes, weights=storage, buffer=storage)
    check_circuit(ConstantCircuit(net.Constant((), output, codes)), fold, slack=1)
    source = replace(output, name="x", low=-7, high=7)
    check_circuit(StateCircuit(net.State((source,), output, codes)), fold)
