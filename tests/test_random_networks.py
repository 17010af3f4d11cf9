"""Random networks, folds, budgets and stalls: the hardware equals the reference on every stream."""

import contextlib
import random as randomness
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import transformer_models
from exact_graphs import STEPS, MinMaxSketch, Sketch, convolution, random_case
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from random_layers import draw_fold, draw_serial_fold
from tiny_models import write_model

from nnef_fpga.flow import build, nnef, quantize, run, simulate
from nnef_fpga.flow.files import write_files
from nnef_fpga.flow.folder.plan_file import plan_text
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.engine import serial
from nnef_fpga.hw.engine.choice import ConvCircuit
from nnef_fpga.hw.engine.windowed import WindowedCircuit
from nnef_fpga.hw.plan import LayerPlan
from nnef_fpga.quant import formats
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.prune import prune

pytestmark = pytest.mark.slow

# Each example compiles a simulator, so a failure is not shrunk: its seed names it.
SEEDS = st.integers(0, 2**32)
UNSHRUNK = [Phase.generate]


def with_random_folds(built, random):
    rng, layers = np.random.default_rng(random.randrange(2**32)), {}
    for name, circuit in circuits(prune(built.network)).items():
        if isinstance(circuit, ConvCircuit):
            wired = serial.suits(circuit.layer) and rng.random() < 0.3
            fold = draw_serial_fold(rng, circuit.layer) if wired else draw_fold(rng, circuit.matrix)
        elif isinstance(circuit, WindowedCircuit):
            fold = draw_fold(rng, circuit)
        else:
            cycles = random.choice([circuit.layer.output.pixels * 4, 10**6])
            fold = random.choice([*circuit.folds(cycles), built.plan.layers[name]])
        layers[name] = LayerPlan(**dict(fold) | {"buffer_pixels": 0, "fifos": ()})
    return built.plan.model_copy(update={"layers": layers})


def write_random_case(random, folder, sketch=Sketch):
    """Draws again where NNEF forbids what was drawn, such as a window beyond the padding."""
    while True:
        case = random_case(random, steps=[*STEPS, convolution], sketch=sketch)
        write_files(folder, nnef.write_files(case.graph))
        with contextlib.suppress(InputError):
            nnef.read(folder)
            return case


def check_any_network(seed, folder, sketch=Sketch):
    random = randomness.Random(seed)
    case = write_random_case(random, folder / "model", sketch)
    check_any_folds(folder, random, case.inputs, case.expected)


def check_any_folds(folder, random, inputs, expected):
    built = build(folder / "model", folder / "build", board="zcu104", fps=1000, clock_mhz=166.67)
    (folder / "plan.json").write_text(plan_text(with_random_folds(built, random)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        built = build(folder / "model", built.path, board="zcu104", plan=folder / "plan.json")
    for stall in (random.choice([0.2, 0.5, 0.9]), 0):
        result = simulate(built.path, inputs, codes=True, stall=stall)
        assert result.mismatches == 0, str(result.first_mismatch)
        np.testing.assert_equal(result.outputs, expected)
    # In frames this short, the DDR's delay counts, which the prediction leaves out.
    error = 0.25 if built.summary.ddr_bytes else 0.01
    assert result.interval_cycles == pytest.approx(built.summary.interval_cycles, rel=error)


@settings(max_examples=8, phases=UNSHRUNK)
@given(SEEDS)
def test_any_network_with_any_folds_is_exact_at_its_predicted_rate(seed):
    with tempfile.TemporaryDirectory() as folder:
        check_any_network(seed, Path(folder))


@settings(max_examples=4, phases=UNSHRUNK)
@given(SEEDS)
def test_networks_with_min_max_formats_are_exact_in_hardware(seed):
    with tempfile.TemporaryDirectory() as folder:
        check_any_network(seed, Path(folder), MinMaxSketch)


def check_any_transformer(seed, folder, spellings):
    random = randomness.Random(seed)
    sizes = {"tokens": random.randint(2, 9), "width": random.choice([4, 8, 12])}
    spelling = random.choice(list(spellings.values()))
    path, samples = transformer_models.write(
        folder, np.random.default_rng(seed), *spelling, **sizes
    )
    model = quantize(path, samples, folder / "model", bits=random.choice([8, 8, 6, 12]))
    graph = nnef.read(model.path)
    codes = {n: formats.quantize(graph.tensors[n].format, x[:4]) for n, x in samples.items()}
    check_any_folds(folder, random, codes, run(model, codes, codes=True).outputs)


@pytest.mark.parametrize("kind", ["ATTENTIONS", "NORMALIZATIONS"])
@settings(max_examples=1, phases=UNSHRUNK)
@given(SEEDS)
def test_attention_and_normalizations_are_exact_with_any_folds(kind, seed):
    with tempfile.TemporaryDirectory() as folder:
        check_any_transformer(seed, Path(folder), getattr(transformer_models, kind))


def check_tight_memory(seed, folder, *, wide):
    """Builds two convolutions whose rows, or else whose weights, outgrow the budget's memory."""
    random = randomness.Random(seed)
    width = random.randint(900, 1400) if wide else random.randint(3, 6)
    channels = random.randint(8, 12) if wide else random.randint(50, 70)
    stride = random.choice([1, 2])
    filters = {"f": (channels, 1, 3, 3), "g": (2 if wide else channels, channels, 3, 3)}
    body = {"a": "conv(x, f)", "y": f"conv(a, g, stride = [{stride}, {stride}])"}
    shape, spread = (1, 1, random.randint(3, 5), width), random.choice([None, 10, 30])
    model = write_model(folder / "model", shape, filters, body, spread=spread)
    budget = {"bram": random.randint(0, 2), "lut": random.randint(2200, 2800), "dsp": 6}
    built = build(model, folder / "build", board="pynq-z2", budget=budget)
    for stall in (0, 0.5):
        result = simulate(built.path, stall=stall)
        assert result.mismatches == 0, str(result.first_mismatch)
    return built


@pytest.mark.parametrize("wide", [True, False], ids=["strips", "streamed weights"])
@settings(max_examples=2, phases=UNSHRUNK)
@given(SEEDS)
def test_tight_memory_budgets_tile_and_stay_exact(wide, seed):
    with tempfile.TemporaryDirectory() as folder:
        built = check_tight_memory(seed, Path(folder), wide=wide)
        assert built.plan.strip_width if wide else built.summary.ddr_bytes
