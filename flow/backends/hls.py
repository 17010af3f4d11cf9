"""What `build --backend hls4ml` writes, in place of `rtl/`, `vivado/` and `deploy/`."""

from collections.abc import Mapping

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.backends.backend import Backend, Generated
from nnef_fpga.flow.figures import size
from nnef_fpga.flow.files import Content
from nnef_fpga.flow.folder.opened import HLS_RECORD, Folder
from nnef_fpga.flow.progress import Progress
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.hls import project
from nnef_fpga.hw.hls.record import HlsRecord
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.shell.joining import JOINED
from nnef_fpga.quant.network import Conv, Depthwise, IntegerNetwork, Ints, bits_for
from nnef_fpga.quant.prune import prune
from nnef_fpga.sim.rtl import hls

NO_CYCLES = (
    "C simulation has no clock, so it counts no cycles. Only Vitis HLS, which schedules the C++, "
    "can give them."
)
_BRAM36_BYTES = 4608


class Hls4ml(Backend):
    writes_verilog = False

    def check(self, network: IntegerNetwork) -> None:
        project.check(prune(network))

    def generate(
        self,
        network: IntegerNetwork,
        design: Design | SharedDesign,
        board: Board,
        progress: Progress,
    ) -> Generated:
        """The plan gives the reuse factors. Images stay whole, and all weights on chip."""
        assert isinstance(design, Design), "only Verilog has a shared engine"
        progress("Generating the HLS project")
        plan = design.plan
        folds = plan.layers | {
            name.removeprefix(JOINED): fold
            for name, fold in plan.layers.items()
            if name.startswith(JOINED)
        }
        made = project.generate(prune(network), folds, part=board.part, clock_mhz=plan.clock_mhz)
        files: dict[str, Content] = {f"hls/{name}": content for name, content in made.files.items()}
        files[HLS_RECORD] = made.record.model_dump_json(indent=1) + "\n"
        return Generated(made.record, files, _notes(design))

    def record(self, folder: Folder) -> HlsRecord:
        return folder.hls_record

    def simulate(
        self, folder: Folder, inputs: Mapping[str, Ints], stall: float, progress: Progress
    ) -> hls.Outcome:
        return hls.simulate(folder.hls, folder.hls_record, folder.network, inputs, progress)


def _notes(design: Design) -> tuple[str, ...]:
    """Where the plan fits its budget by means that hls4ml lacks."""
    found = []
    if design.strips:
        found.append(
            "The plan cuts images into strips, but hls4ml buffers whole rows, so the project may "
            "exceed the budget."
        )
    weight_bytes = sum(
        layer.weights.size * bits_for(int(layer.weights.min()), int(layer.weights.max())) // 8
        for layer in design.network.layers
        if isinstance(layer, Conv | Depthwise)
    )
    room = design.plan.budget.bram36 * _BRAM36_BYTES
    if weight_bytes > room and design.estimate.ddr_bytes:
        found.append(
            f"The plan streams weights from DDR, but hls4ml keeps all {size(weight_bytes)} on "
            f"chip, and the budget has {size(room)} of block RAM."
        )
    return tuple(found)
