"""Models with expected results: the conformance cases here, and others in `../shared`."""

from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).resolve().parent
SHARED = TESTS.parents[1] / "shared"
FAULTS = TESTS / "faults"


def _located(relative):
    return (TESTS if Path(relative).parts[0] == "conformance" else SHARED) / relative


def shared(relative):
    """The path of something shared; skips the test where it is absent."""
    path = _located(relative)
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def folders(relative):
    """Test parameters for `shared`: each folder in `relative`, or itself if it is absent."""
    found = sorted(path.name for path in _located(relative).glob("*") if path.is_dir())
    return [f"{relative}/{name}" for name in found] or [relative]


def arrays(path):
    with np.load(path) as file:
        return dict(file)
