from dataclasses import replace

import pytest
from shared_builds import residual, tiny_plan

from bench.seeded import Seeded
from nnef_fpga.flow import inspect
from nnef_fpga.flow.folder.plan_file import plan_text, read_plan
from nnef_fpga.flow.planner.architecture import plan_design
from nnef_fpga.flow.readers import read
from nnef_fpga.flow.target import choose_target
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.lower import lower

SMALL = choose_target("pynq-z2", budget={"dsp": 64, "lut": 12_000, "bram": 24})


def chain(folder, shape, length):
    def layers(net):
        x = net.image
        for _ in range(length):
            x = net.conv(x, shape[0], 3)
        return [x]

    Seeded(shape, layers).write(folder)
    return lower(read(folder))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return lower(read(residual(tmp_path_factory.mktemp("model"))))


@pytest.mark.slow
def test_a_deep_model_gets_the_engine_that_inspect_expects(tmp_path):
    design = plan_design(chain(tmp_path, (256, 14, 14), 3), choose_target("pynq-z2"))
    speed = inspect(tmp_path).speed
    assert design.plan.architecture == speed.likely == "shared"
    assert speed.cycles["shared"] == pytest.approx(design.estimate.latency_cycles, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "faster"), [(1, "layers"), (30, "shared")])
def test_auto_takes_the_faster(tmp_path, length, faster):
    network = chain(tmp_path, (4, 6, 6) if length == 1 else (16, 6, 6), length)
    assert plan_design(network, SMALL).plan.architecture == faster


@pytest.mark.slow
def test_a_frame_rate_makes_the_engine_smaller_or_is_refused(classifier):
    target = choose_target("pynq-z2")
    fastest, slow = (
        plan_design(classifier, target, architecture="shared", fps=fps) for fps in (None, 1000)
    )
    assert fastest.estimate.interval_cycles < slow.estimate.interval_cycles <= 100_000
    assert slow.estimate.resources.dsp < fastest.estimate.resources.dsp
    with pytest.raises(InputError, match="fastest shared engine that fits gives"):
        plan_design(classifier, target, architecture="shared", fps=1e6)


def test_a_stored_plan_gives_the_same_design(classifier, tmp_path):
    design = plan_design(classifier, SMALL, architecture="shared")
    (tmp_path / "plan.json").write_text(plan_text(design.plan))
    again = plan_design(classifier, SMALL, given=read_plan(tmp_path / "plan.json"))
    assert (again.plan, again.image) == (design.plan, design.image)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lanes": 12}, "engine.lanes cannot be built"),
        ({"lanes": 4, "dsp_rows": 0}, "engine.port_bytes is 8"),
        ({"lane": 8}, "engine.lane cannot be built"),
        ({"dsp_rows": 9}, "the array has 8 rows"),
        ({"lanes": 16, "port_bytes": 16}, "engine.port_bytes is 16"),
        ({"lanes": 32, "slots": 3}, "The plan needs .* LUT sites"),
        ({"softmax": False}, r"cannot run y \(Softmax\)"),
    ],
)
def test_an_edit_that_cannot_be_built_is_named(classifier, fields, message):
    with pytest.raises(InputError, match=message):
        plan_design(classifier, SMALL, given=tiny_plan(**{"softmax": True} | fields))


def test_a_model_that_computes_nothing_gets_no_engine(classifier):
    network = replace(classifier, layers=(), outputs=classifier.inputs)
    with pytest.raises(InputError, match="computes nothing"):
        plan_design(network, SMALL, architecture="shared")


def test_wide_codes_early_in_a_model_are_refused_by_name(tmp_path):
    network = lower(read(residual(tmp_path, bits={"a": 12})))
    with pytest.raises(InputError, match=r"cannot run a \(Conv\).*12 bits.*--bits 8.*layers"):
        plan_design(network, SMALL, architecture="shared")
