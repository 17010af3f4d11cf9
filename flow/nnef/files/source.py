"""A model's files, from a folder or an archive. Nothing is extracted or read outside."""

import gzip
import io
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import webencodings

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.quant.errors import InputError

GRAPH = "graph.nnef"
QUANT = "graph.quant"

_GZIP = b"\x1f\x8b"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_HEADER_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
_DAMAGE = (
    tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError,
    IndexError, RuntimeError,
)  # fmt: skip

Members = Mapping[str, tuple[int, Callable[[], bytes]]]
"""For each name in an archive, the size and a function that gives the content."""


class Source:
    """The files of one model, by their names relative to `graph.nnef`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str, limit: int = limits.FILE_BYTES) -> bytes | None:
        """The file's content, or None if there is no such file."""
        raise NotImplementedError

    def text(self, name: str) -> str | None:
        """A text file without byte order mark, and with LF line ends."""
        content = self.read(name, limits.TEXT_BYTES)
        if content is None:
            return None
        # NNEF's own characters are ASCII, so a comment in another encoding does no harm.
        text, _ = webencodings.decode(content, "utf-8")
        return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class _Folder(Source):
    def __init__(self, path: Path, graph: str = GRAPH) -> None:
        super().__init__(path)
        self._root = path.resolve()
        self._renamed = {GRAPH: graph}
        if (path / graph).with_suffix(".quant").is_file():
            self._renamed[QUANT] = Path(graph).with_suffix(".quant").name

    def read(self, name: str, limit: int = limits.FILE_BYTES) -> bytes | None:
        try:
            file = (self._root / self._renamed.get(name, name)).resolve()
            if not file.is_relative_to(self._root):
                raise InputError(
                    f"{self.path / name}: is a link that leaves the model's folder. "
                    "Put a copy of the file in its place."
                )
            if not file.exists():
                return None
            if not file.is_file():
                raise InputError(f"{self.path / name}: is not a regular file.")
            _check_size(self.path / name, file.stat().st_size, limit)
            return file.read_bytes()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.path / name}: cannot be read: {error}.") from None


class _Archive(Source):
    def __init__(self, path: Path, members: Members) -> None:
        super().__init__(path)
        graphs = [name for name in members if name.rpartition("/")[2] == GRAPH]
        if not graphs:
            raise InputError(f"{path}: the archive holds no {GRAPH}, so it is not an NNEF model.")
        graphs.sort(key=lambda name: name.count("/"))
        if len(graphs) > 1 and graphs[0].count("/") == graphs[1].count("/"):
            raise InputError(
                f"{path}: the archive holds several models ({graphs[0]}, {graphs[1]}). "
                "Unpack it and pass one folder."
            )
        self._top = graphs[0].removesuffix(GRAPH)
        self._members = members

    def read(self, name: str, limit: int = limits.FILE_BYTES) -> bytes | None:
        if self._top + name not in self._members:
            return None
        size, content = self._members[self._top + name]
        _check_size(self.path / name, size, limit)
        try:
            return content()
        except _DAMAGE as error:
            raise InputError(f"{self.path}: {name} cannot be unpacked: {error}.") from None


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Opens a folder, a graph's text in its folder, or a tar, gzipped tar or zip archive."""
    with ExitStack() as files:
        yield _opened(path, files)


def _opened(path: Path, files: ExitStack) -> Source:
    try:
        if path.is_dir():
            return _Folder(path)
        if not path.is_file():
            raise InputError(f"{path}: there is no such model.")
        with path.open("rb") as start:
            head = start.read(512)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}.") from None
    if head.startswith((_GZIP, *_ZIP)) or head[257:262] == b"ustar" or path.suffix == ".tar":
        _check_size(path, path.stat().st_size, limits.FILE_BYTES)
        try:
            file: IO[bytes] = files.enter_context(path.open("rb"))
            if head.startswith(_GZIP):
                file = files.enter_context(_unpacked(path, file))
            members = _zip(path, file) if head.startswith(_ZIP) else _tar(path, file)
        except _DAMAGE as error:
            raise InputError(f"{path}: the archive is damaged or cut short: {error}.") from None
        return _Archive(path, members)
    if path.suffix.lower() == ".nnef":
        return _Folder(path.parent, path.name)
    raise InputError(
        f"{path}: is not an NNEF model. Pass a folder with a {GRAPH}, that file, "
        "a .tar, .tgz or .zip archive, or a file whose name ends in .tflite or .onnx."
    )


def inner_name(name: str) -> str | None:
    """A label or member as a path below the model's folder, or None if it would leave it.

    A leading slash means the model's folder, as it does to tract.
    """
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if ".." in parts or "\0" in name or (parts and re.fullmatch("[A-Za-z]:", parts[0])):
        return None
    return "/".join(parts)


def _check_size(place: Path, size: int, limit: int, what: str = "is") -> None:
    if size > limit:
        raise InputError(f"{place}: {what} larger than the limit of {limit >> 20} MiB.")


def _check_count(path: Path, count: int) -> None:
    if count > limits.ARCHIVE_MEMBERS:
        raise InputError(f"{path}: has more than the limit of {limits.ARCHIVE_MEMBERS:,} members.")


def _member_name(path: Path, name: str, *, link: bool) -> str | None:
    """The member's name, or None for what macOS adds to archives."""
    inner = inner_name(name)
    if inner is None:
        raise InputError(f"{path}: the member {name!r} lies outside the archive's folder.")
    if link:
        raise InputError(f"{path}: the member {name!r} is a link. Pack the file itself.")
    return None if "__MACOSX" in inner.split("/") else inner


class _TarHeaders(io.FileIO):
    """`tarfile` reads extended headers whole, at whatever size they claim."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= _TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        return super().read(size)


@contextmanager
def _unpacked(path: Path, packed: IO[bytes]) -> Iterator[IO[bytes]]:
    """On disk, since members are read in any order and may not fit in memory together."""
    with gzip.open(packed) as file, tempfile.TemporaryFile() as scratch:
        while chunk := file.read(_CHUNK_BYTES):
            scratch.write(chunk)
            _check_size(path, scratch.tell(), limits.FILE_BYTES, "unpacked, it is")
        scratch.seek(0)
        yield scratch


def _tar(path: Path, file: IO[bytes]) -> Members:
    headers = _TarHeaders(file.fileno(), closefd=False)

    def content(member: tarfile.TarInfo) -> bytes:
        headers.seek(member.offset_data)
        return io.FileIO.read(headers, member.size)

    members: dict[str, tuple[int, Callable[[], bytes]]] = {}
    with tarfile.open(fileobj=headers, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            _check_count(path, count)
            original = members.get(inner_name(member.linkname) or "") if member.islnk() else None
            link = member.issym() or (member.islnk() and original is None)
            name = _member_name(path, member.name, link=link)
            if name and original:
                members[name] = original
            elif name and member.issparse():
                raise InputError(f"{path}: {name} is sparse. Pack it again without --sparse.")
            elif name and member.isfile():
                members[name] = member.size, partial(content, member)
    return members


def _zip(path: Path, file: IO[bytes]) -> Members:
    # Counted on the bytes, because `zipfile` builds its whole directory before it can be asked.
    chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
    _check_count(path, sum(chunk.count(b"PK\x01\x02") for chunk in chunks))
    archive = zipfile.ZipFile(file)
    unpacked = sum(member.file_size for member in archive.infolist())
    _check_size(path, unpacked, limits.FILE_BYTES, "unpacked, it is")

    def unpack(member: zipfile.ZipInfo) -> bytes:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("only stored and deflated members are read")
        with archive.open(member) as content:
            return content.read(member.file_size + 1)

    members: dict[str, tuple[int, Callable[[], bytes]]] = {}
    for member in archive.infolist():
        name = _member_name(path, member.filename, link=member.external_attr >> 28 == 0xA)
        if name and not member.is_dir():
            members[name] = member.file_size, partial(unpack, member)
    return members
