"""What a rule knows of the node that it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, helper

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx.storage import Tensors
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported


@dataclass(frozen=True)
class Reading:
    """What the nodes of one model share."""

    builder: Builder
    tensors: Tensors
    rounded: dict[Handle, Handle] = field(default_factory=dict)
    """For the integers that a `QuantizeLinear` makes, the reals that they stand for."""


@dataclass
class Node:
    """One node, with its operands. `opset` is the version of its operator's domain."""

    reading: Reading
    operator: str
    opset: int
    operands: Sequence[Operand | None]
    types: Sequence[int]
    """The item type of each operand; 0 if it is absent or unknown."""
    attributes: Mapping[str, AttributeProto]
    outputs: int
    readers: Sequence[str]
    """The operators that read the first output. An empty name is the model's own output."""
    subgraph: Callable[[GraphProto, Sequence[Operand]], list[Operand]]
    """Reads one of the node's own graphs with these inputs, and gives its outputs."""
    result_types: Sequence[int] = ()
    """Set by a rule whose results differ in type from its first operand. The last repeats."""
    consulted: set[str] = field(default_factory=set)

    @property
    def b(self) -> Builder:
        return self.reading.builder

    def __getitem__(self, index: int) -> Operand:
        operand = self.optional(index)
        if operand is None:
            raise Malformed(f"it lacks its input number {index + 1}")
        return operand

    def optional(self, index: int) -> Operand | None:
        return self.operands[index] if index < len(self.operands) else None

    def all(self) -> list[Operand]:
        return [self[index] for index in range(max(len(self.operands), 1))]

    def constant(self, index: int, what: str, default: Any = None) -> NDArray[Any]:
        """An operand that must be constant. Without a default, it must be there."""
        operand = self.optional(index)
        if operand is None and default is not None:
            return np.asarray(default)
        return self.b.require(operand, what)

    def apply(self, function: str, *operands: Operand | float) -> Operand:
        """One of NNEF's elementwise primitives."""
        return ops.elementwise(self.b, function, *operands)

    def attribute(self, name: str, kind: int, default: Any = None) -> Any:
        """Without a default, the attribute must be there."""
        self.consulted.add(name)
        found = self.attributes.get(name)
        if found is None and default is None:
            raise Malformed(f"it lacks the attribute {name}")
        if found is not None and found.type != kind:
            raise Malformed(f"its attribute {name} has the wrong type")
        return default if found is None else helper.get_attribute_value(found)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, AttributeProto.INT, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self.attribute(name, AttributeProto.FLOAT, default))

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self.attribute(name, AttributeProto.INTS, default))

    def text(self, name: str, default: str) -> str:
        return str(self.attribute(name, AttributeProto.STRING, default.encode()).decode())

    def choice(self, name: str, default: str, options: Mapping[str, Any]) -> Any:
        """The option that a text attribute names."""
        text = self.text(name, default)
        if text not in options:
            raise Unsupported(f"its {name} is {text}, and only {', '.join(options)} can be built")
        return options[text]

    def axis(self, default: int | None, rank: int) -> int:
        return normalize_axis_index(self.integer("axis", default), rank)

    def listed(self, name: str, index: int, default: Sequence[int] | None = None) -> list[int]:
        """Integers that are an attribute in early opsets, and an operand in later ones."""
        if self.optional(index) is None:
            return self.integers(name, default)
        return [int(each) for each in _short(self.constant(index, f"its {name}"), name)]

    def extents(self, index: int) -> list[int]:
        """An operand that is a shape."""
        return [int(each) for each in _short(self.constant(index, "its shape"), "shape")]


def _short(values: NDArray[Any], name: str) -> NDArray[Any]:
    if values.size > 1 << 16:
        raise Malformed(f"it has {values.size:,} numbers as its {name}")
    return values.ravel()


Rule = Callable[[Node], Operand | Sequence[Operand]]
