"""Every conformance case, from the model's files to the simulated hardware's codes."""

import numpy as np
import pytest
from cases import arrays, folders, shared
from command_line import SMALL, cli, cli_json


@pytest.mark.slow
@pytest.mark.parametrize("name", [*folders("conformance/core"), *folders("conformance/wide")])
def test_run_and_simulate_give_the_expected_codes(tmp_path, name):
    case = shared(name)
    samples = "--input", case / "input.npz", "--codes"
    cli("run", case, *samples, "-o", tmp_path / "run.npz")
    reference, expected = arrays(tmp_path / "run.npz"), arrays(case / "expected.npz")
    assert reference.keys() == expected.keys()
    for key, codes in expected.items():
        assert reference[key].shape == codes.shape
        assert (reference[key] == codes).all()

    predicted = cli_json("build", case, "-o", tmp_path / "build", *SMALL)
    for stall in (0.5, 0):
        words = *samples, "--stall", stall, "-o", tmp_path / "hardware.npz"
        simulated = cli_json("simulate", tmp_path / "build", *words)
        assert simulated["mismatches"] == 0
        np.testing.assert_equal(arrays(tmp_path / "hardware.npz"), reference)
    interval = pytest.approx(simulated["interval_cycles"], rel=0.01, abs=1)
    assert predicted["interval_cycles"] == interval
