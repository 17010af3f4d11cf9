import numpy as np
import pytest
from nnef_text import model
from PIL import Image

from nnef_fpga import flow
from nnef_fpga.flow.inputs import load_samples
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import ZeroPoint

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = RGB[..., 0]
LAST = (1, 4, 6, 3)


def load(source, shape=LAST, scale=None, zero_point=0, **how):
    ones = np.ones([1] * len(shape), np.int64)
    format = scale and ZeroPoint(zero_point * ones, scale * ones, 8, signed=True, symmetric=False)
    return load_samples(source, {"x": shape}, formats={"x": format}, **how)["x"]


def saved(path, pixels=RGB, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("pixels", "shape", "wanted"),
    [
        (RGB, LAST, RGB),
        (RGB, (1, 3, 4, 6), RGB.transpose(2, 0, 1)),
        (RGB, (3, 4, 6), RGB.transpose(2, 0, 1)),
        (GREY, (1, 1, 4, 6), GREY[None]),
        (GREY, (1, 4, 6, 1), GREY[..., None]),
        (GREY, (1, 4, 6), GREY),
        (GREY[:, :4], (1, 16), GREY[:, :4].ravel()),
        (GREY, LAST, np.dstack([GREY] * 3)),
        (np.dstack([GREY] * 3), (1, 1, 4, 6), GREY[None]),
        (GREY.astype(np.uint16) * 257, LAST, np.dstack([GREY] * 3)),
        (np.dstack([RGB, GREY * 0 + 255]), LAST, RGB),
        (np.dstack([RGB, GREY * 0]), LAST, RGB * 0 + 255),
        (GREY > 99, (1, 4, 6), (GREY > 99) * 255),
        (np.full((40, 30, 3), (9, 99, 199), np.uint8), LAST, RGB * 0 + (9, 99, 199)),
    ],
)
def test_a_picture_takes_the_models_size_and_layout(tmp_path, pixels, shape, wanted):
    found = load(saved(tmp_path / "a.png", pixels), shape)
    assert found.shape == (1, *wanted.shape) and np.allclose(found[0], wanted / 255, atol=1e-6)


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(load(saved(tmp_path / "a.png", np.rot90(RGB), exif=exif))[0], RGB / 255)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.JPG", "RGB"), ("a.jpg", "CMYK"), ("a.gif", "P"), ("a.webp", "RGBA"), ("a.tif", "RGB")],
)
def test_common_formats_read_alike(tmp_path, name, mode):
    saved(tmp_path / name, Image.new("RGB", (16, 16), (204, 102, 51)).convert(mode))
    assert np.allclose(load(tmp_path), (0.8, 0.4, 0.2), atol=0.02)


IMAGENET = (RGB / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


@pytest.mark.parametrize(
    ("how", "wanted"),
    [
        ({"scale": 1 / 255, "zero_point": -128}, RGB / 255),
        ({"scale": 0.8 / 255, "zero_point": -128}, RGB / 255),
        ({"scale": 1, "zero_point": -128}, RGB),
        ({"scale": 1, "zero_point": -128, "mean": 0, "std": 1}, RGB),
        ({"scale": 1}, RGB - 128.0),
        ({"scale": 2 / 255, "zero_point": -1}, RGB / 127.5 - 1),
        ({"scale": 1 / 128}, RGB / 127.5 - 1),
        ({"scale": 0.01866, "zero_point": -14}, IMAGENET),
        ({"mean": "0.485, 0.456, 0.406", "std": [0.229, 0.224, 0.225]}, IMAGENET),
        ({"mean": 127.5, "std": "127.5"}, RGB / 127.5 - 1),
        ({"mean": 0.5, "std": 0.5}, RGB / 127.5 - 1),
        ({"mean": 0, "std": 1}, RGB),
        ({"scale": 2.5, "mean": 0, "std": 1}, RGB),
        ({"scale": 1 / 255, "zero_point": -128, "mean": 0, "std": 1}, RGB / 255),
        ({"scale": 1 / 127, "mean": 0, "std": 1}, RGB / 255),
        ({"std": 255}, RGB / 255),
        ({"mean": "104,117,123"}, RGB - np.array([104, 117, 123])),
    ],
)
def test_the_scale_comes_from_the_options_or_from_the_format(tmp_path, how, wanted):
    assert np.allclose(load(saved(tmp_path / "a.png"), **how)[0], wanted)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"scale": 0.1}, "-12.8 to 12.7, which does not tell.*--mean"),
        ({"scale": 1 / 127}, "gives 0 to 1.*gives -1 to 1"),
        ({"scale": 1 / 255, "zero_point": -128, "mean": 128}, "--mean.*--saturate"),
        ({"mean": "1,2"}, "one number, or three"),
        ({"mean": "grey"}, "one number, or three"),
        ({"std": 0}, "above 0"),
        ({"shape": (1, 3, 5, 3)}, "first or last"),
        ({"shape": (1, 10)}, "no grey or RGB picture"),
        ({"shape": (2, 3, 4, 6)}, "batches of 2"),
    ],
)
def test_refusals(tmp_path, how, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path / "a.png"), **how)


def test_arrays_take_no_mean():
    with pytest.raises(InputError, match="scale pictures"):
        load(RGB, mean=1)


def test_a_folder_is_read_in_order_without_its_litter(tmp_path):
    names = "a/1.png", "a/2.PNG", "b/0.png"
    files = [saved(tmp_path / name, RGB * 0 + n) for n, name in enumerate(names)]
    for name in (".DS_Store", "a/._1.png", "__MACOSX/a/1.png", "a/Thumbs.db", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    saved(tmp_path / "a/.ipynb_checkpoints/1-checkpoint.png")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    for source in (tmp_path, files):
        assert (load(source)[:, 0, 0, 0] * 255).round().tolist() == [0, 1, 2]
    assert load(files[:2], (2, 4, 6, 3)).shape == (1, 2, 4, 6, 3)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.heic"])
def test_a_damaged_picture_is_named(tmp_path, name):
    saved(tmp_path / "0.png")
    whole = saved(tmp_path / name, format="JPEG" if "jpg" in name else "PNG").read_bytes()
    for length in (0, 12, len(whole) // 2):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            load(tmp_path)


def test_a_folder_without_pictures_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", RGB)
    with pytest.raises(InputError, match="holds no pictures"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("body", "how", "wanted"),
    [
        ("y = x * 2.0;", {}, RGB / 127.5),
        ("y = x / 255.0;", {}, RGB / 255),
        ("y = x * 0.001;", {"mean": 0, "std": 1}, RGB * 0.001),
        ("y = (x - 127.5) * 0.0078125;", {}, (RGB - 127.5) / 128),
        ("y = x * 2.0;", {"mean": 0.5, "std": 0.5}, RGB / 63.75 - 2),
    ],
)
def test_a_model_that_is_calibrated_on_pictures_runs_on_them(tmp_path, body, how, wanted):
    for number in range(4):
        saved(tmp_path / f"pictures/{number}.png", np.roll(RGB, number))
    floats = model(tmp_path / "float", body, shape=LAST)
    quantized = flow.quantize(floats, tmp_path / "pictures", tmp_path / "quantized", **how)
    found = flow.run(quantized, tmp_path / "pictures/0.png").outputs["y"]
    assert np.allclose(found[0], wanted, atol=0.02)
