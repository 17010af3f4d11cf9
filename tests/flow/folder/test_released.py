"""`released/` holds files of `build_tiled` as the first release wrote them. Never renew them."""

import json
import shutil
from pathlib import Path

import pytest
from cases import FAULTS, shared
from tiny_models import encoder_decoder, write_model

from nnef_fpga.flow import build, nnef, planner, simulate
from nnef_fpga.flow.folder.opened import Folder
from nnef_fpga.flow.folder.plan_file import read_plan
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.target import choose_target
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower

RELEASED = Path(__file__).with_name("released")


def holds(found, stored):
    """Whether every stored value is there, beside any fields added since."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(found, stored, strict=True))
    return found == stored


def stored(name):
    return json.loads((RELEASED / name).read_text())


def test_a_released_build_folder_opens_whole():
    folder = Folder(RELEASED)
    summary = stored("summary.json")
    ddr, _ = summary["board"].pop("ddr"), summary["board"].pop("version")
    assert holds(folder.summary.model_dump(mode="json"), summary)
    assert folder.summary.board.ddr.at(folder.plan.clock_mhz).model_dump() == ddr
    assert holds(folder.manifest.model_dump(mode="json"), stored("design.json"))


@pytest.mark.slow
def test_a_released_plan_builds_as_it_did(tmp_path):
    model = encoder_decoder(tmp_path / "model")
    built = build(model, tmp_path / "build", board="pynq-z2", plan=RELEASED / "plan.json")
    assert holds(built.plan.model_dump(mode="json"), stored("plan.json"))
    assert built.summary.ddr_bytes == stored("summary.json")["ddr_bytes"]
    assert simulate(built.path).mismatches == 0


@pytest.mark.slow
def test_a_released_plan_for_min_max_formats_gains_the_layers_that_it_lacks(tmp_path):
    plan = RELEASED / "min-max-plan.json"
    with pytest.warns(InputWarning, match="planned again"):
        built = build(FAULTS / "min-max/m", tmp_path, board="pynq-z2", plan=plan)
    assert holds(built.plan.budget.model_dump(), stored(plan.name)["budget"])
    assert built.plan.layers.keys() > stored(plan.name)["layers"].keys()


@pytest.mark.slow
def test_only_a_folders_own_unedited_plan_is_made_again_for_other_layers(tmp_path):
    old = shutil.copytree(RELEASED, tmp_path / "old")
    model = write_model(old / "model", (1, 1, 2, 2), {"f": (1, 1, 1, 1)}, {"y": "conv(x, f)"})
    with pytest.warns(InputWarning, match="planned again"):
        built = build(model, tmp_path / "new", board="pynq-z2", plan=old / "plan.json")
    assert holds(built.plan.budget.model_dump(), stored("plan.json")["budget"])
    edited = stored("plan.json")
    edited["layers"]["y"]["pe"] += 1
    (old / "plan.json").write_text(json.dumps(edited))
    with pytest.raises(InputError, match="The plan's entry"):
        build(model, tmp_path / "new", board="pynq-z2", plan=old / "plan.json")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["layers", "shared"])
def test_a_folder_rebuilds_when_its_plan_has_come_to_cost_more_than_its_budget(
    tmp_path, architecture
):
    model = write_model(tmp_path / "m", (1, 16, 4, 4), {"f": (16, 16, 1, 1)}, {"y": "conv(x, f)"})
    old, new = tmp_path / "old", tmp_path / "new"
    budget = {"lut": 12_000, "lutram": 4_000}
    first = build(model, old, board="pynq-z2", architecture=architecture, budget=budget)
    tight = {"lut": first.summary.usage.lut_sites - 10}
    with pytest.raises(InputError, match="The plan needs"):
        build(old, new, board="pynq-z2", plan=old / "plan.json", budget=tight)

    for name in "plan.json", "summary.json":  # As a release with lower costs would have them.
        document = json.loads((old / name).read_text())
        document.get("plan", document)["budget"] |= tight
        (old / name).write_text(json.dumps(document))
    with pytest.warns(InputWarning, match="planned again"):
        built = build(old, new, board="pynq-z2", plan=old / "plan.json")
    assert built.plan.architecture == architecture
    assert built.summary.usage.lut_sites <= tight["lut"] == built.plan.budget.lut


@pytest.mark.slow
def test_a_stray_summary_does_not_hide_why_a_plan_is_refused(tmp_path):
    model = write_model(tmp_path / "m", (1, 1, 2, 2), {"f": (1, 1, 1, 1)}, {"y": "conv(x, f)"})
    plan = build(model, tmp_path / "first", board="pynq-z2").path / "plan.json"
    edited = json.loads(plan.read_text())
    edited["layers"]["absent"] = edited["layers"]["y"]
    plan.write_text(json.dumps(edited))
    (tmp_path / "summary.json").write_text('{"accuracy": 0.9}')
    with pytest.raises(InputError, match="The plan's entry"):
        build(model, tmp_path / "new", board="pynq-z2", plan=plan)


@pytest.mark.slow
def test_a_released_plan_that_is_fuller_than_todays_budget_still_builds():
    network = lower(nnef.read(shared("models/mlperf-tiny/kws")))
    given = read_plan(RELEASED / "kws-plan.json")
    with pytest.warns(InputWarning, match="above today's"):
        target = choose_target("pynq-z2", plan=given)
    design = planner.plan(network, target.board, budget=target.budget, clock_mhz=100, given=given)
    assert design.estimate.interval_cycles == 2_688 and design.plan.budget == given.budget
    # Yosys counts these for the design that the first release made of this plan.
    assert design.estimate.resources.lut_sites == pytest.approx(45_021, rel=0.03)
    assert design.estimate.resources.carry4 == pytest.approx(9_703, rel=0.03)
