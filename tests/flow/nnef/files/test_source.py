"""A model reads the same however it was saved, and never reaches outside its folder."""

import io
import os
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from nnef_text import INT8, document, model, quant, save, summary

from nnef_fpga.flow.nnef import model_files, read
from nnef_fpga.flow.nnef.files import dat
from nnef_fpga.quant.errors import InputError

WEIGHTS = dat.encode(np.float32([[1, 2, 3, 4]]))
FILES = {
    "graph.nnef": document(
        "w = variable(shape = [1, 4], label = '/a/w'); # µ\ny = x * w;"
    ).encode(),
    "graph.quant": quant(x=INT8.format(0.5), y=INT8.format(2)).encode(),
    "a/w.dat": WEIGHTS,
}
JUNK = {"__MACOSX/graph.nnef": b"\0\5", "._graph.nnef": b"\0\5", ".DS_Store": b"\0"}


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname, content = *content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def plain(tmp_path):
    return summary(read(save(tmp_path / "plain", FILES)))


@pytest.mark.parametrize("name", ["m.tar", "m.nnef.tgz", "m.tar.gz", "m.zip", "m.nnef"])
@pytest.mark.parametrize("top", ["", "./", "my model/", "a/b/", "win\\"])
def test_archives(tmp_path, plain, name, top):
    archive = pack(tmp_path / name, JUNK | {top + name: content for name, content in FILES.items()})
    assert summary(read(archive)) == plain
    assert model_files(archive) == FILES


@pytest.mark.parametrize("name", ["m.tar", "m.tgz", "m.zip"])
def test_an_archive_is_not_held_in_memory(tmp_path, plain, name):
    noise = np.random.default_rng(0).bytes(8 << 20)
    archive = pack(tmp_path / name, {"unread.dat": noise} | FILES)
    tracemalloc.start()
    try:
        assert summary(read(archive)) == plain
        assert tracemalloc.get_traced_memory()[1] < len(noise) / 2
    finally:
        tracemalloc.stop()


def test_a_path_to_the_text(tmp_path, plain):
    folder = tmp_path / "plain"
    assert summary(read(str(folder / "graph.nnef"))) == plain
    (folder / "graph.quant").rename(folder / "net.quant")
    assert summary(read((folder / "graph.nnef").rename(folder / "net.nnef"))) == plain


def test_a_hard_link_within_a_tar(tmp_path, plain):
    files = {"other.dat": WEIGHTS} | FILES | {"a/w.dat": (tarfile.LNKTYPE, "other.dat")}
    assert summary(read(pack(tmp_path / "m.tar", files))) == plain


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r", " \t# note\n"])
def test_encodings_and_line_ends(tmp_path, plain, encoding, end):
    texts = {
        name: FILES[name].decode().replace("\n", end) for name in ("graph.nnef", "graph.quant")
    }
    graph = read(save(tmp_path, FILES | {k: text.encode(encoding) for k, text in texts.items()}))
    assert summary(graph) == plain
    assert graph.tensors["y"].position.line == 6


def test_structure_needs_no_tensor_file(tmp_path):
    tensor = read(save(tmp_path, {"graph.nnef": FILES["graph.nnef"]}), data=False).tensors["w"]
    assert (tensor.constant, tensor.shape, tensor.data) == (True, (1, 4), None)


@pytest.mark.parametrize("label", ["../w", "a/../../w", "..\\\\w", "C:/w", "", "w\0"])
def test_no_label_leaves_the_folder(tmp_path, label):
    save(tmp_path, {"w.dat": WEIGHTS})
    with pytest.raises(InputError, match="within the model's folder"):
        read(model(tmp_path / "m", f"y = variable(shape = [1, 4], label = '{label}');"), data=False)


def test_an_absolute_label_stays_in_the_folder(tmp_path):
    save(tmp_path, {"w.dat": WEIGHTS})
    with pytest.raises(InputError, match="is missing"):
        read(model(tmp_path / "m", f"y = variable(shape = [1, 4], label = '{tmp_path}/w');"))


@pytest.mark.parametrize("name", ["a", "a/w.dat", "graph.nnef", "graph.quant"])
def test_no_link_leaves_the_folder(tmp_path, name):
    folder = save(tmp_path / "m", FILES)
    (folder / name).symlink_to((folder / name).rename(tmp_path / "outside"))
    with pytest.raises(InputError, match="leaves the model's folder"):
        read(folder)


def test_links_to_the_folder_and_within_it_are_followed(tmp_path, plain):
    folder = tmp_path / "plain"
    (folder / "a").symlink_to((folder / "a").rename(folder / "b"))
    (tmp_path / "link").symlink_to(folder)
    assert summary(read(tmp_path / "link")) == plain


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "graph.nnef")
    with pytest.raises(InputError, match="not a regular file"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("m.zip", FILES | {"../w.dat": b""}, "lies outside"),
        ("m.tgz", FILES | {"a/../../w.dat": b""}, "lies outside"),
        ("m.tgz", FILES | {"a/w.dat": (tarfile.SYMTYPE, "../w.dat")}, "is a link"),
        ("m.tgz", FILES | {"a/w.dat": (tarfile.LNKTYPE, "../w.dat")}, "is a link"),
        ("m.zip", {"notes.txt": b""}, "holds no graph.nnef"),
        ("m.zip", {"a/graph.nnef": b"", "b/graph.nnef": b""}, "several models"),
    ],
)
def test_bad_archives(tmp_path, name, files, message):
    with pytest.raises(InputError, match=message):
        read(pack(tmp_path / name, files))


@pytest.mark.parametrize("name", ["m.tar", "m.tgz", "m.zip"])
def test_a_damaged_archive_is_refused_or_reads(tmp_path, name):
    whole = pack(tmp_path / name, FILES).read_bytes().rstrip(b"\0" if name == "m.tar" else b"")
    generator = np.random.default_rng(0)
    refused = 0
    for place in generator.integers(len(whole), size=150):
        changed = whole[:place] + generator.bytes(1) + whole[place + 1 :]
        for content in (whole[:place], changed + bytes(1024 * (name == "m.tar"))):
            try:
                read(save(tmp_path, {name: content}) / name)
            except InputError:
                refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("m.txt", "is not an NNEF model"),
        ("absent", "there is no such model"),
        ("", "has no graph.nnef"),
    ],
)
def test_what_is_no_model_is_told_what_to_do(tmp_path, name, message):
    if "." in name:
        save(tmp_path, {name: b"\x08\x01"})
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)
