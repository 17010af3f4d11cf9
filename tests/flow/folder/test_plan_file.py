import json

import pytest

from nnef_fpga.flow.folder.plan_file import plan_text, read_plan
from nnef_fpga.hw.plan import Budget, Fifo, LayerPlan, Plan
from nnef_fpga.quant.errors import InputError

PLAN = Plan(
    board="a // b, ]",
    clock_mhz=100,
    budget=Budget(lut=1, lutram=2, dsp=3, bram36=4),
    layers={"conv1": LayerPlan(pe=4, fifos=(Fifo(depth=8),)), "add#1": LayerPlan()},
)
TEXT = plan_text(PLAN)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace(",\n", ", // it's \"mine\n").encode(),
        ("# größer\n/* a\nb */" + TEXT.replace("}\n  }", "}, # last\n  },")).encode("latin-1"),
    ],
)
def test_a_plan_reads_as_editors_save_it(tmp_path, saved):
    (tmp_path / "plan.json").write_bytes(saved)
    assert read_plan(tmp_path / "plan.json") == PLAN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pe": 4', '"pe": 0', "layers.conv1.pe is 0"),
        ('"pe": 4', '"PE": 4', "layers.conv1.PE is no entry"),
        ('"pe": 4', '"pe": 4, "pe": 2', '"pe" is given twice'),
        ('"depth": 8', '"depth": "deep"', "layers.conv1.fifos.0.depth"),
        ('"clock_mhz": 100.0,', "", "clock_mhz is missing"),
        ('"clock_mhz":', '/*\n*/ "clock_mhz"', "plan.json:5: not valid JSON"),
        ('"clock_mhz":', '/* "clock_mhz":', "not closed"),
        ('"pe": 4', '"pe": 1e999', "plan.json: .*infinity"),
        ('"version": 1', '"version": 2', "version 2"),
    ],
)
def test_an_error_names_its_entry(tmp_path, old, new, message):
    (tmp_path / "plan.json").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_plan(tmp_path / "plan.json")


@pytest.mark.parametrize("field", [n for n, v in dict(LayerPlan()).items() if type(v) is int])
def test_a_huge_number_is_refused_by_its_entry(tmp_path, field):
    plan = PLAN.model_dump(mode="json")
    plan["layers"] = {"c": {field: 10**400}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match=rf"layers\.c\.{field}"):
        read_plan(tmp_path / "plan.json")
