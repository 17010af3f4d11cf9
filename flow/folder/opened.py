"""A build folder, opened for the commands that follow `build`."""

import json
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from nnef_fpga.boards import driver
from nnef_fpga.boards.board import board_names
from nnef_fpga.flow import nnef
from nnef_fpga.flow.files import Content, StrPath, add_file, drop_files, finish_interrupted
from nnef_fpga.flow.folder import agreement
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.hw.hls.record import HlsRecord
from nnef_fpga.hw.manifest import SHELL, Manifest
from nnef_fpga.hw.plan import Plan
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.lower import lower
from nnef_fpga.quant.network import IntegerNetwork

PLAN = "plan.json"
MANIFEST = "design.json"
HLS_RECORD = "hls.json"
PROGRAM = "program.txt"
SUMMARY = "summary.json"
SIMULATION = "simulation.json"
SYNTHESIS = "synthesis.json"
ROUTING = "routing.json"
REPORT = "report.html"

Stored = TypeVar("Stored", bound=BaseModel)


@dataclass(frozen=True)
class Folder:
    """What `build` wrote. Each part is read when it is first asked for."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def rtl(self) -> Path:
        return self.path / "rtl"

    @property
    def vivado(self) -> Path:
        return self.path / "vivado"

    @property
    def deploy(self) -> Path:
        return self.path / "deploy"

    @property
    def hls(self) -> Path:
        return self.path / "hls"

    @cached_property
    def summary(self) -> Summary:
        summary = self.load(SUMMARY, Summary)
        self._refuse(SUMMARY, agreement.summary_faults(summary))
        return summary

    @property
    def plan(self) -> Plan:
        """The plan as it was built, whatever the user has done to `plan.json` since."""
        return self.summary.plan

    @cached_property
    def manifest(self) -> Manifest:
        manifest = self.load(MANIFEST, Manifest)
        self._refuse(MANIFEST, agreement.manifest_faults(manifest, self.summary))
        self._refuse(MANIFEST, agreement.edits(self.path, MANIFEST))
        return manifest

    @cached_property
    def codec(self) -> driver.Codec:
        """How the driver packs samples for this design."""
        name = f"deploy/{driver.METADATA}"
        try:
            self._refuse(name, agreement.metadata_faults(self.path, name))
            metadata = json.loads((self.path / name).read_bytes())
            codec = driver.Codec(metadata)
            strips = codec.frames_per_sample, (metadata["strips"] or {}).get("width")
        except OSError as error:
            self._refuse(name, [str(error.strerror)])
        except (ValueError, LookupError, TypeError, ArithmeticError, StopIteration):
            self._refuse(name, ["damaged, or written by another release"])
        if strips != (self.summary.strips, self.plan.strip_width):
            self._refuse(name, [f"its strips are not those of {SUMMARY}"])
        return codec

    @cached_property
    def hls_record(self) -> HlsRecord:
        return self.load(HLS_RECORD, HlsRecord)

    @cached_property
    def graph(self) -> Graph:
        return nnef.read(self.path / "model")

    @cached_property
    def network(self) -> IntegerNetwork:
        """The reference: the model in `model/`, neither pruned nor cut into strips."""
        return lower(self.graph, until=self.plan.until)

    def require_verilog(self, what: str) -> None:
        """Refuses `what`, a command or an option, on a build for hls4ml."""
        if self.summary.backend != "amaranth":
            raise InputError(f"{self.path}: {needs_verilog(what)}")

    def require_shell(self, what: str) -> None:
        """Refuses `what` also on a build of the first release, and says how to renew it."""
        self.require_verilog(what)
        if self.manifest.shell is None:
            board, here = self.summary.board.name, str(self.path)
            board = board if board in board_names() else "YOUR_BOARD.toml"
            command = ["build", here, "--board", board, "--plan", str(self.path / PLAN), "-o", here]
            raise InputError(
                f"{self.path}: {what} needs rtl/{SHELL}.v, which this build is too old to have. "
                "Build it again from its own model and plan; files that you edited are kept:\n"
                f"  nnef-fpga {shlex.join(command)}"
            )

    def load(self, name: str, kind: type[Stored]) -> Stored:
        path = self.path / name
        try:
            return kind.model_validate_json(path.read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f'{path}: {error.strerror}. Run "nnef-fpga build" again.') from error
        except (ValidationError, UnicodeError, OverflowError) as error:
            raise InputError(
                f'{path}: damaged, or written by another release. Run "nnef-fpga build" again.'
            ) from error

    def store(self, name: str, content: Content) -> tuple[str, ...]:
        """Writes a file that a later build may replace or delete, and says if an edit was kept."""
        return add_file(self.path, name, content)

    def drop(self, names: Collection[str]) -> tuple[str, ...]:
        """Deletes files that are out of date, and says which were the user's and so were kept."""
        return drop_files(self.path, names)

    def _refuse(self, name: str, faults: Iterable[str]) -> None:
        for fault in faults:
            raise InputError(f'{self.path / name}: {fault}. Run "nnef-fpga build" again.')


def needs_verilog(what: str) -> str:
    return (
        f"{what} needs Verilog, and the hls4ml back end writes C++, which Vitis HLS turns into an "
        "IP core for your own block design. Build without --backend hls4ml to use it."
    )


def is_build(path: StrPath) -> bool:
    """Whether `path` is a build folder, once the last renames of a killed build have been made."""
    finish_interrupted(Path(path))
    return Path(path, SUMMARY).is_file()


def model_path(path: StrPath) -> Path:
    """Where a command takes a model, a build folder stands for the model in it."""
    holds_model = Path(path, "graph.nnef").exists()
    return Path(path, "model") if is_build(path) and not holds_model else Path(path)


def open_folder(path: StrPath) -> Folder:
    if not is_build(path):
        problem = "not a build folder" if Path(path).exists() else "no such folder"
        raise InputError(
            f'{path}: {problem}. Make one with "nnef-fpga build MODEL --board NAME -o DIR".'
        )
    return Folder(Path(path))
