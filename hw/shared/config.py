"""The size of a shared engine: all that its circuit depends on."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from nnef_fpga.hw.plan import Amount, Count, Entry

BANKS = 4
"""Word `a` of the activation memory lies in bank `a % BANKS`."""
READ_CYCLES = 3
"""From a bank's address to its word."""
ADDRESS_BITS = 16
"""Addresses in the activation memory are computed modulo `2**ADDRESS_BITS`."""
SUM_BITS = 32
"""Accumulators work modulo `2**SUM_BITS`."""


class Engine(Entry):
    """A word is `lanes` bytes everywhere: in DDR, on chip, and in the stream of parameters.

    Each cycle the array multiplies `slots` words by a matrix, which gives `lanes` sums.
    """

    lanes: Literal[2, 4, 8, 16, 32] = 8
    slots: Literal[1, 2, 3] = 3
    dsp_rows: Amount = 0
    """Rows of the matrix that DSPs multiply, at `lanes / 2` DSPs a row. LUTs do the others."""
    tile_pixels: Annotated[int, Field(ge=2, le=1024)] = 512
    """Accumulators of each lane, and so the most pixels that one instruction computes."""
    slopes: Literal[1, 2] = 1
    """With two, a requantizer has another slope below its pivot, as a leaky ReLU needs."""
    products: bool = False
    """Whether the accumulators can multiply two tensors."""
    transposes: bool = False
    """Whether a tensor can be transposed on its way to be the array's weights."""
    softmax_lanes: Literal[0, 1, 2, 4] = 0
    """Codes a cycle that a load can make a softmax of."""
    memory_words: Annotated[int, Field(ge=BANKS, le=1 << ADDRESS_BITS, multiple_of=BANKS)] = 4096
    memory: Literal["bram", "uram"] = "bram"
    queue_words: Count = 512
    """Parameters that can be fetched before the array needs them."""
    ports: Literal[1, 2, 4] = 1
    port_bytes: Literal[8, 16] = 8

    @model_validator(mode="after")
    def _rows_exist(self) -> "Engine":
        if self.dsp_rows > self.rows:
            raise ValueError(f"dsp_rows is {self.dsp_rows}, but the array has {self.rows} rows")
        return self

    @property
    def rows(self) -> int:
        """Of the matrix: the codes that the array takes each cycle."""
        return self.slots * self.lanes

    @property
    def stage_bits(self) -> int:
        """Of a transfer's `Stage`, as far as the circuit looks at it."""
        return 2 if self.transposes or self.softmax_lanes else 0

    @property
    def word_bits(self) -> int:
        return 8 * self.lanes
