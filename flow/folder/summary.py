"""`summary.json`: a design as plain figures, from which tables, the report and exports are made."""

import hashlib
from typing import Any, Literal

from pydantic import PositiveFloat, model_validator

from nnef_fpga.boards.board import Board, migrated
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.mixed.split import layer_products
from nnef_fpga.hw.plan import Entry, Fold, Plan
from nnef_fpga.quant import formats
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.network import (
    Conv,
    Depthwise,
    Layer,
    Stepped,
    Stream,
    Windowed,
    bits_for,
)

BackendName = Literal["amaranth", "hls4ml"]


class Usage(Entry):
    """Predicted resources. `lut_sites` includes `lut`, and that includes `lutram`.

    The first release predicted neither `lut_sites` nor `carry4`.
    """

    lut: int
    lut_sites: int | None = None
    lutram: int
    carry4: int | None = None
    dsp: int
    bram36: float
    uram: int = 0

    @property
    def sites(self) -> int:
        """`lut_sites`, or the nearest to it that is known."""
        return self.lut if self.lut_sites is None else self.lut_sites

    @staticmethod
    def of(resources: Resources) -> "Usage":
        return Usage(
            lut=round(resources.lut),
            lut_sites=round(resources.lut_sites),
            lutram=round(resources.lutram),
            carry4=round(resources.carry4),
            dsp=resources.dsp,
            bram36=resources.bram36,
            uram=resources.uram,
        )


class LayerSummary(Entry):
    """`inputs` are the layers that feed this one; `shape` is its output's, channels last."""

    kind: str
    window: str
    inputs: tuple[str, ...]
    shape: tuple[int, int, int]
    format: str
    macs: int
    weight_bytes: int
    cycles: int
    usage: Usage
    ddr_bytes: int
    written_bytes: int = 0
    """To DDR; `ddr_bytes` are read from it."""
    array_use: float | None = None
    """The share of a shared engine's multipliers that work, if the layer runs on one."""

    @property
    def operation(self) -> str:
        return f"{self.kind} {self.window}".strip()


class EngineSummary(Entry):
    """A shared engine, and the buffer in DDR from which it runs this model."""

    multipliers: int
    memory_bytes: int
    usage: Usage
    image_bytes: int
    """The program, weights, requantizers and tables: `weights.bin`."""
    scratch_bytes: int
    image_hash: str


class Summary(Entry):
    """What the planner predicts.

    `layers` has the keys of `plan.layers`, and before them the layers that a shared engine runs.
    """

    version: Literal[1] = 1
    model: str
    backend: BackendName
    design_hash: str
    board: Board
    interval_cycles: int
    latency_cycles: int
    usage: Usage
    ddr_bytes: int
    bandwidth_bound: bool
    bottleneck: str
    strips: int
    notes: tuple[str, ...]
    layers: dict[str, LayerSummary]
    plan: Plan
    required_fps: PositiveFloat | None = None
    """What `--fps` asked for."""
    engine: EngineSummary | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_board_migrated(cls, entries: Any) -> Any:
        """A board of version 1 gave its DDR in cycles of whatever clock the plan has."""
        match entries:
            case {"board": dict(board), "plan": {"clock_mhz": int(clock) | float(clock)}}:
                return entries | {"board": migrated(board, clock)}
        return entries

    @property
    def fps(self) -> float:
        return self.plan.clock_mhz * 1e6 / self.interval_cycles

    @property
    def latency_ms(self) -> float:
        return self.latency_cycles / self.plan.clock_mhz / 1e3

    @property
    def image_hash(self) -> str:
        """What tells apart two models that run on the same shared engine."""
        return self.engine.image_hash if self.engine else ""

    @property
    def limit(self) -> str:
        return "DDR bandwidth" if self.bandwidth_bound else "compute"

    def figures(self) -> dict[str, float]:
        """The headline figures, under the keys that `simulate` and `synth` use for theirs."""
        cycles = {"interval_cycles": self.interval_cycles, "latency_cycles": self.latency_cycles}
        return cycles | self.usage.model_dump(exclude_none=True)


def summarize(
    design: Design | SharedDesign,
    graph: Graph,
    board: Board,
    *,
    model: str,
    design_hash: str,
    backend: BackendName = "amaranth",
) -> Summary:
    estimate = design.estimate
    engine = _engine(design) if isinstance(design, SharedDesign) else None
    producers = {layer.name: name for name, layer in design.layers.items()}
    layers = {}
    for name, layer in design.layers.items():
        predicted = estimate.layers[name]
        macs = layer_products(layer)
        own = layer.cell if isinstance(layer, Stepped) else layer
        shared = engine and name not in design.plan.layers
        layers[name] = LayerSummary(
            kind=type(own).__name__,
            window=_window(own),
            inputs=tuple(producers[each.name] for each in layer.inputs if each.name in producers),
            shape=(layer.output.height, layer.output.width, layer.output.channels),
            format=describe_stream(layer.output, graph),
            macs=macs,
            weight_bytes=_weight_bytes(own),
            cycles=predicted.cycles,
            usage=Usage.of(predicted.resources),
            ddr_bytes=predicted.ddr_bytes,
            written_bytes=predicted.written_bytes,
            array_use=array_use(macs, predicted.cycles, engine) if engine and shared else None,
        )
    return Summary(
        model=model,
        backend=backend,
        design_hash=design_hash,
        board=board,
        interval_cycles=estimate.interval_cycles,
        latency_cycles=estimate.latency_cycles,
        usage=Usage.of(estimate.resources),
        ddr_bytes=estimate.ddr_bytes,
        bandwidth_bound=estimate.bandwidth_bound,
        bottleneck=estimate.bottleneck,
        strips=design.strips.count if isinstance(design, Design) and design.strips else 1,
        notes=design.network.notes,
        layers=layers,
        plan=design.plan,
        engine=engine,
    )


def array_use(macs: int, cycles: int, engine: EngineSummary) -> float:
    return round(min(macs / max(cycles * engine.multipliers, 1), 1), 4)


def _engine(design: SharedDesign) -> EngineSummary:
    return EngineSummary(
        multipliers=design.engine.rows * design.engine.lanes,
        memory_bytes=design.engine.memory_words * design.engine.lanes,
        usage=Usage.of(design.engine_resources),
        image_bytes=len(design.image),
        scratch_bytes=design.program.scratch_bytes,
        image_hash=hashlib.sha256(design.image).hexdigest(),
    )


def describe_fold(fold: Fold) -> str:
    """The parts of a fold that exceed 1, such as `pe 16, simd 9`, and `DDR` if weights stream."""
    if fold.unrolled:
        return "unrolled"
    counts = {
        name: getattr(fold, name) for name in ("pe", "simd", "taps", "pixels", "tile", "lanes")
    }
    parts = [f"{name} {count}" for name, count in counts.items() if count > 1]
    parts = [f"planes {fold.planes}"] * bool(fold.planes) + parts or ["serial"]
    return ", ".join(
        parts + ["compressed DDR" if fold.compressed else "DDR"] * (fold.weights == "ddr")
    )


def _weight_bytes(layer: Layer) -> int:
    if not isinstance(layer, Conv | Depthwise):
        return 0
    bits = bits_for(int(layer.weights.min()), int(layer.weights.max()))
    return -(-layer.weights.size * bits // 8)


def _window(layer: Layer) -> str:
    if not isinstance(layer, Windowed):
        return ""
    rows, columns = layer.window.size
    strides = ",".join(map(str, dict.fromkeys(layer.window.stride)))
    return f"{rows}x{columns}" + (f"/{strides}" if strides != "1" else "")


def describe_stream(stream: Stream, graph: Graph) -> str:
    tensor = graph.tensors.get(stream.name)
    if tensor and tensor.format:
        return formats.describe(tensor.format)
    return f"{'int' if stream.signed else 'uint'}{stream.bits}"
