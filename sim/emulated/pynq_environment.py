"""A Python of its own with the real `pynq`, whose pydantic 1 cannot live beside ours."""

import hashlib
import os
import sys
from pathlib import Path

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools

_CONDA = ("python 3.10.*", "pip", "wheel", "setuptools <70")
# pynq, NumPy and Matplotlib are those of the PYNQ 3.0.1 image.
_PIP = (
    "pynq==3.0.1",
    "pynqmetadata==0.1.2",
    "pynqutils==0.1.1",
    "pydantic==1.9.1",
    "pycparser<3",
    "numpy==1.21.5",
    "matplotlib==3.5.1",
    "matplotlib-inline==0.1.6",
    "pyparsing<3.1",
    "ipykernel<7",
    "jupyterlab>=4,<5",
)


def require(progress: tools.Progress = tools.to_stderr) -> Path:
    """The environment's `bin` folder, after installing it into the user's cache if need be."""
    if sys.platform != "linux":
        raise InputError("pynq needs Linux. On Windows, run this command under WSL2.")
    digest = hashlib.sha256(" ".join(_CONDA + _PIP).encode()).hexdigest()[:8]
    prefix = tools.cache_dir() / "tools" / f"pynq-{digest}"
    with tools.cached_folder(prefix) as empty:
        if empty:
            progress(f"Installing Python 3.10, pynq and Jupyter into {prefix}")
            tools.install_packages("Python 3.10", _CONDA, prefix)
            pip = ["install", "--no-build-isolation", "--only-binary", "pynqmetadata", *_PIP]
            # A board's name in the environment would make pynq's set-up script build for it.
            clean = ["env", "-u", "BOARD", "-u", "PYTHONPATH", "-u", "PYTHONHOME"]
            tools.run([*clean, prefix / "bin/python", "-s", "-m", "pip", *pip], cwd=prefix)
    return prefix / "bin"


def variables(programs: Path) -> dict[str, str]:
    """For a process in which `python` and `jupyter` are those in `programs`, and see no others."""
    foreign = ("PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "JUPYTER_PATH", "MPLBACKEND")
    return {name: value for name, value in os.environ.items() if name not in foreign} | {
        "PATH": os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)]),
        "PYTHONNOUSERSITE": "1",
        "JUPYTER_PREFER_ENV_PATH": "1",
    }
