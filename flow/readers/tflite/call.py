"""One operator of a TFLite model, as its rule sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tflite

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported
from nnef_fpga.flow.readers.state import Variables
from nnef_fpga.flow.readers.tflite import tensors
from nnef_fpga.flow.readers.tflite.file import Operator, Tensor, names_of
from nnef_fpga.quant.graph import Shape

_ACTIVATIONS = names_of(tflite.ActivationFunctionType)
BOUNDS = {
    "NONE": (None, None), "RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}  # fmt: skip


@dataclass(frozen=True)
class Call:
    """`blocks` holds the block shape of each tensor that `SPACE_TO_BATCH_ND` has made so far."""

    b: Builder
    operator: Operator
    operands: Sequence[Operand | None]
    variables: Variables
    blocks: dict[Handle, Shape]

    def __getitem__(self, index: int) -> Operand:
        operand = self.optional(index)
        if operand is None:
            raise Malformed(f"it lacks its input number {index}")
        return operand

    def optional(self, index: int) -> Operand | None:
        return self.operands[index] if index < len(self.operands) else None

    def all(self) -> list[Operand]:
        return [self[index] for index in range(len(self.operands))]

    def declared(self, index: int) -> Tensor:
        """What the file says of an input."""
        tensor = self.operator.inputs[index]
        if tensor is None:
            raise Malformed(f"it lacks its input number {index}")
        return tensor

    def integers(self, index: int, what: str) -> list[int]:
        """The items of an input that must be constant. `what` is, say, "its axes"."""
        return [int(item) for item in self.b.require(self[index], what).ravel()]

    def options(self, kind: type) -> Any:
        return self.operator.options(kind)

    def apply(self, function: str, *operands: Operand | float) -> Operand:
        return ops.elementwise(self.b, function, *operands)

    def activate(self, x: Operand, options: Any) -> Operand:
        """`x` after the activation that is fused into the operator."""
        name = _ACTIVATIONS.get(options.FusedActivationFunction(), "unknown")
        if name == "TANH":
            return self.apply("tanh", x)
        if name not in BOUNDS:
            raise Unsupported(f"its fused activation is {name}")
        return ops.clamp(self.b, x, *BOUNDS[name])

    def bias(self, index: int, x: int, weights: int) -> Operand | None:
        """The optional input `index`, as the bias of a product of the inputs `x` and `weights`."""
        if self.optional(index) is None or not self[index].size:
            return None
        corrected = tensors.bias_for(self.b, *map(self.declared, (index, x, weights)))
        return self[index] if corrected is None else corrected


Rule = Callable[[Call], Operand | Sequence[Operand]]
