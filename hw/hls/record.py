"""`hls.json`: what the report and `simulate` need to know of an HLS project."""

from typing import Literal

from nnef_fpga.hw.plan import Entry

TOP = "nnef_accelerator"
SCRIPT = "build_prj.tcl"
INPUT_VECTORS = "tb_data/tb_input_features.dat"
OUTPUT_VECTORS = "tb_data/tb_output_predictions.dat"


class Port(Entry):
    """An AXI4-Stream. A beat is `lanes` channels of a pixel of `shape`, each of `type`.

    The first release stored no `lanes`: its beats were whole pixels.
    """

    name: str
    shape: tuple[int, int, int]
    type: str
    lanes: int | None = None


class HlsLayer(Entry):
    """`processes` are hls4ml's layers, capitalized, and our kernels, in order.

    `reuse_factor` and `multipliers` are those of the layer's weights, if it has any. `trace` names
    the log of its codes in C simulation, and `kept` the channels that pruning left.
    """

    processes: tuple[str, ...]
    shape: tuple[int, int, int]
    reuse_factor: int | None
    multipliers: int | None
    trace: str | None
    kept: tuple[int, ...] | None


class HlsRecord(Entry):
    """Ports and layers by the names of their tensors."""

    version: Literal[1] = 1
    design_hash: str
    hls4ml: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    layers: dict[str, HlsLayer]
