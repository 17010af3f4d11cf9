"""Accuracy and best classes, through `run`."""

import numpy as np
import pytest
from cases import FAULTS, arrays
from nnef_text import INT8, model
from PIL import Image

from nnef_fpga import flow
from nnef_fpga.flow.commands.demo import MODEL, TEST_SET
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.inputs.classes import load_classes

DIGITS, LABELS = (arrays(TEST_SET)[key][:50] for key in ("input", "labels"))
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FINE = INT8.format(1 / 64)


def tiny(folder, body="y = copy(x);", shape=(1, 3), outputs="y", **formats):
    formats = dict.fromkeys(["x", *outputs.split(", ")], FINE) | formats
    formats = {name: format for name, format in formats.items() if format}
    return model(folder, body, shape=shape, outputs=outputs, formats=formats)


def accuracy(model, samples, labels=None, **how):
    return flow.run(model, samples, labels=labels, **how).accuracy


@pytest.mark.parametrize(
    ("folder", "model", "samples", "labels", "right"),
    [
        ("one-logit", "m", "x", "l", 1),
        ("label-columns", "b4", "b", "bl", 1),
        ("scaled-inputs", "m", "x", "l", 296 / 300),
    ],
)
def test_the_known_cases(folder, model, samples, labels, right):
    files = (FAULTS / folder / f"{name}.npy" for name in (samples, labels))
    assert accuracy(FAULTS / folder / model, *files) == right


@pytest.mark.parametrize(
    "function", ["x * 0.3", "x * 4.0", "sigmoid(x)", "clamp(x + 0.5, 0.0, 1.0)"]
)
@pytest.mark.parametrize("labels", [[0, 0, 1, 0], [-1, -1, 1, -1], np.eye(2)[[0, 0, 1, 0]]])
def test_one_number_tells_two_classes_apart(tmp_path, function, labels):
    x = np.array([[-1.5], [-0.2], [0.2], [1.5]])
    assert accuracy(tiny(tmp_path, f"y = {function};", (1, 1)), x, labels) == 0.75


def test_one_number_may_be_the_class_itself(tmp_path):
    index = tiny(tmp_path / "a", "y = argmax_reduce(x, axes = [1]);", y=None)
    assert accuracy(index, np.eye(3), [0, 1, 1]) == 2 / 3
    rounded = tiny(tmp_path / "b", "y = x * 4.0;", (1, 1), y=INT8.format(0.1))
    assert accuracy(rounded, [[0.0], [0.3], [0.7]], [0, 1, 3]) == 1


@pytest.mark.parametrize("form", [lambda y: y, np.ravel, lambda y: np.eye(3)[y]])
def test_each_row_of_a_batch_is_scored(tmp_path, form):
    classes = np.array([[0, 1, 2], [2, 2, 0]])
    labels = np.array([[0, 1, 2], [2, 2, 1]])
    assert accuracy(tiny(tmp_path, shape=(3, 3)), np.eye(3)[classes], form(labels)) == 5 / 6


def test_a_batch_of_single_logits(tmp_path):
    batched, x = tiny(tmp_path, shape=(4, 1)), np.array([[[-1.0], [1], [1], [-1]]])
    assert accuracy(batched, x, [[0, 1, 1, 1]]) == 0.75
    with pytest.raises(flow.InputError, match="batches of 4 need 4 labels"):
        accuracy(batched, x, [1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 2], [1, 0], [2, 1]], "one-hot, or columns such as an id and a label"),
        ([[1, 1, 0], [0, 1, 0], [0, 0, 1]], "Row 0 is not one-hot"),
        (np.eye(4)[:3], "one-hot rows of 4, but y has 3 classes"),
        ([1, 2, 3], "count from 1"),
        ([0, 1, 7], "a label 7"),
        ([0, -1, 2], "counted from 0"),
        ([0, 0.5, 1], "class indices"),
        ([0, 1e30, 1], "class indices"),
        ([0, 1], "3 samples need 3 labels"),
        (np.zeros((3, 0)), "3 samples need 3 labels"),
        (1, "3 samples need 3 labels"),
        ({"a": [0], "b": [1]}, "no array is named labels"),
    ],
)
def test_labels_that_do_not_read_in_one_way_are_refused(tmp_path, labels, message):
    with pytest.raises(flow.InputError, match=message):
        accuracy(tiny(tmp_path), np.eye(3), labels)


def test_the_output_with_the_class_scores_is_scored():
    result = flow.run(MODEL, DIGITS, labels=LABELS, until="conv1,logits")
    assert (result.scored, result.accuracy) == ("logits", accuracy(MODEL, DIGITS, LABELS))
    with pytest.raises(flow.InputError, match="No output is a list of class scores: conv1"):
        accuracy(MODEL, DIGITS, LABELS, until="conv1")


def test_among_several_lists_the_labels_choose(tmp_path):
    both = tiny(tmp_path, "wide = concat([-x, -x], axis = 1); y = copy(x);", outputs="wide, y")
    assert accuracy(both, np.eye(3), [0, 1, 2]) == 1
    assert accuracy(both, np.eye(3), {"wide": [0, 1, 2]}) == 0
    with pytest.raises(flow.InputError, match=r"wide \(6 wide\) or y \(3 wide\)"):
        accuracy(both, np.eye(3), [0, 1, 1])


def pictures(folder, path_of):
    for number, (digit, label) in enumerate(zip(DIGITS, LABELS, strict=True)):
        path = folder / f"{path_of(number, label)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digit[0] * 255).round().astype(np.uint8)).save(path)
    return folder


def test_subfolders_name_the_classes(tmp_path):
    right = accuracy(MODEL, DIGITS, LABELS)
    assert right > 0.9
    assert accuracy(MODEL, pictures(tmp_path / "a", lambda n, y: f"{y}/{n}")) == right
    assert accuracy(MODEL, pictures(tmp_path / "b", lambda n, y: f"class {y}/{n}")) == right
    named = pictures(tmp_path / "c", lambda n, y: f"{WORDS[y].title()}/{n}")
    assert accuracy(MODEL, named, classes=WORDS) == right
    with pytest.raises(flow.InputError, match="Zero: --classes has 0 lines"):
        accuracy(MODEL, named, named, classes=["nought", *WORDS[1:]])


def test_subfolders_that_are_not_the_models_classes_give_no_accuracy(tmp_path):
    pictures(tmp_path, lambda n, y: f"{'ab'[y % 2]}/{n}")
    with pytest.warns(InputWarning, match="2 subfolders, but logits has 10 classes"):
        assert accuracy(MODEL, tmp_path) is None


def test_labels_for_pictures_whose_order_is_in_doubt_are_refused(tmp_path):
    assert accuracy(MODEL, pictures(tmp_path / "a", lambda n, y: f"{n:02}"), LABELS) > 0.9
    with pytest.raises(flow.InputError, match=r"10\.png before 2\.png"):
        accuracy(MODEL, pictures(tmp_path / "b", lambda n, y: n), LABELS)


def test_the_best_classes_come_first_with_their_names(tmp_path):
    result = flow.run(tiny(tmp_path), [[0.5, 1, 0.5]], top=2, classes=["a", "b", "c"], codes=False)
    assert [(g.index, g.name, g.score) for g in result.top[0]] == [(1, "b", 1), (0, "a", 0.5)]
    with pytest.raises(flow.InputError, match=r"names 2 classes, but y has 3.*background"):
        flow.run(tmp_path, np.eye(3), top=1, classes=["b", "c"])


@pytest.mark.parametrize(
    "saved",
    [
        "a b\né\n".encode(),
        "a b \r\né\r\n\r\n".encode("utf-8-sig"),
        "a b\r\né".encode("utf-16"),
        "1  é\n0  a b\n".encode(),
    ],
)
def test_a_list_of_classes_reads_as_editors_save_it(tmp_path, saved):
    (tmp_path / "classes.txt").write_bytes(saved)
    assert load_classes(tmp_path / "classes.txt") == ("a b", "é")
