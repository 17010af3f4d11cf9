"""Models with expected results, read in place from the `shared` folder beside the checkout."""

from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
FAULTS = Path(__file__).resolve().parent / "faults"


def shared(relative):
    """The path of something shared; skips the test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def folders(relative):
    """Test parameters for `shared`: each folder in `relative`, or itself if it is absent."""
    found = sorted(path.name for path in (SHARED / relative).glob("*") if path.is_dir())
    return [f"{relative}/{name}" for name in found] or [relative]


def arrays(path):
    with np.load(path) as file:
        return dict(file)
