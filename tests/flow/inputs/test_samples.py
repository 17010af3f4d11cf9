import re
import warnings

import numpy as np
import pytest

from nnef_fpga.flow import inputs
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import MinMax, ZeroPoint
from nnef_fpga.quant.network import Stream, View

SHAPES = {"x": (1, 3, 4, 5)}
X = np.arange(120.0).reshape(2, 3, 4, 5)
SCALES = np.array([1.0, 2.0, 4.0]).reshape(1, 3, 1, 1)
FORMAT = ZeroPoint(np.zeros((1, 1, 1, 1), np.int64), SCALES, 8, signed=True, symmetric=False)
VIEW = View("x", SHAPES["x"], FORMAT, Stream("x", 4, 5, 3, -128, 127), (3, 4, 5), (1, 2, 0))


def test_files_and_arrays_read_alike(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "named.npz", x=X, labels=[1, 2])
    np.savez(tmp_path / "unnamed.npz", X)
    for source in (*tmp_path.iterdir(), X, {"x": X}, X.tolist(), X[:, None], X.astype(">f4")):
        assert np.array_equal(inputs.load_samples(source, SHAPES)["x"], X)
    assert np.array_equal(inputs.load_samples(X[0], SHAPES)["x"], X[:1])


@pytest.mark.parametrize("axes", [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)])
def test_a_wrong_layout_is_told_its_transpose(axes):
    with pytest.raises(InputError) as refusal:
        inputs.load_samples(X.transpose(axes), SHAPES)
    advice = re.search(r"transpose\((.*)\)", str(refusal.value))[1]
    assert np.array_equal(X.transpose(axes).transpose(*map(int, advice.split(","))), X)


def test_a_square_image_keeps_its_rows_and_columns():
    with pytest.raises(InputError, match=r"transpose\(0, 3, 1, 2\)"):
        inputs.load_samples(np.zeros((2, 8, 8, 3)), {"x": (1, 3, 8, 8)})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X[:, :2], r"\[2, 2, 4, 5\], but the model takes \[samples, 3, 4, 5\]\.$"),
        (X.reshape(2, -1), r"reshape\(-1, 3, 4, 5\)"),
        (X[:0], "no samples"),
        (np.where(X == 61, np.nan, X), r"NaN at \[1, 0, 0, 1\]"),
        (X + np.inf, "infinity"),
        (X.astype(str), "must hold real numbers"),
        ({"a": X, "b": X}, "no array is named x"),
        ("absent.npy", "absent.npy: cannot read"),
        (__file__, "not a NumPy file"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        inputs.load_samples(source, SHAPES)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_truncated_file_is_refused(tmp_path, save):
    save(tmp_path / "x", X)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for length in (0, 7, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            inputs.load_samples(path, SHAPES)


def test_several_inputs_need_names_and_equal_counts():
    shapes = SHAPES | {"y": SHAPES["x"]}
    with pytest.raises(InputError, match="keyed by"):
        inputs.load_samples(X, shapes)
    with pytest.raises(InputError, match="x has 2, y has 1"):
        inputs.load_samples({"x": X, "y": X[:1]}, shapes)


def test_reals_are_quantized_and_integers_warned_of():
    expected = np.floor(X / SCALES + 0.5)
    assert np.array_equal(inputs.load_codes(X, [VIEW], codes=False)["x"], expected)
    with pytest.warns(inputs.InputWarning, match="--codes"):
        assert np.array_equal(inputs.load_codes(X.astype(int), [VIEW], codes=False)["x"], expected)


def test_codes_must_be_whole_and_in_range():
    assert np.array_equal(inputs.load_codes(X, [VIEW], codes=True)["x"], X)
    with pytest.raises(InputError, match="fractions"):
        inputs.load_codes(X / 2, [VIEW], codes=True)
    with pytest.raises(InputError, match="9 to 128, but its codes are -128 to 127"):
        inputs.load_codes(X + 9, [VIEW], codes=True)


def test_any_tensor_name_is_saved(tmp_path):
    inputs.save_arrays(tmp_path / "out", {"file": X})
    assert np.array_equal(np.load(tmp_path / "out")["file"], X)


def load_for(low, high, x, **how):
    format = MinMax(np.full((1, 1), low, float), np.full((1, 1), high, float), 8, False, False)
    return inputs.load_samples(x, {"x": (1, x.shape[1])}, formats={"x": format}, **how)["x"]


UNIT = np.random.default_rng(0).random((20, 100))


@pytest.mark.parametrize(
    ("low", "high", "x"),
    [
        (0, 1, UNIT * 255),
        (0, 1, (UNIT * 255).astype(np.uint8)),
        (0, 1, UNIT * 2 - 1),
        (0, 1, (UNIT - 0.45) / 0.225),
        (0, 1, np.where(UNIT > 0.97, 255.0, 0)),
        (-1, 1, UNIT * 255),
        (0, 255, UNIT * 65535),
        (0, 255, UNIT),
        (0, 255, (UNIT - 0.45) / 0.225),
        (0, 255, (UNIT * 255 - 128).astype(np.int8)),
        (-128, 127, np.floor(UNIT * 255)),
    ],
)
def test_another_scale_needs_saturate(low, high, x):
    ranges = rf"holds {x.min():.4g} to .* takes {low} to {high}: .*--saturate"
    with pytest.raises(InputError, match=ranges.replace("+", r"\+")):
        load_for(low, high, x)
    assert np.array_equal(load_for(low, high, x, saturate=True), x)


@pytest.mark.parametrize("x", [UNIT * 1.4, UNIT - 0.4, UNIT * 0, UNIT / 50, UNIT + (UNIT > 0.99)])
def test_values_a_little_beyond_the_range_pass_without_a_word(x):
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(load_for(0, 1, x), x)


def test_one_sample_on_another_scale_is_named():
    x = UNIT * np.where(np.arange(20) == 7, 255, 1)[:, None]
    with pytest.warns(inputs.InputWarning, match="sample 7 holds"):
        load_for(0, 1, x)


def test_each_channel_has_its_own_range():
    x = np.zeros_like(X)
    x[:, 2] = 500
    inputs.load_codes(x, [VIEW], codes=False)
    with pytest.raises(InputError, match="--saturate"):
        inputs.load_codes(x[:, ::-1], [VIEW], codes=False)


@pytest.mark.filterwarnings("ignore")
def test_any_damage_to_a_header_is_refused_or_harmless(tmp_path):
    np.save(tmp_path / "x.npy", X)
    whole, refused = (tmp_path / "x.npy").read_bytes(), 0
    for at in range(6, 80):
        for byte in b"\0('[\xff":
            (tmp_path / "x.npy").unlink()
            (tmp_path / "x.npy").write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                assert np.array_equal(inputs.load_samples(tmp_path / "x.npy", SHAPES)["x"], X)
            except InputError:
                refused += 1
    assert refused > 300
