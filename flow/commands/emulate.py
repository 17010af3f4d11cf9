"""`emulate`: a build's driver and notebook, on a simulated board."""

import os
from collections.abc import Sequence

from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.deploy import NOTEBOOK
from nnef_fpga.flow.folder.opened import open_folder
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.sim.emulated import launch as simulated


@checked
def emulate(directory: StrPath, command: Sequence[str] = (), progress: Progress = silent) -> int:
    """Runs `command`, by default JupyterLab, in `deploy/`, and returns its exit status.

    There, `python` has the real `pynq`, and its board is the Verilog in `rtl/`.
    """
    folder = open_folder(directory)
    folder.require_shell("emulate")
    if not command:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        command = ["jupyter", "lab", NOTEBOOK, *["--allow-root"] * is_root]
    return simulated.emulate(folder.rtl, folder.manifest, folder.deploy, command, progress)
