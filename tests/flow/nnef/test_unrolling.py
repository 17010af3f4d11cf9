"""A loop is stored as flat NNEF, and one cell means what all the written steps do."""

import numpy as np
import pytest
from nnef_text import graph
from random_cells import KINDS, step_by_step, write_layer, write_random

from nnef_fpga import flow
from nnef_fpga.flow import nnef, readers
from nnef_fpga.quant import real
from nnef_fpga.quant.loops import steps_of

SIZES = {"channels": 2, "hidden": 3}


def converted(folder, steps):
    source = write_layer(folder, "RNN", np.random.default_rng(0), steps=steps, **SIZES)
    flow.convert(source, folder / "model")
    return folder / "model"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_one_cell_gives_the_codes_of_a_copy_for_each_step(tmp_path, kind):
    model, samples = write_random(tmp_path, kind, seed=KINDS.index(kind))
    copies = step_by_step(model, tmp_path / "copies")
    assert steps_of(nnef.read(model).nodes) and not steps_of(nnef.read(copies).nodes)
    expected = flow.run(copies, samples).outputs
    assert np.unique(expected["y"]).size > 4
    np.testing.assert_equal(flow.run(model, samples).outputs, expected)
    flow.convert(model, tmp_path / "again")
    assert steps_of(nnef.read(tmp_path / "again").nodes)
    np.testing.assert_equal(flow.run(tmp_path / "again", samples).outputs, expected)
    khronos = pytest.importorskip("nnef")
    khronos.infer_shapes(khronos.load_graph(str(model)))


def test_the_graph_does_not_grow_with_the_steps(tmp_path):
    few, many = (nnef.read(converted(tmp_path / str(n), n)) for n in (10, 1000))
    assert len(few.nodes) == len(many.nodes)
    assert set(steps_of(many.nodes).values()) == {1000}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loop1_5_2 = tanh(", "loop1_5_2 = sigmoid("),
        ("loop1_5_0 = tanh(", "loop1_5_0 = sigmoid("),
        ("    # end of loop1\n", "    # end of loop1\n    extra = copy(loop1_5_1);\n"),
        ("is 4 steps", "is 9999999 steps"),
    ],
)
def test_an_edited_loop_means_what_it_says(tmp_path, old, new):
    model = converted(tmp_path, 4)
    text = (model / "graph.nnef").read_text()
    assert old in text
    (model / "graph.nnef").write_text(text.replace(old, new))
    x = {"x": np.random.default_rng(0).normal(size=(2, 4, 1, 2))}
    edited, plain = nnef.read(model), nnef.read(step_by_step(model, tmp_path / "copies"))
    assert not steps_of(edited.nodes)
    np.testing.assert_equal(real.evaluate(edited, x), real.evaluate(plain, x))


def test_lines_after_a_loop_keep_their_numbers(tmp_path):
    model = converted(tmp_path, 5)
    lines = (model / "graph.nnef").read_text().splitlines()
    assert lines[nnef.read(model).tensors["y"].position.line - 1].startswith("    y = ")


def test_a_sequence_too_long_to_store_is_refused(tmp_path):
    with pytest.raises(flow.InputError, match=r"200,000 steps.*--state"):
        converted(tmp_path, 200_000)


def test_a_model_cannot_spell_the_ends_of_a_loop(tmp_path):
    with pytest.raises(flow.InputError, match=r"graph.nnef:5: .* reserved"):
        graph(tmp_path, "y = nnef_fpga_loop_carry(x, steps = 3);")


def test_a_tensor_of_a_cell_is_no_output(tmp_path):
    with pytest.raises(flow.InputError, match="inside a recurrent cell"):
        readers.read(converted(tmp_path, 3), until=["%loop1_5_0"])


def test_inspect_counts_the_work_of_every_step(tmp_path):
    found = flow.inspect(converted(tmp_path, 100))
    assert found.survey.macs == 100 * 3 * (2 + 3)
    assert found.speed.likely == "layers" and found.interval_cycles > 100


def test_too_many_steps_are_refused_before_any_sample_is_read(tmp_path):
    source = write_layer(tmp_path, "LSTM", np.random.default_rng(0), steps=20_000, **SIZES)
    with pytest.raises(flow.InputError, match="20,000 steps, the model is too long"):
        flow.quantize(source, tmp_path / "absent.npy", tmp_path / "model")
