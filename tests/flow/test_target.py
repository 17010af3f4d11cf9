from pathlib import Path

import pytest

from nnef_fpga import flow
from nnef_fpga.flow.cli import options
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.target import choose_target
from nnef_fpga.hw.plan import Budget, Plan
from nnef_fpga.quant.errors import InputError

RELEASED = Budget(lut=42_000, lutram=14_000, dsp=220, bram36=130)


def plan(budget, **entries):
    return Plan(board="pynq-z2", clock_mhz=50, budget=budget, layers={}, **entries)


def test_each_kind_can_be_limited():
    given = {"lut": 900, "carry4": 80, "uram": 3, "bram": 2, "dsp": 1}
    assert choose_target("kv260", budget=given).budget.limits == {
        **{"lut_sites": 900, "lutram": 900, "carry4": 80},
        **{"dsp": 1, "bram36": 2, "uram": 3},
    }


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), -1, 1.5, "8", None, True, 10**400])
@pytest.mark.parametrize("key", ["dsp", "lut", "carry4"])
def test_an_amount_must_be_a_whole_number(key, amount):
    with pytest.raises(InputError, match=f"{key} is .* whole number"):
        choose_target("pynq-z2", budget={key: amount})


@pytest.mark.parametrize(
    "words", [["dsp=8", "dsp=100", "dsp=8"], ["dsp=8,DSP=9"], ["bram=1", "bram36=2"]]
)
def test_two_values_for_one_limit_are_refused(words):
    with pytest.raises(InputError, match="is both"):
        choose_target("pynq-z2", budget=options.budget(words))
    assert options.budget(["dsp=8", "dsp = 8"]) == {"dsp": 8}


def test_the_open_toolchain_has_its_own_budget_which_its_plan_keeps():
    usual, target = choose_target("pynq-z2"), choose_target("pynq-z2", toolchain="open")
    assert target.budget.lut < usual.budget.lut and target.budget.carry4 < usual.budget.carry4
    stored = plan(target.budget, toolchain="open")
    again = choose_target("pynq-z2", plan=stored)
    assert (again.toolchain, again.budget) == ("open", target.budget)
    assert choose_target("pynq-z2", plan=stored, toolchain="vivado").budget == usual.budget
    with pytest.raises(InputError, match="UltraScale"):
        choose_target("kv260", toolchain="open")
    with pytest.raises(InputError, match="vivado or open"):
        choose_target("pynq-z2", toolchain="quartus")


def test_a_zynq_7000_that_the_open_tools_lack_is_refused_before_planning(tmp_path):
    text = Path(__file__).parents[1].joinpath("boards/version-1.toml").read_text()
    (tmp_path / "b.toml").write_text(text.replace("xc7z020clg400", "xc7z030sbg485"))
    model = Path(flow.__file__).with_name("demo_model")
    with pytest.raises(InputError, match=r"not xc7z030sbg485-1\. Use --toolchain vivado"):
        flow.build(model, tmp_path / "out", board=tmp_path / "b.toml", toolchain="open")
    assert not (tmp_path / "out").exists()


def test_a_released_plan_keeps_its_budget_and_its_meaning():
    with pytest.warns(InputWarning, match=r"lut=42000 \(now 40000\)"):
        kept = choose_target("pynq-z2", plan=plan(RELEASED)).budget
    assert kept == RELEASED and kept.limits["lut"] == 42_000 and "carry4" not in kept.limits
    lowered = choose_target("pynq-z2", plan=plan(RELEASED), budget={"lut": 30_000}).budget
    assert lowered.limits["lut_sites"] == 30_000


@pytest.mark.parametrize("stated", [True, False])
def test_a_board_file_of_version_1_is_migrated(tmp_path, stated):
    text = Path(__file__).parents[1].joinpath("boards/version-1.toml").read_text()
    (tmp_path / "old.toml").write_text(text if stated else text.replace("version = 1", ""))
    target = choose_target(tmp_path / "old.toml")
    assert target.budget == RELEASED.model_copy(update={"carry4": 7315})
    assert target.board.ddr.at(100).model_dump() == {"bytes_per_cycle": 7, "latency_cycles": 40}
    assert target.board.ddr.at(200).model_dump() == {"bytes_per_cycle": 3.5, "latency_cycles": 80}
