"""Why a node cannot be lowered, before and after its place in the model is known."""

from dataclasses import dataclass
from typing import Literal

from nnef_fpga.quant.graph import Position


@dataclass(frozen=True)
class Problem:
    """One reason why a model cannot be built. Calibration cures those of the kind `format`."""

    position: Position
    tensor: str
    message: str
    kind: Literal["unsupported", "format"]

    def __str__(self) -> str:
        return f"{self.position}: {self.message}"


class Refusal(Exception):
    """The node has no hardware. The message continues a sentence that starts with its name."""


class NeedsFormat(Exception):
    """An operand can be neither carried exactly nor proven. `operand` is its number, if known."""

    def __init__(self, operand: int | None = None) -> None:
        super().__init__()
        self.operand = operand
