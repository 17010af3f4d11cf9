"""Slow results that several tests share, made once even where pytest has several workers."""

import os

import pytest

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream import programs


def made_once(tmp_path_factory, name, make):
    """A folder that `make` has filled. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with tools.cached_folder(folder) as empty:
        if empty:
            make(folder)
    return folder


def open_tools():
    """nextpnr and Project X-Ray; skips the test where they cannot be had."""
    try:
        return programs.require()
    except InputError as error:
        pytest.skip(str(error))
