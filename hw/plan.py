"""`plan.json`: how each layer is built, keyed by tensor name."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

Storage = Literal["lut", "bram"]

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
    requantizer: Literal["dsp", "lut"] = "dsp"
    """What the layer's other multipliers are built from."""
    weights: Literal["lut", "bram", "ddr"] = "lut"
    """Where weights or tables are kept."""
    compressed: bool = False
    """Whether weights in DDR are stored in a lossless code."""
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


class Budget(Entry):
    lut: Amount
    lutram: Amount
    """How many of the LUTs may be RAM or shift registers."""
    dsp: Amount
    bram36: Amount


class Plan(Entry):
    version: Literal[1] = 1
    board: str
    clock_mhz: PositiveFloat
    budget: Budget
    until: tuple[str, ...] = ()
    """The tensors that were made the outputs, if any."""
    strip_width: Count | None = None
    """Columns of the input in each strip, overlap included; None runs whole images."""
    layers: dict[str, LayerPlan]
