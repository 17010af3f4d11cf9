"""A build folder whose descriptions are out of range, or disagree, is refused with the entry."""

import json
import shutil
from functools import reduce
from pathlib import Path

import pytest
from cases import FAULTS

from nnef_fpga import flow
from nnef_fpga.flow import report
from nnef_fpga.flow.files import write_files
from nnef_fpga.flow.folder.opened import Folder

RELEASED = Path(__file__).with_name("released")
TEXTS = {name: (RELEASED / name).read_text() for name in ("summary.json", "design.json")}


def edit(folder, name, text, keys, value):
    content = json.loads(text)
    reduce(lambda entry, key: entry[key], keys[:-1], content)[keys[-1]] = value
    (folder / name).unlink()  # Overwriting waits for the disk.
    (folder / name).write_text(json.dumps(content))


def entries(content, keys=()):
    """The keys of each value, but of only one layer."""
    if keys:
        yield keys
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if keys[-1:] != ("layers",) or key == "b":
                yield from entries(value, (*keys, key))


@pytest.mark.slow
@pytest.mark.parametrize("name", TEXTS)
def test_any_wrong_value_is_refused_or_harmless(tmp_path, name):
    folder = shutil.copytree(RELEASED, tmp_path / "build")
    for keys in entries(json.loads(TEXTS[name])):
        for value in (0, -1, 10**400, "other", []):
            edit(folder, name, TEXTS[name], keys, value)
            try:
                report.fragment(Folder(folder))
                flow.export(folder)
            except flow.InputError as error:
                assert ".json: " in str(error)
            else:
                assert value not in (-1, 10**400), keys


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        ("summary.json", ["interval_cycles"], 0, "interval_cycles is 0"),
        ("summary.json", ["usage", "lut"], -5, "usage.lut is out of range"),
        ("summary.json", ["bottleneck"], "z", "is no layer"),
        ("summary.json", ["plan", "layers"], {}, "other names"),
        ("design.json", ["design_hash"], "0" * 32, "not that of summary.json"),
        ("design.json", ["layers", "b", "output", "width"], 99, "another shape"),
        ("design.json", ["layers", "b", "output", "lanes"], 7, "changed after the build"),
    ],
)
def test_the_message_says_what_is_wrong(tmp_path, name, keys, value, message):
    write_files(tmp_path, TEXTS)
    edit(tmp_path, name, TEXTS[name], keys, value)
    with pytest.raises(flow.InputError, match=f"{name}: .*{message}"):
        report.fragment(Folder(tmp_path))


def test_other_spacing_and_line_ends_are_no_edit(tmp_path):
    write_files(tmp_path, TEXTS)
    for name, text in TEXTS.items():
        spaced = json.dumps(json.loads(text), indent=4).replace("\n", "\r\n")
        (tmp_path / name).write_bytes(spaced.encode("utf-8-sig"))
    assert Folder(tmp_path).manifest == Folder(RELEASED).manifest


@pytest.mark.slow
def test_simulate_takes_only_the_builds_own_description_of_its_ports(tmp_path):
    built = flow.build(FAULTS / "one-logit/m", tmp_path, board="pynq-z2", fps=1000)
    name = "deploy/accelerator.json"
    text = (tmp_path / name).read_text()
    assert list(built.codec.inputs) == ["x"]
    for keys in (["inputs", 0, "frame"], ["outputs"], ["checksum"]):
        edit(tmp_path, name, text, keys, [])
        with pytest.raises(flow.InputError, match=r"accelerator\.json: it is damaged"):
            flow.simulate(tmp_path)
