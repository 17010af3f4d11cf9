import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nnef_text import INT8, graph, tensor_file

from nnef_fpga.flow.nnef.files import dat
from nnef_fpga.quant import real
from nnef_fpga.quant.errors import InputError


@pytest.mark.parametrize(
    "type", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
)
def test_reads_what_khronos_writes(tmp_path, type):
    nnef = pytest.importorskip("nnef")
    items = np.arange(-5, 10).reshape(3, 5)
    items = (items if type[0] in "fi" else abs(items)).astype(type)
    with open(tmp_path / "w.dat", "wb") as file:
        nnef.write_tensor(file, items)
    content = (tmp_path / "w.dat").read_bytes()
    assert np.array_equal(dat.decode("w.dat", content, (3, 5)).items, items)
    assert type == "?" or dat.encode(items) == content


@given(st.data(), st.integers(1, 63).filter(lambda bits: bits % 8), st.booleans())
def test_codes_packed_across_bytes(data, bits, signed):
    low = -(1 << bits - 1) if signed else 0
    codes = data.draw(st.lists(st.integers(low, low + (1 << bits) - 1), min_size=1, max_size=9))
    stream = "".join(format(code % (1 << bits), f"0{bits}b") for code in codes)
    stream += "0" * (-len(stream) % 8)
    body = int(stream, 2).to_bytes(len(stream) // 8, "big")
    content = tensor_file([len(codes)], bits, 3 if signed else 2, body)
    assert dat.decode("w.dat", content, (len(codes),)).items.tolist() == codes


@pytest.mark.parametrize(
    ("bits", "item", "body", "parameters", "reals"),
    [
        (24, 4, b"\x01\x02\x00\xff\xff\xff", b"", [0x0201, -1]),
        (8, 1, b"\xff\x01", b"\x01", [-1, 1]),
        (8, 5, b"\x07\x00", b"", [1, 0]),
        (2, 0x10, b"\x70", struct.pack("<2f", -1, 2), [0, 2]),
        (2, 2, b"\x70", struct.pack("<2f", -1, 2), [0, 2]),
        (2, 0x11, b"\x70", struct.pack("<2f", 0, 3), [1, 4]),
    ],
)
def test_rare_and_deprecated_encodings(tmp_path, bits, item, body, parameters, reals):
    tensors = {"y": tensor_file([2], bits, item, body, parameters)}
    read_ = graph(tmp_path, "y = variable(shape = [1, 2], label = 'y');", tensors=tensors)
    assert real.constant(read_.tensors["y"]).tolist() == [reals]


def test_symmetric_weights_may_use_the_lowest_code(tmp_path):
    formats = {"y": INT8.format(1).replace("symmetric = false", "symmetric = true")}
    body = "y = variable(shape = [], label = 'y');"
    read_ = graph(tmp_path, body, formats=formats, tensors={"y": np.array(-128, np.int8)})
    assert read_.tensors["y"].data == -128


GOOD = dat.encode(np.ones((2, 3), np.float32))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is truncated within its header"),
        (GOOD[:-1], "is truncated: its shape takes 24 bytes"),
        (GOOD + b"\0", "has the wrong length"),
        (b"\x93NUMPY" + GOOD, "is not an NNEF tensor file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (dat.encode(np.ones((3, 2), np.float32)), r"holds a tensor of shape \[3, 2\]"),
        (dat.encode(np.full((2, 3), np.nan)), "holds a NaN"),
        (tensor_file([2, 3], 8, 0, bytes(6)), "has items of 8 bits"),
        (tensor_file([2, 3], 8, 0x54521000, bytes(6)), "has the item type 0x54521000"),
    ],
    ids=range(9),
)
def test_bad_files(content, message):
    with pytest.raises(InputError, match=f"^w.dat: {message}"):
        dat.decode("w.dat", content, (2, 3))
