import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The only folder on PATH, beside an empty cache."""
    monkeypatch.setenv("NNEF_FPGA_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


def program(folder, name, says):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\necho '{says}'\n")
    (folder / name).chmod(0o755)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "says", "version"),
    [
        ("verilator", "verilator", "Verilator 5.036 2025-04-27 rev v5.036", "5.036"),
        ("verilator", "verilator", "Verilator 5.006 2023-01-22 rev (Debian 5.006-3)", None),
        ("verilator", "verilator", "no version at all", None),
        ("yosys", "yosys", "Yosys 0.70+12 (git sha1 9f09, c++ 15.3.0)", "0.70"),
        ("yosys", "yosys", "Yosys 0.9 (git sha1 1979e0b)", None),
        ("c++", "g++", "g++ (Ubuntu 9.4.0-1ubuntu1~20.04) 9.4.0", None),
        ("c++", "clang++", "Debian clang version 14.0.6", "14.0.6"),
    ],
)
def test_a_tool_on_path_counts_only_if_it_is_new_enough(path, name, file, says, version):
    program(path, file, says)
    assert getattr(tools.status()[name], "version", None) == version


@pytest.mark.slow
def test_an_install_is_announced_first_and_survives_an_interruption(path, monkeypatch):
    events = []

    def install(name, packages, prefix):
        events.append("install")
        assert not list(prefix.iterdir())
        program(prefix / "bin", name, "Yosys 0.69")
        if len(events) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(tools, "install_packages", install)
    with pytest.raises(KeyboardInterrupt):
        tools.require("yosys", events.append)
    assert str(tools.cache_dir()) in events[0] and tools.find("yosys") is None
    assert tools.require("yosys", events.append).cached
    assert tools.require("yosys", events.append).cached
    assert events.count("install") == 2


def test_one_of_many_fills_a_folder_while_the_others_wait(tmp_path):
    def use(_):
        with tools.cached_folder(tmp_path / "shared") as empty:
            if empty:
                time.sleep(0.05)
                (tmp_path / "shared" / "file").write_text("whole")
        return empty, (tmp_path / "shared" / "file").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(use, range(4))) == [(False, "whole")] * 3 + [(True, "whole")]


def test_a_cache_that_cannot_be_written_says_what_to_set(path):
    tools.cache_dir().write_text("a file")
    with pytest.raises(InputError, match="NNEF_FPGA_CACHE"):
        tools.require("yosys", print)


@pytest.mark.slow
def test_a_cached_tool_finds_its_interpreter_beside_it(path):
    with tools.cached_folder(tools._prefix("verilator")):
        folder = tools._prefix("verilator") / "bin"
        program(folder, "perl", "Verilator 5.052")
        (folder / "verilator").write_text("#!/usr/bin/env perl\n")
        (folder / "verilator").chmod(0o755)
    assert tools.find("verilator").version == "5.052"
