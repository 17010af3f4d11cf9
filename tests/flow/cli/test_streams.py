"""The command line in a real process, on a system that gets in its way."""

import os
import shlex
import shutil
import subprocess
import sys
import threading

import pytest
from cases import FAULTS
from command_line import cli, contents

from nnef_fpga.flow.cli import terminal

PROGRAM = shlex.join([sys.executable, "-c", "from nnef_fpga.flow.cli import main; main()"])
TINY = FAULTS / "one-logit/m"
TARGET = "--board", "pynq-z2", "--fps", "1000"


def shell(script, cwd=None):
    command = ["bash", "-o", "pipefail", "-c", script.replace("nnef-fpga", PROGRAM)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["boards >/dev/full", "boards --json >&-", "--help >/dev/full"])
def test_results_that_are_lost_are_reported(words):
    done = shell(f"nnef-fpga {words}")
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot write to standard output")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_a_build_outlives_its_reader_and_needs_little_address_space(tmp_path):
    build = shlex.join(["build", str(TINY), *TARGET])
    assert (
        shell(f"ulimit -v 6000000; nnef-fpga {build} -o a 2>&1 <&- | true", tmp_path).returncode
        == 0
    )
    cli("build", TINY, *TARGET, "-o", tmp_path / "b")
    assert contents(tmp_path / "a/rtl") == contents(tmp_path / "b/rtl")


@pytest.mark.slow
def test_folders_may_have_names_that_are_not_utf_8(tmp_path):
    model, folder = (os.fsdecode(name) for name in (b"caf\xe9", b"gr\xf6\xdfe"))
    shutil.copytree(TINY, tmp_path / model)
    build = shlex.join(["nnef-fpga", "build", model, *TARGET, "-o", folder])
    done = shell(f"{build} && nnef-fpga export '{folder}' -o '{model}.json'", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "caf\ufffd" in (tmp_path / folder / "report.html").read_text("utf-8")


def test_in_a_log_a_silent_step_is_repeated(monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0.01)
    repeated = threading.Event()

    def show(line):
        if line.startswith("Planning ("):
            repeated.set()

    with terminal._repeating(show) as progress:
        progress("Planning")
        assert repeated.wait(30)
