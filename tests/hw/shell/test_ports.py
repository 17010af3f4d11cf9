from math import prod
from unittest.mock import patch

import numpy as np
import pytest
from block_bench import check_circuit, random_codes
from hand_design import network_of, port_of
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_bench import pump

from nnef_fpga.boards.board import load_board
from nnef_fpga.flow.planner import plan
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.manifest import Beats
from nnef_fpga.hw.plan import Budget, Fold
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import GlobalPool, Stream
from nnef_fpga.sim.checking.beats import from_beats, to_beats

FRAMES = 3
RANGES = [(-128, 127), (0, 255), (-2, 1), (0, 300), (-(2**20), 2**20), (0, 2**32 - 1)]
PORT_BITS = st.sampled_from([64, 128])
SHAPES = st.tuples(st.sampled_from([1, 2, 4, 6]), st.integers(1, 10), st.sampled_from(RANGES[:4]))


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data(), st.integers(1, 5), st.integers(1, 13), st.sampled_from(RANGES), PORT_BITS)
def test_both_ports_agree_with_the_driver(data, width, channels, limits, bits):
    tensor = Stream("x", 1, width, channels, *limits)
    network, rng = network_of([tensor], [tensor]), np.random.default_rng(0)
    codes = random_codes(tensor, FRAMES, rng)
    packed = port_of(network.inputs, bits).pack({"x": codes}).reshape(-1, bits // 8)
    words = [int.from_bytes(beat.tobytes(), "little") for beat in packed]
    receive, send = circuits(network, port_bits=bits).values()
    for stalls in ((0.4, 0.4), (0, 0)):
        fold = data.draw(st.sampled_from(list(receive.folds(10**6))))
        beats = Beats.of(tensor, fold.lanes)
        unpacked = pump(receive.block(fold), words, FRAMES * beats.per_frame, "port", stalls=stalls)
        assert (
            from_beats(beats, [beat for _, beat in unpacked]).reshape(codes.shape) == codes
        ).all()

        other = data.draw(st.sampled_from(list(send.folds(10**6))))
        given = list(to_beats(Beats.of(tensor, other.simd), codes, rng))
        packed = pump(send.block(other), given, len(words), "i0", stalls=stalls)
        assert [word for _, word in packed] == words

    for circuit, chosen, seen in ((receive, fold, unpacked), (send, other, packed)):
        ends = [cycle + 1 for cycle, _ in seen[len(seen) // FRAMES - 1 :: len(seen) // FRAMES]]
        assert ends[2] - ends[1] == circuit.cycles(chosen)
        assert abs(ends[0] - circuit.cycles(chosen) - circuit.timing(chosen).last_delay) <= 1


@pytest.mark.parametrize(
    ("shape", "cycles"), [((96, 96, 3), 96 * 96), ((1, 1, 640), 80), ((4, 4, 8), 16)]
)
def test_the_fastest_fold_fills_the_port_or_takes_a_pixel_a_cycle(shape, cycles):
    tensor = Stream("x", *shape, -128, 127)
    for circuit in circuits(network_of([tensor], [tensor])).values():
        assert min(map(circuit.cycles, circuit.folds(prod(shape)))) == cycles


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data(), st.lists(SHAPES, min_size=2, max_size=3))
def test_several_outputs_take_turns_as_the_driver_expects(data, shapes):
    tensors = [Stream(f"y{n}", 1, *shape[:2], *shape[2]) for n, shape in enumerate(shapes)]
    network = network_of(tensors[:1], tensors)
    send, rng = circuits(network)["%out"], np.random.default_rng(0)
    fold = data.draw(st.sampled_from(list(send.folds(10**6))))
    codes = {tensor.name: random_codes(tensor, FRAMES, rng) for tensor in tensors}
    words = port_of(network.outputs).pack(codes).view(f"<u{send.layer.code_bits // 8}")
    expected = words[:, : send.layer.output.channels].astype(np.int64)[:, None, None]
    with patch("block_bench.layer_reference", return_value=expected):
        check_circuit(send, fold, inputs=codes, slack=2)


def test_an_image_and_a_vector_leave_with_no_frame_buffer():
    image, vector = Stream("image", 64, 64, 8, -128, 127), Stream("vector", 1, 1, 8, -128, 127)
    network = network_of([image], [image, vector], [GlobalPool((image,), vector, "max", None)])
    budget = Budget(lut=5000, lutram=2000, dsp=0, bram36=100)
    design = plan(network, load_board("pynq-z2"), budget=budget, clock_mhz=100)
    assert design.estimate.interval_cycles < 4200
    assert design.estimate.resources.bram36 == 0


def test_lanes_that_leave_gaps_are_refused():
    tensor = Stream("x", 2, 2, 3, 0, 255)
    with pytest.raises(ValueError, match="lanes must divide 3 channels"):
        circuits(network_of([tensor], [tensor]))["x"].check(Fold(lanes=2))


def test_a_tensor_too_wide_for_the_port_is_refused_by_name():
    tensor = Stream("sums", 1, 1, 1, 0, 2**32)
    with pytest.raises(InputError, match="sums needs 33 bits"):
        circuits(network_of([tensor], [tensor]))
