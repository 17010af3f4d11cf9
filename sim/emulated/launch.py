"""Runs a command where `python` has the real `pynq`, on a simulated board."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nnef_fpga import boards
from nnef_fpga.boards import driver
from nnef_fpga.boards.driver.fabric import ports_used
from nnef_fpga.boards.driver.files import read_metadata
from nnef_fpga.boards.handoff import handoff
from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools
from nnef_fpga.sim.emulated import SETTINGS_VARIABLE, pynq_environment
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.harness import Harness, LoadError

_HERE = Path(__file__).parent
_FOREIGN_PLL_MHZ = 1200
"""Not the boot image's, as with Vivado: a driver that does not set the clock gets a wrong one."""


def emulate(
    rtl: Path, manifest: Manifest, deploy: Path, command: Sequence[str], progress: tools.Progress
) -> int:
    """Runs `command` in `deploy`, and returns its exit status."""
    try:
        metadata = read_metadata(deploy)
    except driver.AcceleratorError as error:
        raise InputError(
            f'{deploy}: incomplete or damaged. Run "nnef-fpga build" again.'
        ) from error
    programs = pynq_environment.require(progress)
    if "engine" in metadata:
        library = verilator.engine_library(rtl, progress)
    else:
        library = verilator.shell_library(rtl, manifest, progress)
    try:
        Harness(library, rtl).close()
    except LoadError as error:
        raise InputError(f'{error}. Run "nnef-fpga build" again.') from None

    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        # Only these two of our packages come into view; our libraries would hide pynq's own.
        session = Path(scratch)
        (session / "nnef_fpga").mkdir()
        (session / "nnef_fpga/sim").symlink_to(_HERE.parent)
        (session / "nnef_fpga/boards").symlink_to(Path(boards.__file__).parent)
        shutil.copy(_HERE / "startup.py", session / "sitecustomize.py")
        board = metadata["board"]
        described = handoff(board["family"], metadata["clock_mhz"], _FOREIGN_PLL_MHZ)
        (session / "system.hwh").write_text(described)
        paths = {
            "library": library,
            "rtl": rtl,
            "handoff": session / "system.hwh",
            "session": session,
        }
        settings = board | {name: str(path.absolute()) for name, path in paths.items()}
        settings |= {
            "design_hash": manifest.design_hash,
            "ports": ports_used(metadata),
            "ddr": board["ddr"] | {"shared": "engine" in metadata},
        }
        variables = pynq_environment.variables(programs) | {
            "PYTHONPATH": os.pathsep.join([scratch, str(deploy.absolute())]),
            SETTINGS_VARIABLE: json.dumps(settings),
        }
        progress(f"Starting a simulated {board['name']}; all times and rates are simulated")
        return _run(command, deploy, variables)


def _run(command: Sequence[str], folder: Path, variables: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, cwd=folder, env=variables)
    except OSError as error:
        raise InputError(f"Cannot run {command[0]} in {folder}: {error.strerror}.") from None
    with _passing_on(signal.SIGTERM, process):
        while process.returncode is None:
            # Ctrl-C reaches the command too, which decides whether to end.
            with suppress(KeyboardInterrupt):
                process.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


@contextmanager
def _passing_on(number: int, process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Passes a signal on, so that ending this process leaves no Jupyter server behind."""
    with ExitStack() as stack:
        stack.callback(process.terminate)
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(number, lambda *_: process.send_signal(number))
            stack.callback(signal.signal, number, earlier)
        yield
