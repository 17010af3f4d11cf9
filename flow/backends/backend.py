"""What the commands ask of every back end."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.files import Content
from nnef_fpga.flow.folder.opened import Folder
from nnef_fpga.flow.progress import Progress
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.hls.record import HlsRecord
from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.quant.network import IntegerNetwork, Ints
from nnef_fpga.sim.rtl.hls import Outcome
from nnef_fpga.sim.rtl.simulate import Measurement

Record = Manifest | HlsRecord
"""A back end's own description of what it wrote."""
Found = Measurement | Outcome
"""What a simulation found."""


@dataclass(frozen=True)
class Generated:
    """`files` are by their paths in the build folder, and `notes` are for the user."""

    record: Record
    files: dict[str, Content]
    notes: tuple[str, ...] = ()


class Backend(ABC):
    writes_verilog: ClassVar[bool]
    """Whether its builds have `rtl/`, and so cycles, a driver and a bitstream."""

    @abstractmethod
    def check(self, network: IntegerNetwork) -> None:
        """Refuses what `generate` would, before any time is spent on a plan."""

    @abstractmethod
    def generate(
        self,
        network: IntegerNetwork,
        design: Design | SharedDesign,
        board: Board,
        progress: Progress,
    ) -> Generated:
        """`network` is the reference: neither pruned nor cut into strips."""

    @abstractmethod
    def record(self, folder: Folder) -> Record:
        """The record that `generate` gave, read back from a build."""

    @abstractmethod
    def simulate(
        self, folder: Folder, inputs: Mapping[str, Ints], stall: float, progress: Progress
    ) -> Found:
        """Runs the build's own files on the codes in `inputs`."""
