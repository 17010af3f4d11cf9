"""The reference's ways of saving memory change no code."""

import numpy as np
import pytest
from cases import arrays, shared

from nnef_fpga.flow import nnef
from nnef_fpga.quant import accumulators
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.reference import evaluate, from_frames


@pytest.mark.parametrize("name", ["core/residual_long_skip", "wide/recurrent_state"])
def test_outputs_alone_and_in_pieces_are_the_expected_codes(monkeypatch, name):
    monkeypatch.setattr(accumulators, "_CODES_AT_ONCE", 50)
    case = shared(f"conformance/{name}")
    network, inputs = lower(nnef.read(case)), arrays(case / "input.npz")
    streams = evaluate(network, inputs, outputs_only=True)
    found = {view.name: from_frames(view, streams[view.stream.name]) for view in network.outputs}
    np.testing.assert_equal(found, arrays(case / "expected.npz"))
    assert len(streams) <= 2 < len(evaluate(network, inputs))
