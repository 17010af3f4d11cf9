"""Every Python name that the docs show, or showed in the first release, can be imported."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from nnef_fpga import flow
from nnef_fpga.quant import plugins

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/plugin-example/*.py")]
RELEASED = {
    *(f"flow.{name}" for name in ("build", "run", "simulate", "quantize", "nnef.operations")),
    *(f"hw.block.{name}" for name in ("Circuit", "Resources", "Span", "Timing", "signature")),
    *(f"hw.pipeline.{name}" for name in ("Beat", "PipelineCircuit", "Result")),
    *("hw.logic.registered", "hw.plan.Fold", "quant.errors.InputError", "quant.plugins.Plugin"),
}


def shown_names():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    names = set(re.findall(r"\bnnef_fpga(?:\.\w+)+", text)) - {plugins.GROUP}
    for module, members in re.findall(r"from (nnef_fpga[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{member.split()[0]}" for member in members.split(",")}
    names |= {f"nnef_fpga.flow.{name}" for name in re.findall(r"\bflow\.(\w+)\(", text)}
    return names | {f"nnef_fpga.flow.{name}" for name in flow.__all__}


@pytest.mark.parametrize("name", sorted(shown_names() | {f"nnef_fpga.{n}" for n in RELEASED}))
def test_a_name_can_be_imported(name):
    assert resolve_name(name) is not None


def test_the_source_paths_that_the_docs_show_exist():
    pattern = r"`((?:boards|flow|hw|quant|sim|tests|bench)/[\w/.-]*)`"
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text("utf-8"))}
    assert "hw/block.py" in paths
    assert sorted(path for path in paths if not (ROOT / path).exists()) == []
