"""`design.json`: what simulation and synthesis need to know of the Verilog in `rtl/`."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveInt, StringConstraints

from nnef_fpga.hw.plan import PLAIN_PORT_BITS, Entry, PortBits
from nnef_fpga.quant.network import Stream

TOP = "nnef_accelerator"
SHELL = "nnef_shell"

Bus = Literal["axi3", "axi4"]
"""The form of the shell's ports: a Zynq-7000's, or an UltraScale+'s."""

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Beats(Entry):
    """How a tensor travels on one stream: the fields of its `Stream`, and the lanes of a beat."""

    name: str
    height: PositiveInt
    width: PositiveInt
    channels: PositiveInt
    bits: PositiveInt
    signed: bool
    kept: tuple[int, ...] | None = None
    lanes: PositiveInt

    @staticmethod
    def of(stream: Stream, lanes: int) -> "Beats":
        return Beats(
            name=stream.name,
            height=stream.height,
            width=stream.width,
            channels=stream.channels,
            bits=stream.bits,
            signed=stream.signed,
            kept=stream.kept,
            lanes=lanes,
        )

    @property
    def per_pixel(self) -> int:
        return -(-self.channels // self.lanes)

    @property
    def per_frame(self) -> int:
        return self.height * self.width * self.per_pixel


class Part(Entry):
    """A module of its own, instantiated directly in the top level.

    Its ports are those that `verilog.emit` gives a component: `clk` and `rst` if it has a register,
    and `NAME__payload`, `NAME__valid` and `NAME__ready` for each stream.
    """

    module: Identifier
    instance: Identifier


class FifoPart(Part):
    """A FIFO of `depth` beats, with streams `i` and `o`, before input number `input` of a layer."""

    input: NonNegativeInt
    depth: PositiveInt


class Image(Entry):
    """The bytes of `weights.bin` that a layer reads over and over on its stream `w`."""

    offset: NonNegativeInt
    length: PositiveInt


class LayerPart(Part):
    """A block, with streams `i0`, `i1`, ... and `o`. `kind` is the name of its layer's class."""

    kind: str
    inputs: tuple[Beats, ...]
    output: Beats
    cycles: PositiveInt
    """Predicted cycles a frame, or a strip."""
    weights: Image | None = None
    fifos: tuple[FifoPart, ...] = ()
    edges: tuple[Identifier, ...] = ()
    """Further instances that count as this layer's: converters before it, the fork after it."""


class Spill(Entry):
    """A tensor in a shared engine's buffer, until so many compute instructions have finished.

    Code `(y, x, c)` is at byte `offset + y * row + x * pixel + c // lanes * block + c % lanes`.
    """

    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    offset: NonNegativeInt
    size: PositiveInt
    row: NonNegativeInt
    pixel: NonNegativeInt
    block: NonNegativeInt
    lanes: PositiveInt
    computes: PositiveInt


class Manifest(Entry):
    """`layers` is keyed as in the plan, in order of evaluation, with those of the two ports.

    With a shared engine, they are only those of its tail.
    """

    version: Literal[1] = 1
    design_hash: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
    layers: dict[str, LayerPart]
    shell: Bus | None = None
    """None in a build of the first release, whose bitstream has Xilinx's DMA instead."""
    port_bits: PortBits = PLAIN_PORT_BITS
    """Of the accelerator's streams, and of the shell's master that feeds them."""
    turns: tuple[tuple[str, PositiveInt], ...] = ()
    """A shared engine's compute instructions in order: a layer, and how many in a row are its."""
    spills: dict[str, Spill] = {}  # noqa: RUF012 (pydantic copies it)

    @property
    def layer_of_instance(self) -> dict[str, str]:
        return {
            instance: name
            for name, layer in self.layers.items()
            for instance in (layer.instance, *layer.edges, *(each.instance for each in layer.fifos))
        }

    @property
    def streams_weights(self) -> bool:
        return any(layer.weights for layer in self.layers.values())
