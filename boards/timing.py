"""`deploy/timing.json`: how fast a bitstream may run. Each toolchain writes it for the driver."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat

from nnef_fpga.boards.board import Board

_ROUNDING_MHZ = 0.005
"""Boards list their clocks to two decimals."""


class Timing(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    design_hash: str
    toolchain: Literal["vivado", "open"] = "vivado"
    fmax_mhz: PositiveFloat | None = None
    """The fastest clock that meets every path. The first release did not record it."""
    clock_mhz: PositiveFloat
    """The lower of `fmax_mhz` and the build's clock. The driver sets no clock above it."""
    setup_slack_ns: float
    """At the build's clock."""
    hold_slack_ns: float
    tools: dict[str, str] = {}
    """The version of each program that made the bitstream."""


def expected_clock(board: Board, timing: Timing) -> float:
    """The fastest of the board's clocks that the bitstream may run at.

    The driver divides the PLL that it finds, so it may get closer to `timing.clock_mhz` still.
    """
    usable = (mhz for mhz in board.clocks_mhz if mhz <= timing.clock_mhz + _ROUNDING_MHZ)
    return max(usable, default=timing.clock_mhz)
