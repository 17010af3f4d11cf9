"""The shared engine's instructions, and their bits in DDR.

Four units each work through a list of their own, in order: `Fetch`, `Load`, `Compute` and `Store`.
They meet only in the queue of parameters, and in each instruction's `After`.
"""

from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from amaranth.lib import data

from nnef_fpga.hw.shared.config import ADDRESS_BITS

INSTRUCTION_BYTES = 32
COUNT_BITS = 16


class Region(IntEnum):
    """What an address in DDR counts from."""

    IMAGE = 0
    """The program, its parameters, and the tensors between layers."""
    INPUT = 1
    OUTPUT = 2


class Stage(IntEnum):
    """What is done to words from DDR on their way, if the engine can. See `hw.shared.stages`."""

    NONE = 0
    TRANSPOSE = 1
    """Of a `Fetch` of whole squares of `lanes` words."""
    SETUP = 2
    """Of a `Load` whose words set the softmax up. It writes one word of anything, at `chip`."""
    SOFTMAX = 3
    """Of a `Load` of whole pixels, in one run."""


@dataclass(frozen=True)
class After:
    """An instruction starts once so many of this frame's instructions have finished.

    The circuit compares modulo `2**COUNT_BITS`, so a count must lie within half of that of the
    unit's own. A unit overlaps its instructions: one that needs the results of an earlier one
    must wait for that too.
    """

    loads: int = 0
    computes: int = 0
    stores: int = 0


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """Moves `runs` runs of `words` words. Addresses and steps count words.

    Run `n` starts at `ddr + n * ddr_step` in its region, and at `chip + n * chip_step` on chip.
    """

    after: After = After()
    region: Region = Region.IMAGE
    ddr: int
    words: int
    runs: int = 1
    ddr_step: int = 0
    chip: int = 0
    chip_step: int = 0
    stage: Stage = Stage.NONE


class Fetch(Transfer):
    """From DDR to the end of the queue of parameters. It has no address on chip."""


class Load(Transfer):
    """From DDR to the activation memory."""


class Store(Transfer):
    """From the activation memory to DDR."""


@dataclass(frozen=True, kw_only=True)
class Axis:
    """The rows or the columns of a tile. Steps count words, and may be 0 or negative.

    At position `n`, a tap is inside the tensor if `low <= n * stride + tap < high`.
    """

    count: int = 1
    source_step: int = 0
    target_step: int = 0
    stride: int = 0
    low: int = 0
    high: int = 1


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Takes `passes` passes from the queue of parameters, and runs each over one tile of pixels.

    A tap outside the tensor reads the byte `fill` in every lane. If `unsigned`, each byte that is
    read, `fill` too, stands for its value less 128; else it is signed. With `lookup`, each byte
    goes through its lane's table before it is written.
    """

    after: After = After()
    passes: int
    source: int
    target: int
    rows: Axis = Axis()
    columns: Axis = Axis()
    fill: int = 0
    unsigned: bool = False
    lookup: bool = False

    @property
    def pixels(self) -> int:
        return self.rows.count * self.columns.count


Instruction = Transfer | Compute

AFTER = data.StructLayout(dict.fromkeys(("loads", "computes", "stores"), COUNT_BITS))
TRANSFER = data.StructLayout(
    {
        "after": AFTER,
        "region": 2,
        "ddr": 28,
        "words": 24,
        "runs": 16,
        "ddr_step": 28,
        "chip": ADDRESS_BITS,
        "chip_step": ADDRESS_BITS,
        "stage": 2,
    }
)
AXIS = data.StructLayout(
    {
        "count": 11,
        "source_step": ADDRESS_BITS,
        "target_step": ADDRESS_BITS,
        "stride": 5,
        "low": 8,
        "high": 13,
    }
)
COMPUTE = data.StructLayout(
    {
        "after": AFTER,
        "passes": 20,
        "source": ADDRESS_BITS,
        "target": ADDRESS_BITS,
        "rows": AXIS,
        "columns": AXIS,
        "fill": 8,
        "unsigned": 1,
        "lookup": 1,
    }
)

_MODULAR = {*AFTER.members, "source_step", "target_step", "chip_step", "ddr_step"}
_MODULAR |= {"source", "target", "offset", "fill"}


_Field = tuple[Any, int, int, data.Layout | None]
_FIELDS: dict[int, tuple[data.Layout, list[_Field]]] = {}


def _fields(layout: data.Layout) -> list[_Field]:
    """Names, offsets, widths and inner layouts, which Amaranth would compute anew for each pass."""
    if id(layout) not in _FIELDS:
        inner = {name: f.shape for name, f in layout if isinstance(f.shape, data.Layout)}
        fields = [(name, f.offset, f.width, inner.get(name)) for name, f in layout]
        _FIELDS[id(layout)] = layout, fields  # Held, so that no other layout gets its id.
    return _FIELDS[id(layout)][1]


def pack(layout: data.Layout, fields: Any) -> int:
    """Nested dictionaries and lists as bits. A number that does not fit its field is an error."""
    bits = 0
    for name, offset, width, inner in _fields(layout):
        value = fields[name]
        if inner is not None:
            value = pack(inner, value)
        elif name in _MODULAR:
            value = int(value) % (1 << width)
        elif not 0 <= value < 1 << width:
            raise ValueError(f"{name} is {value}, which does not fit {width} bits")
        bits |= int(value) << offset
    return bits


def unpack(layout: data.Layout, bits: int) -> dict[Any, Any]:
    """The reverse of `pack`, with every number unsigned."""
    fields: dict[Any, Any] = {}
    for name, offset, width, inner in _fields(layout):
        value = bits >> offset & ((1 << width) - 1)
        fields[name] = value if inner is None else unpack(inner, value)
    return fields


def encode(instruction: Instruction) -> bytes:
    layout = COMPUTE if isinstance(instruction, Compute) else TRANSFER
    return pack(layout, asdict(instruction)).to_bytes(INSTRUCTION_BYTES, "little")


def decode(kind: type[Instruction], encoded: bytes) -> Instruction:
    fields = unpack(COMPUTE if kind is Compute else TRANSFER, int.from_bytes(encoded, "little"))
    fields["after"] = After(**fields["after"])
    if kind is Compute:
        fields |= {axis: Axis(**fields[axis]) for axis in ("rows", "columns")}
        fields |= {flag: bool(fields[flag]) for flag in ("unsigned", "lookup")}
    else:
        fields |= {"region": Region(fields["region"]), "stage": Stage(fields["stage"])}
    return kind(**fields)
