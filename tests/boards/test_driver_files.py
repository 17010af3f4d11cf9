"""A damaged `deploy` folder is refused before the driver looks for a board."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tiny_models

from nnef_fpga.boards.driver import Accelerator, AcceleratorError, files
from nnef_fpga.flow.commands.build import build

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("driver")
    model = tiny_models.classifier(root / "model")
    return build(model, root / "build", board="pynq-z2", fps=tiny_models.FPS)


@pytest.fixture
def deploy(built, tmp_path):
    return shutil.copytree(built.deploy, tmp_path / "deploy")


def damaged(value):
    """Copies of a JSON value, each with one part changed or missing."""
    yield from (other for other in (None, -1, "x", [], 1e300) if other != value)
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: changed} for changed in damaged(part))
    elif isinstance(value, list):
        for at, part in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in damaged(part))


def test_any_change_to_the_metadata_is_found(deploy):
    path = deploy / files.METADATA
    whole = json.loads(path.read_text())
    for metadata in damaged(whole):
        # Another hash is found out by the hardware.
        if isinstance(metadata, dict) and metadata.get("design_hash", "") != "":
            metadata = metadata | {"design_hash": whole["design_hash"]}
        if metadata != whole:
            path.write_text(json.dumps(metadata))
            with pytest.raises(AcceleratorError, match=files.METADATA):
                Accelerator(deploy)


def test_metadata_that_an_editor_saved_is_whole(deploy):
    path = deploy / files.METADATA
    whole = files.read_metadata(deploy)
    path.write_text(json.dumps(whole, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert files.read_metadata(deploy) == whole


def saved(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def test_damaged_test_vectors_are_named(deploy):
    path = deploy / files.VECTORS
    whole, (x, y) = path.read_bytes(), np.load(path).values()
    wrong = [(x[:0], y[:0]), (x, y[1:]), (x[:, 0], y), (x / 2, y), (x, y.astype(int) + 300), (1, y)]
    for content in (
        *(whole[:length] for length in (0, 3, 100, len(whole) - 1)),
        whole[:90] + bytes(20) + whole[110:],
        saved(input0=x),
        *(saved(input0=given, output0=expected) for given, expected in wrong),
        None,
    ):
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(AcceleratorError, match=files.VECTORS):
            Accelerator(deploy)


def test_a_damaged_or_missing_timing_record_is_named(deploy):
    metadata = files.read_metadata(deploy)
    record = {"version": 1, "design_hash": metadata["design_hash"], "clock_mhz": 90}
    (deploy / files.BITSTREAM).touch()
    with pytest.warns(UserWarning, match="nothing says that accelerator.bit meets timing"):
        assert files.read_clock_limit(deploy, metadata) == 142.86
    for changes in ({"clock_mhz": 0}, {"clock_mhz": "90"}, {"fmax_mhz": -1}, {"version": 2}):
        (deploy / files.TIMING).write_text(json.dumps(record | changes))
        with pytest.raises(AcceleratorError, match=files.TIMING):
            Accelerator(deploy)


def test_the_shipped_driver_imports_numpy_alone(deploy):
    program = (
        "import sys, numpy; before = set(sys.modules); import accelerator\n"
        "added = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "assert added - sys.stdlib_module_names == {'accelerator', 'nnef_driver'}, added"
    )
    subprocess.run([sys.executable, "-c", program], cwd=deploy, check=True)
