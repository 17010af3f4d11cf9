"""What a model keeps from one frame to the next, as NNEF's `variable` and `update`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import check_folding
from nnef_fpga.quant import formats
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import Format, with_rank
from nnef_fpga.quant.graph import Shape


class Variables:
    """Variables that a model reads and assigns in any order. NNEF updates each once a frame."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._initial: dict[Hashable, NDArray[Any]] = {}
        self._starts: dict[Hashable, Handle] = {}
        self._current: dict[Hashable, Operand] = {}

    def read(self, key: Hashable, shape: Shape, format: Format | None) -> Operand:
        """The variable's present value. It starts as zeros of `shape` unless it was initialized."""
        if key not in self._current:
            initial = self._initial[key] if key in self._initial else np.zeros(check_folding(shape))
            start = self._b.variable(initial, with_rank(format, initial.ndim))
            self._starts[key] = self._current[key] = start
        return self._current[key]

    def assign(self, key: Hashable, value: Operand) -> None:
        self._current[key] = value

    def keep_as_initial(self) -> None:
        """Makes all that was assigned so far the state before the first frame."""
        for key, value in self._current.items():
            if key not in self._starts:
                self._initial[key] = self._b.require(value, "the first value of a variable")
        self._current = dict(self._starts)

    def close(self) -> None:
        """Hands each variable's last value to the next frame."""
        for key, start in self._starts.items():
            last = ops.reshape(self._b, self._current[key], start.shape)
            if last is start:
                continue
            if start.format is None and isinstance(last, Handle):
                _adopt(start, with_rank(last.format, start.ndim))
            self._b.node(ir.Update(), [start, last], start.shape)


def _adopt(variable: Handle, format: Format | None) -> None:
    """A float variable that only ever holds dequantized codes is stored as those."""
    if format is not None and variable.data is not None:
        codes = formats.quantize(format, variable.data)
        if np.allclose(formats.dequantize(format, codes), variable.data, rtol=1e-6, atol=0):
            variable.data, variable.format = codes, format
