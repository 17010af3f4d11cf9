"""A model as a flat graph of a few primitives, in NNEF's own layout and real-number meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant.formats import Format

Shape = tuple[int, ...]
Border = Literal["ignore", "constant", "replicate", "reflect", "reflect-even"]


@dataclass(frozen=True)
class Position:
    """Where something stands in a model: a line of its text, or a `place` such as "operator 3"."""

    file: str
    line: int = 0
    place: str = ""

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}"
        return f"{self.file}: {self.place}" if self.place else self.file


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named value. With a `format` it is rounded and clamped; without one it is an exact real.

    A `constant` is a variable or a literal. Its `data` has the tensor's shape and holds codes
    (int64) if there is a format, else reals (float64). It is None when only structure was read.
    """

    name: str
    shape: Shape
    position: Position
    format: Format | None = None
    constant: bool = False
    data: NDArray[np.int64] | NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Sliding:
    """A sliding window, with automatic padding resolved. Padding may be negative."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]
    border: Border


@dataclass(frozen=True)
class Elementwise:
    """One of NNEF's elementwise operations, by name; inputs broadcast, aligned on the left.

    Besides the primitives (`copy`, `add`, `max`, `lt`, `select`, `exp`, ...), `sigmoid` and `tanh`
    stay whole. Truth values are 0 and 1. A quantizer in the graph is a `copy` with a format.
    """

    function: str


@dataclass(frozen=True)
class Conv:
    """Inputs: data, filter `[out, in / groups, ...]`. The window spans the spatial axes.

    The bias is a separate `add`, here as in `Deconv` and `MatMul`.
    """

    window: Sliding
    groups: int


@dataclass(frozen=True)
class Deconv:
    """Inputs: data, filter `[in, out / groups, ...]`, as in the specification."""

    window: Sliding
    groups: int


@dataclass(frozen=True)
class Pool:
    """`box`, `avg_pool` and `max_pool`. The window spans all axes."""

    function: Literal["sum", "mean", "max"]
    window: Sliding


@dataclass(frozen=True)
class Debox:
    """The transpose of a windowed sum; `nearest_upsample` is one. The window spans all axes."""

    window: Sliding
    normalize: bool


@dataclass(frozen=True)
class LinearUpsample:
    """`multilinear_upsample`, with one factor a spatial axis."""

    factor: Shape
    method: Literal["symmetric", "asymmetric", "aligned"]
    border: Border


@dataclass(frozen=True)
class Reduce:
    """Reduces `axes` to an extent of 1."""

    function: Literal["sum", "mean", "max", "min", "argmax", "argmin"]
    axes: Shape


@dataclass(frozen=True)
class MatMul:
    """`matmul` and `linear`."""

    transpose_a: bool
    transpose_b: bool


@dataclass(frozen=True)
class Reshape:
    """`reshape`, `squeeze` and `unsqueeze`: the output tensor has the new shape."""


@dataclass(frozen=True)
class Transpose:
    """A permutation of all axes."""

    axes: Shape


@dataclass(frozen=True)
class Slice:
    """The indices kept on each axis; `split` and `unstack` are several of these."""

    ranges: tuple[range, ...]


@dataclass(frozen=True)
class Gather:
    """Inputs: a table, and indices along its `axis` that are not constant."""

    axis: int


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Pad:
    padding: tuple[tuple[int, int], ...]
    border: Border
    value: float


@dataclass(frozen=True)
class Tile:
    repeats: Shape


@dataclass(frozen=True)
class Softmax:
    axes: Shape


@dataclass(frozen=True)
class Update:
    """Inputs: a variable, and its value for the next frame, which is also the output."""


@dataclass(frozen=True)
class Step:
    """Enters a loop: in step `t`, the input's item `t` along its first axis, which is dropped.

    A loop is all that follows from its `Step` and `Carry` nodes, as far as a `Collect`. Those
    tensors have the shape of one step, one format for all steps, and no name in the model.
    """

    steps: int


@dataclass(frozen=True)
class Carry:
    """A loop's state: the input in the first step, and then what its `Next` had a step before."""

    steps: int


@dataclass(frozen=True)
class Next:
    """Inputs: the result of a `Carry`, and its value for the next step, which is the output."""


@dataclass(frozen=True)
class Collect:
    """Leaves a loop: the input's value in each step, along a new first axis."""

    steps: int


LoopEnd = Step | Carry | Next | Collect


@dataclass(frozen=True, eq=False)
class Custom:
    """A fragment without a body that a plug-in implements."""

    name: str
    attributes: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Unsupported:
    """An operation that was read but has no primitive, kept so that all can be listed at once.

    There is no `reason` if it only reads the result of another, whose shape is unknown.
    """

    reason: str | None


Operation = (
    Elementwise | Conv | Deconv | Pool | Debox | LinearUpsample | Reduce | MatMul | Reshape
    | Transpose | Slice | Gather | Concat | Pad | Tile | Softmax | Update | Custom | Unsupported
    | LoopEnd
)  # fmt: skip


@dataclass(frozen=True)
class Node:
    """One primitive. `spelling` is the operation's name in the model's graph, for messages."""

    operation: Operation
    inputs: tuple[str, ...]
    output: str
    spelling: str
    position: Position


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order of evaluation. Tensors that the model does not name start with `%`."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]


def without_data(graph: Graph) -> Graph:
    """Its structure and formats alone."""
    tensors = {name: replace(tensor, data=None) for name, tensor in graph.tensors.items()}
    return replace(graph, tensors=tensors)
