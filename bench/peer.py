"""A dense network through alkaid, and then through the same Yosys and Verilator as ours."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from nnef_fpga.quant.network import Conv, IntegerNetwork, Linear
from nnef_fpga.sim import tools
from nnef_fpga.sim.synthesis.synth import count

_TOP = "peer"
_ADDERS_A_CYCLE = 2  # As in our unrolled layers.


def measure(network: IntegerNetwork, codes: np.ndarray, folder: Path) -> tuple[dict[str, Any], Any]:
    """The figures of alkaid's design, and its simulated outputs for `codes`."""
    from alkaid import codegen, trace

    first = trace.FVArrayInput(codes.shape[1], trace.HWConfig(1, -1, -1))
    x = trace.ops.quantize(first, 1, 7, 0)
    for layer in network.layers:
        assert isinstance(layer, Conv) and isinstance(layer.rounding, Linear)
        x = _rounded(x @ layer.weights[:, 0, 0].T, layer.rounding, trace.ops)
    model = codegen.RTLModel(
        trace.trace(first, x), folder, _TOP, latency_cutoff=_ADDERS_A_CYCLE, ternary_fuse=False
    )
    found = [tools.require(name) for name in ("verilator", "c++")]
    with patch.dict(os.environ, tools.environment(found)):  # It calls them by name.
        model.compile(openmp=False, nproc=1)
    counts = count({path.name: path.read_text() for path in folder.glob("src/**/*.v")}, _TOP)
    keys = "lut", "lut_sites", "carry4", "dsp", "logic_delay_ns"
    figures = {key: getattr(counts, key) for key in keys} | {"latency_cycles": model.latency}
    return figures, model.predict(codes.astype(np.float64))


def _rounded(sums: Any, rounding: Linear, ops: Any) -> Any:
    """alkaid has only slopes that are powers of two. A ReLU is a format without a sign."""
    ((slope, offset, low),) = set(zip(rounding.slope, rounding.offset, rounding.low, strict=True))
    assert offset == Fraction(1, 2)
    scaled = sums * float(slope)
    return ops.quantize(scaled if low else ops.relu(scaled), int(low < 0), 7, 0, "SAT", "RND")
