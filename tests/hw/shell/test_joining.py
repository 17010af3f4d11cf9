from dataclasses import replace

import numpy as np
import pytest
from block_bench import layer_reference, random_codes
from hand_design import network_of
from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.shell.joining import joinable_pixels, joined_at_the_port
from nnef_fpga.quant.network import Conv, Reshape, Staircase, Stream, Window


@pytest.mark.parametrize(
    ("also_output", "pixels", "cycles"), [(False, 1, 4), (True, 1, 30), (False, 2, 30)]
)
def test_an_image_that_is_only_flattened_comes_at_the_ports_rate(also_output, pixels, cycles):
    image, flat = Stream("x", 5, 6, 1, 0, 255), Stream("y", 1, pixels, 30 // pixels, 0, 255)
    network = network_of([image], [flat, image][: 1 + also_output], [Reshape((image,), flat)])
    receive = circuits(network)["x"]
    assert min(map(receive.cycles, receive.folds(100))) == cycles


def strided(rng, width, stride, size=3, before=1, dilation=1):
    image = Stream("x", 4, width, 2, -128, 127)
    output = Stream("y", 2, -(-width // stride), 2, -(2**20), 2**20)
    window = Window((2, size), (2, stride), (1, dilation), (1, before))
    weights = rng.integers(-127, 128, (2, 2, size, 2))
    return Conv((image,), output, window, rng.integers(-128, 128, 2), None, weights)


@settings(max_examples=60)
@given(st.sampled_from([1, 2, 3, 4, 6]), st.integers(1, 7), st.integers(-2, 5), st.booleans())
def test_joined_pixels_give_the_same_codes(stride, size, before, rounded):
    rng = np.random.default_rng(0)
    layer = strided(rng, 24, stride, size, before)
    if rounded:
        steps = np.sort(rng.integers(-20_000, 20_000, (2, 30)))
        layer = replace(layer, rounding=Staircase(steps, rng.integers(0, 99, (2, 31))))
    network, codes = (
        network_of(layer.inputs, [layer.output], [layer]),
        random_codes(*layer.inputs, 2, rng),
    )
    wanted = layer_reference(layer, {"x": codes}, 2)
    assert joinable_pixels(network) == [n for n in range(1, 7) if stride % n == 0] + [2 * stride]
    for pixels in joinable_pixels(network):
        found = codes.reshape(2, 4, -1, 2 * pixels)
        for each in joined_at_the_port(network, pixels).layers:
            found = layer_reference(each, {each.inputs[0].name: found}, 2)
        assert (found == wanted).all()


@pytest.mark.parametrize(
    ("width", "stride", "dilation", "also_output"),
    [(11, 2, 1, False), (13, 1, 1, False), (12, 2, 2, False), (12, 2, 1, True)],
)
def test_other_images_come_a_pixel_at_a_time(width, stride, dilation, also_output):
    layer = strided(np.random.default_rng(0), width, stride, dilation=dilation)
    outputs = [layer.output, *layer.inputs][: 1 + also_output]
    assert joinable_pixels(network_of(layer.inputs, outputs, [layer])) == [1]


def test_a_single_tap_keeps_the_layers_that_its_reference_has():
    layer = strided(np.random.default_rng(0), 12, 2, size=1)
    layer = replace(layer, window=Window(stride=(2, 2)), weights=layer.weights[:, :1])
    assert joinable_pixels(network_of(layer.inputs, [layer.output], [layer])) == [1]
