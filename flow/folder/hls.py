"""What `build --backend hls4ml` writes, in place of `rtl/`, `vivado/` and `deploy/`."""

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.figures import size
from nnef_fpga.flow.files import Content
from nnef_fpga.flow.folder.opened import HLS_RECORD
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.hls import project
from nnef_fpga.hw.hls.record import HlsRecord
from nnef_fpga.quant.network import Conv, Depthwise, IntegerNetwork, bits_for
from nnef_fpga.quant.prune import prune

NO_CYCLES = (
    "C simulation has no clock, so it counts no cycles. Only Vitis HLS, which schedules the C++, "
    "can give them."
)
_BRAM36_BYTES = 4608


def check(network: IntegerNetwork) -> None:
    """Refuses what `generate` would, before any time is spent on a plan."""
    project.check(prune(network))


def generate(
    network: IntegerNetwork, design: Design, board: Board
) -> tuple[HlsRecord, dict[str, Content]]:
    """The plan gives the reuse factors. Images stay whole, and all weights on chip."""
    plan = design.plan
    made = project.generate(prune(network), plan.layers, part=board.part, clock_mhz=plan.clock_mhz)
    files: dict[str, Content] = {f"hls/{name}": content for name, content in made.files.items()}
    return made.record, files | {HLS_RECORD: made.record.model_dump_json(indent=1) + "\n"}


def notes(design: Design) -> tuple[str, ...]:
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
