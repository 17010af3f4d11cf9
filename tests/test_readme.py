"""The README's examples run, and the manual keeps up with the command line."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import own_files
import pytest
import typer
from command_line import cli

from nnef_fpga import flow
from nnef_fpga.flow.cli import app

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text("utf-8")
MANUAL = (ROOT / "docs" / "cli.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_commands_and_python_examples_run(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "flow" / "demo_model", tmp_path / "flow" / "demo_model")
    own_files.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    lines = [shlex.split(line, comments=True) for line in "".join(blocks("sh")).splitlines()]
    assert {words[0] for words in lines} == {"make", "source", "nnef-fpga"}
    for program, *words in lines:
        if program == "make":  # Only read: these install packages, and one runs this test.
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        elif words[0] == "bitstream":  # It takes minutes, and has tests of its own.
            cli(*words, "--help")
        elif program == "nnef-fpga":
            cli(*words)
    on_the_host, on_the_board = blocks("python")
    exec(on_the_host, {})
    assert re.fullmatch(r"0 \d+ \(300, 10\)\n", capsys.readouterr().out)
    cli("emulate", "out", "--", "python", "-c", on_the_board + "assert logits.shape == (4, 10)")


@pytest.mark.slow
def test_the_demo_is_exact_and_accurate():
    printed = cli("demo").stdout
    assert ": 0 mismatches" in printed and "DSPs" in printed
    assert float(re.search(r"Accuracy: +([\d.]+)%", printed)[1]) > 95


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_the_manual_has_every_option(name):
    section = MANUAL.split(f"### {name}\n")[1].split("\n#")[0]
    options = (each.opts for each in typer.main.get_command(app).commands[name].params)
    assert [opt for opts in options for opt in opts if opt[0] == "-" and opt not in section] == []


def test_the_manual_has_every_function():
    assert [name for name in flow.__all__ if not re.search(rf"{name}[(`]", MANUAL)] == []


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
)
def test_links_lead_somewhere(page):
    text = (ROOT / page).read_text("utf-8")
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([\w./-]+)[#)"]', text)
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
    assert page == "README.md" or page in README
