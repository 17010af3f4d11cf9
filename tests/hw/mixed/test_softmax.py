from fractions import Fraction

import numpy as np
import pytest
from amaranth import Module
from stream_bench import pump

from nnef_fpga.hw.mixed.softmax import SETTINGS, LoadedSoftmax, SoftmaxUnit
from nnef_fpga.hw.mixed.split import plain_view
from nnef_fpga.quant import network as net
from nnef_fpga.quant.reference import evaluate


def tail(channels, codes, gain, zero_point, *, table=False, top=2**27 - 1):
    x, y = net.Stream("x", 1, 2, channels, *codes), net.Stream("y", 1, 2, channels, -128, 127)
    powers = np.round(top * np.exp(-0.04 * np.arange(x.high - x.low + 1))).astype(np.int64)
    layers = [net.Softmax((x,), y, powers, gain, zero_point)]
    if table:
        entries = np.random.default_rng(0).permutation(256)[None]
        layers.append(net.Table((y,), net.Stream("z", 1, 2, channels, 0, 255), entries))
    return net.IntegerNetwork((plain_view(x),), (plain_view(layers[-1].output),), tuple(layers))


class Configured(SoftmaxUnit):
    def __init__(self, settings):
        super().__init__()
        self._given = SETTINGS.const(settings)

    def elaborate(self, platform):
        m = Module()
        m.submodules.unit = super().elaborate(platform)
        m.d.comb += self.settings.eq(self._given)
        return m


@pytest.mark.parametrize(
    ("network", "pixel_bytes"),
    [
        (tail(11, (-128, 127), Fraction(256), -128), 32),
        (tail(16, (0, 255), Fraction(255.00002), -128, table=True), 16),
        (tail(5, (-8, 7), Fraction(1500.3), -140), 8),
        (tail(1, (-128, 127), Fraction(100), 3), 8),
    ],
)
def test_the_unit_equals_the_reference(network, pixel_bytes):
    loaded, (source,), (result,) = LoadedSoftmax.of(network), network.inputs, network.outputs
    rng, channels = np.random.default_rng(1), source.stream.channels
    codes = rng.integers(source.stream.low, source.stream.high + 1, (2, channels))
    pixels = rng.integers(0, 256, (2, pixel_bytes), np.uint8)
    pixels[:, :channels] = codes & 0xFF
    beats = np.frombuffer(loaded.table() + pixels.tobytes(), "<u8").tolist()
    seen = pump(Configured(loaded.settings(pixel_bytes)), beats, pixel_bytes // 4)
    found = np.array([beat for _, beat in seen], "<u8").view(np.uint8).reshape(2, -1)
    wanted = evaluate(network, {"x": codes[None, None]})[result.name]
    assert found[:, :channels].tolist() == (wanted[0, 0] & 0xFF).tolist()
    assert seen[-1][0] == pytest.approx(loaded.cycles(pixel_bytes), rel=0.02)


def test_what_the_unit_cannot_hold_is_left_to_a_block():
    assert LoadedSoftmax.of(tail(4, (-512, 511), Fraction(256), -128)) is None
    assert LoadedSoftmax.of(tail(5000, (-128, 127), Fraction(256), -128)) is None
    assert LoadedSoftmax.of(tail(4, (-128, 127), Fraction(256), -128, top=2**30)) is None
    assert LoadedSoftmax.of(tail(4, (-128, 127), Fraction(2000), -600)) is None
