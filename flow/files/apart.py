"""The check that no output of a command replaces one of its inputs, or a part of a build."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from nnef_fpga.flow.files.record import RECORD, read_record
from nnef_fpga.quant.errors import InputError

Named = Mapping[str, object]
"""Paths by the option that names them. What is no path, such as None or an array, is ignored."""

PICTURE_SUFFIXES = frozenset(
    (
        ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
        ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
    )
)  # fmt: skip
"""What counts as a sample in a folder. HEIC cannot be read, but must not be skipped unnoticed."""

_MODEL_SUFFIXES = (".nnef", ".quant", ".dat")
_MODEL_TEXTS = ("graph.nnef", "graph.quant")
_BUILD_PARTS = (
    RECORD, "plan.json", "summary.json", "design.json", "hls.json", "report.html",
    "simulation.json", "synthesis.json", "routing.json", "model/graph.*", "model/*.dat", "rtl/*.v",
    "rtl/*.mem", "vivado/*.tcl", "vivado/*.rpt", "deploy/accelerator.*", "deploy/timing.json",
    "deploy/weights.bin", "deploy/test_vectors.npz",
)  # fmt: skip
"""What later commands take for a part of a build, whoever wrote it and even if it is yet absent."""


def require_apart(*, reads: Named, writes: Named) -> None:
    """Refuses to write a file that is read, is written twice, or belongs to a build.

    Links are followed. A model stands for all its files, and a folder for its pictures. Call it
    before the work starts. For a folder of outputs, pass `reads` to `write_files` as well.
    """
    written: dict[object, str] = {}
    for option, path in _paths(writes):
        try:
            status = path.stat()
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise InputError(f"{path}: cannot write there: {error.strerror}.") from error
        else:
            if not stat.S_ISREG(status.st_mode):
                continue  # A device takes any number of outputs, and a folder has its own check.
        clash = read_among([path], reads)
        key = _identity(path)
        if first := (clash[1] if clash else written.get(key)):
            what = "reads" if clash else "names"
            raise InputError(f"{path}: {first} {what} this file too. Give {option} another.")
        if build := _owning_build(path):
            raise InputError(f"{path}: is a part of the build in {build}. Give {option} another.")
        written[key] = option


def read_among(targets: Iterable[Path], reads: Named) -> tuple[Path, str] | None:
    """One of `targets` that is a part of an input, with the option that names that input."""
    by_identity = {_identity(target): target for target in targets}
    any_exists = any(isinstance(key, tuple) for key in by_identity)
    for option, path in _paths(reads):
        for part in _parts(path, search=any_exists):
            if target := by_identity.get(_identity(part)):
                return target, option
    return None


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or is what macOS or a NAS adds beside the user's own."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def visible_files(folder: Path, skip: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """The files below `folder`, through links, but for litter and the subfolders to `skip`."""

    def walk(folder: Path, above: tuple[object, ...]) -> Iterator[Path]:
        if (identity := _identity(folder)) in above:
            return
        for path in folder.iterdir():
            if is_litter(path.name):
                continue
            if not path.is_dir():
                yield path
            elif not skip(path):
                yield from walk(path, (*above, identity))

    return walk(folder, ())


def _paths(named: Named) -> Iterator[tuple[str, Path]]:
    for option, value in named.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(each, str | os.PathLike):
                break
            yield option, Path(each)


def _identity(path: Path) -> tuple[int, int] | str:
    """The same for all names of a file. Where there is none yet, it is where one would be made."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _parts(path: Path, *, search: bool) -> Iterator[Path]:
    """The files of an input. Those that only a `search` finds are all there already."""
    yield path
    if path.suffix.lower() == ".onnx" and search:
        yield from _external_data(path)
    if path.suffix.lower() == ".nnef" and path.is_file():
        yield path.with_suffix(".quant")
        folder = path.parent
    elif not path.is_dir():
        return
    else:
        is_build = _is_build(path) and not (path / _MODEL_TEXTS[0]).exists()
        folder = path / "model" if is_build else path
    is_model = path.is_file() or (folder / _MODEL_TEXTS[0]).exists()
    if is_model:
        yield from (folder / name for name in _MODEL_TEXTS)
    if search and folder.is_dir():
        suffixes = _MODEL_SUFFIXES if is_model else PICTURE_SUFFIXES
        files = visible_files(folder, skip=_is_foreign)
        yield from (file for file in files if file.suffix.lower() in suffixes)


def _is_foreign(folder: Path) -> bool:
    """Whether a subfolder of an input is no part of it: a build, another model, or unreadable."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return True
    return _is_build(folder) or (folder / _MODEL_TEXTS[0]).exists()


def _external_data(model: Path) -> Iterator[Path]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(model, format="protobuf", load_external_data=False).graph
    except (OSError, DecodeError):
        return  # The reader says what is wrong with it.
    attributes = (attribute.t for node in graph.node for attribute in node.attribute)
    for tensor in (*graph.initializer, *attributes):
        for entry in tensor.external_data:
            if entry.key == "location" and isinstance(entry.value, str) and "\0" not in entry.value:
                yield model.parent / entry.value


def _is_build(folder: Path) -> bool:
    return os.path.isfile(folder / "summary.json") and os.path.isdir(folder / "model")


def _owning_build(path: Path) -> Path | None:
    """The build folder that `path` is a part of, under its own name or where its links lead."""
    for full in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for folder in filter(_is_build, full.parents):
            name = full.relative_to(folder)
            reserved = any(Path("/", name).match(f"/{pattern}") for pattern in _BUILD_PARTS)
            if reserved or name.as_posix() in read_record(folder / RECORD).files:
                return folder
    return None
