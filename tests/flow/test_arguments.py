import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
from cases import FAULTS, arrays

from nnef_fpga import flow
from nnef_fpga.flow.commands.demo import MODEL, TEST_SET

FUNCTIONS = [name for name in flow.__all__ if name.islower()]
DIGITS = arrays(TEST_SET)["input"][:40]
NAN = float("nan")


def required(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: "absent" for each in parameters if each.default is each.empty}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_of_every_function_is_checked(name):
    function = getattr(flow, name)
    assert pickle.loads(pickle.dumps(function)) is function
    for parameter in set(inspect.signature(function).parameters) - {
        "samples",
        "calibration",
        "labels",
    }:
        with pytest.raises(flow.InputError, match=f"^{parameter}=.* is of the wrong kind"):
            function(**required(function) | {parameter: object()})


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("build", {"budget": {"dsp": NAN}}),
        ("build", {"budget": {"dsp": "8"}}),
        ("build", {"budget": 8}),
        ("build", {"fps": "300"}),
        ("build", {"backend": "vhdl"}),
        ("build", {"output": ""}),
        ("explore", {"jobs": -1}),
        ("explore", {"budgets": {"dsp": 8}}),
        ("quantize", {"bits": 8.0}),
        ("quantize", {"bits": True}),
        ("run", {"codes": "no"}),
        ("run", {"top": 0}),
        ("run", {"until": [1]}),
        ("run", {"model": "a\0b"}),
        ("run", {"model": None}),
        ("emulate", {"command": "python x.py"}),
    ],
)
def test_the_message_names_the_argument(name, wrong):
    function = getattr(flow, name)
    with pytest.raises(flow.InputError, match=f"^{next(iter(wrong))}[=:]"):
        function(**required(function) | wrong)


@pytest.mark.parametrize("samples", [None, 3, b"x", {}, [], [[1], [2, 3]], {1: 2, 3: 4}, print])
def test_what_is_no_samples_is_refused(samples):
    with pytest.raises(flow.InputError):
        flow.run(MODEL, samples)
    with pytest.raises(flow.InputError):
        flow.run(MODEL, DIGITS, labels=() if samples is None else samples)


@pytest.mark.parametrize("until", ["conv1", ["conv1"], {"conv1"}, np.array(["conv1"])])
def test_one_name_is_a_name_and_not_its_letters(until):
    assert list(flow.run(MODEL, DIGITS, until=until).outputs) == ["conv1"]


def test_a_path_that_the_system_refuses_is_an_input_error():
    with pytest.raises(flow.InputError, match="too long"):
        flow.simulate("a" * 300)


@pytest.mark.slow
def test_results_chain(tmp_path):
    converted = flow.convert(FAULTS / "bad-calibration/m", tmp_path / "float")
    quantized = flow.quantize(converted, DIGITS, tmp_path / "q", bits=np.int64(8))
    how = {"board": "pynq-z2", "budget": {"dsp": 220 / 55}}
    built = flow.build(quantized, Path(tmp_path, "a"), fps=np.float32(1000), **how)
    again = flow.build(built, tmp_path / "b", plan=built.plan, **how)
    assert again.summary.design_hash == built.summary.design_hash
    first, second = (flow.run(model, DIGITS).outputs["output"] for model in (quantized, again))
    assert np.array_equal(first, second)
