"""The values of a model while it is read, and how they become a `Graph`'s tensors.

A value is a `Handle` if it is a tensor of the graph, and a plain array if it is a constant without
a format.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.readers.stand_ins import once_each
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.graph import Position, Shape


@dataclass(eq=False)
class Handle:
    """A tensor of the graph: an input, a result, or a constant, which has `data`.

    A variable has its first value as `data`, and `varies`. A `guessed` shape is that of a result of
    an unsupported node, where the file declares none.
    """

    shape: Shape
    position: Position
    spelling: str
    name: str = ""
    format: Format | None = None
    operation: ir.Operation | None = None
    inputs: tuple["Handle", ...] = ()
    data: NDArray[Any] | None = None
    varies: bool = False
    guessed: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Handle | NDArray[Any]


def frozen(handle: Handle) -> ir.Tensor:
    data = handle.data
    if data is not None:
        kind = np.float64 if handle.format is None else np.int64
        data = once_each(lambda items: np.asarray(items, kind, order="C"), data)
    return ir.Tensor(
        handle.name, handle.shape, handle.position, handle.format, data is not None, data
    )


def name_the_rest(handles: Sequence[Handle]) -> None:
    """Calls each inner tensor after the next tensor that the model names."""
    taken: set[str] = set()
    label, counts = "", dict[str, int]()
    for handle in reversed(handles):
        if handle.name and handle.name not in taken:
            taken.add(handle.name)
            label = handle.name if handle.data is None else label
        else:
            counts[label] = counts.get(label, 0) + 1
            handle.name = f"%{label}.{counts[label]}"
