"""`plan.json`: how each layer is built, keyed by tensor name."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

Storage = Literal["lut", "bram"]
Toolchain = Literal["vivado", "open"]
Architecture = Literal["layers", "shared"]
"""One block a layer, or one shared engine."""
PortBits = Literal[64, 128]
PLAIN_PORT_BITS: PortBits = 64
"""The width of the two streams that every board has. An UltraScale+ also has the other."""

_MOST = 1 << 31  # Far above any part, and small enough for the cost models' arithmetic.
Amount = Annotated[int, Field(ge=0, le=_MOST)]
Count = Annotated[int, Field(gt=0, le=_MOST)]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Fold(Entry):
    """One way to build a layer. A block reads the fields that apply to it."""

    lanes: Count = 1
    """Codes a beat at the output, and so requantizers."""
    simd: Count = 1
    """Input channels at once."""
    pe: Count = 1
    """Output channels at once."""
    taps: Count = 1
    """Window positions at once."""
    pixels: Count = 1
    """Output pixels at once."""
    tile: Count = 1
    """Output pixels that share one pass over the weights, one after the other."""
    dsps: Amount = 0
    """DSPs for the products of a matrix engine; the other products are built from LUTs."""
    adders: Literal["chains", "counters"] = "chains"
    """What sums the products that are in LUTs: carry chains alone, or also 6:3 counters."""
    unrolled: bool = False
    """Whether the weights are wired in as shifts and additions, for a whole pixel a cycle."""
    planes: Amount = 0
    """If not 0, the weights are wired in as tables that take so many bits of each code a cycle."""
    requantizer: Literal["dsp", "lut"] = "dsp"
    """What the layer's other multipliers are built from."""
    weights: Literal["lut", "bram", "ddr"] = "lut"
    """Where weights or tables are kept."""
    compressed: bool = False
    """Whether weights in DDR are stored in a lossless code."""
    table: Literal["entries", "curve"] = "entries"
    """Whether a table holds every entry, or computes them from pieces of parabolas."""
    buffer: Storage = "lut"
    """Where input pixels are kept."""
    reorder: Storage = "lut"
    """Where results wait to be put in raster order, if `pixels` or `tile` is above 1."""
    buffer_pixels: Amount = 0
    """Input pixels that the layer can hold. A block raises it to the least that it needs."""


class Fifo(Entry):
    """The FIFO before one input of a layer, in beats of the edge's wider end; 0 is none."""

    depth: Amount = 0
    storage: Storage = "lut"


class LayerPlan(Fold):
    """A layer's fold, with one FIFO an input."""

    fifos: tuple[Fifo, ...] = ()


UNITS = {
    "lut_sites": "LUT sites",
    "lut": "LUTs",
    "lutram": "LUTs as memory",
    "carry4": "CARRY4s",
    "dsp": "DSPs",
    "bram36": "BRAM36",
    "uram": "URAM",
}
"""What each figure that a budget can limit is called."""


class Budget(Entry):
    """What the whole design may take, shell included."""

    lut: Amount
    """LUT sites: LUTs, and the carry bits that no LUT of their own feeds."""
    lutram: Amount
    """How many of the LUTs may be RAM or shift registers."""
    dsp: Amount
    bram36: Amount
    carry4: Amount | None = None
    uram: Amount = 0

    @property
    def released(self) -> bool:
        """Whether this is a budget of the first release, which has no `carry4`.

        Such a budget keeps its meaning: it is for the accelerator without a shell, and `lut`
        counts no carry bits.
        """
        return self.carry4 is None

    @property
    def limits(self) -> dict[str, int]:
        """Each limit, under the name in `UNITS` of the figure that it holds down."""
        if self.carry4 is None:
            logic = {"lut": self.lut, "lutram": self.lutram}
        else:
            logic = {"lut_sites": self.lut, "lutram": self.lutram, "carry4": self.carry4}
        return logic | {"dsp": self.dsp, "bram36": self.bram36, "uram": self.uram}


class Plan(Entry):
    version: Literal[1] = 1
    board: str
    clock_mhz: PositiveFloat
    toolchain: Toolchain = "vivado"
    """The tools that the budget was chosen for."""
    budget: Budget
    until: tuple[str, ...] = ()
    """The tensors that were made the outputs, if any."""
    strip_width: Count | None = None
    """Columns of the input in each strip, overlap included; None runs whole images."""
    input_pixels: Count = 1
    """Neighbours in a row of the input that the first layers take as one pixel."""
    port_bits: PortBits = PLAIN_PORT_BITS
    """Of the streams that carry frames and results."""
    architecture: Architecture = "layers"
    engine: dict[str, int | bool | str] = {}
    """The shared engine's configuration, field by field."""
    layers: dict[str, LayerPlan]
    """With a shared engine, only the layers that run after it, each in a block of its own."""
