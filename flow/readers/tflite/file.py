"""A `.tflite` file as plain values. Nothing here is larger than the file that it came from."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from nnef_fpga.flow.readers import files, stand_ins
from nnef_fpga.flow.readers.builder import own_name
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Shape

Item = TypeVar("Item")

_OF_WEIGHTS = ("INT8", "UINT8", "FLOAT16", "FLOAT32")
_BUILTIN_CODE_SLOT = 10
_TABLE_WITHOUT_FIELDS = struct.pack("<HHi", 4, 4, 4), 4


def names_of(enumeration: type) -> dict[int, str]:
    """The members of one of the schema's enumerations."""
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_TYPES = names_of(tflite.TensorType)
_OPERATORS = names_of(tflite.BuiltinOperator)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`signature` has -1 for each open extent. `content` is None for all but constants.

    Large weights are `skipped` if only the model's structure is wanted.
    """

    name: str
    type: str
    shape: Shape
    signature: Shape
    scale: NDArray[np.float32]
    zero_point: NDArray[np.int64]
    channel_axis: int
    other_quantization: bool
    variable: bool
    content: NDArray[np.uint8] | None
    sparsity: Any
    skipped: bool


@dataclass(frozen=True, eq=False)
class Operator:
    """`kind` is the schema's name for a built-in operator. None stands for an absent input."""

    kind: str
    custom_name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    table: Any

    def options(self, kind: type) -> Any:
        """The operator's options of one of the schema's classes, or its defaults."""
        found, options = None, kind()
        if self.table.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, kind.__name__, None):
            found = self.table.BuiltinOptions()
        if self.table.BuiltinOptions2Type() == getattr(tflite.BuiltinOptions2, kind.__name__, None):
            found = self.table.BuiltinOptions2()
        options.Init(*(_TABLE_WITHOUT_FIELDS if found is None else (found.Bytes, found.Pos)))
        return options


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


def load(path: Path, data: bool = True) -> tuple[Subgraph, ...]:
    """The model's subgraphs. The first is the one that runs, and may call the others."""
    content = files.content_of(path, whole=data)
    if content[4:8] != b"TFL3":
        raise files.refusal(path, content, "TFLite")
    try:
        return _Loader(content, data).subgraphs()
    except (struct.error, ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(f"{path}: is damaged or cut short. Export or copy it again.") from error


def vector(table: Any, field: str) -> NDArray[Any]:
    """A vector of numbers, which is empty if the table or the field is absent."""
    found = 0 if table is None else getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.zeros(0, np.int64)


class _Loader:
    def __init__(self, content: files.Content, data: bool) -> None:
        self._content, self._data = content, data
        self._model = tflite.Model.GetRootAs(content)
        # Tables may overlap, so a damaged file could name the same bytes over and over.
        self._bytes_left = 4 * len(content)
        self._kinds = self._all(
            self._model.OperatorCodes, self._model.OperatorCodesLength(), self._kind
        )

    def subgraphs(self) -> tuple[Subgraph, ...]:
        found = self._all(self._model.Subgraphs, self._model.SubgraphsLength(), self._subgraph)
        if not found:
            raise ValueError("no subgraph")
        return found

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise ValueError("the file holds more than fits in it")

    def _all(
        self, table: Callable[[int], Any], count: int, read: Callable[[Any], Item]
    ) -> tuple[Item, ...]:
        self._spend(16 * count)
        return tuple(read(table(index)) for index in range(count))

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _integers(self, table: Any, field: str) -> tuple[int, ...]:
        items = vector(table, field)
        self._spend(len(items))
        return tuple(items.tolist())

    def _kind(self, code: Any) -> tuple[str, str]:
        # The schema's rule is the greater of two fields, but the package hides the newer one.
        newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
        number = max(newer, code.DeprecatedBuiltinCode())
        return _OPERATORS.get(number, f"code {number}"), self._text(code.CustomCode())

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = self._all(table.Tensors, table.TensorsLength(), self._tensor)
        inputs, outputs = self._integers(table, "Inputs"), self._integers(table, "Outputs")
        by_index = dict(enumerate(_with_distinct_names(tensors, [*inputs, *outputs])))

        def listed(operator: Any, field: str) -> tuple[Tensor, ...]:
            return tuple(by_index[index] for index in self._integers(operator, field))

        def operator(each: Any) -> Operator:
            operands = (None if n == -1 else by_index[n] for n in self._integers(each, "Inputs"))
            kind, custom_name = self._kinds[each.OpcodeIndex()]
            results, inner = listed(each, "Outputs"), listed(each, "Intermediates")
            return Operator(kind, custom_name, tuple(operands), results, inner, each)

        return Subgraph(
            tuple(by_index.values()),
            tuple(by_index[index] for index in inputs),
            tuple(by_index[index] for index in outputs),
            self._all(table.Operators, table.OperatorsLength(), operator),
        )

    def _tensor(self, table: Any) -> Tensor:
        quantization, shape = table.Quantization(), self._integers(table, "Shape")
        type = _TYPES.get(table.Type(), f"code {table.Type()}")
        return Tensor(
            name=own_name(self._text(table.Name())),
            type=type,
            shape=shape,
            signature=self._integers(table, "ShapeSignature"),
            scale=vector(quantization, "Scale"),
            zero_point=vector(quantization, "ZeroPoint"),
            channel_axis=0 if quantization is None else quantization.QuantizedDimension(),
            other_quantization=quantization is not None and quantization.DetailsType() != 0,
            variable=table.IsVariable(),
            content=self._buffer(table.Buffer()),
            sparsity=table.Sparsity(),
            skipped=not self._data and type in _OF_WEIGHTS and stand_ins.is_large(shape),
        )

    def _buffer(self, index: int) -> NDArray[np.uint8] | None:
        if index == 0:
            return None
        if index >= self._model.BuffersLength():
            raise IndexError(index)
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:  # Large models keep their data after the flatbuffer.
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        content = vector(buffer, "Data")
        return content if content.size else None


def _with_distinct_names(tensors: Sequence[Tensor], ports: Sequence[int]) -> list[Tensor]:
    """A tensor whose name is absent, or is that of a port or an earlier one, is called by index."""
    owners: dict[str, int] = {"": -1}
    for index in (*ports, *range(len(tensors))):
        owners.setdefault(tensors[index].name, index)
    named = []
    for index, tensor in enumerate(tensors):
        name = tensor.name
        if owners[name] != index:
            name = f"tensor_{index}"
            while name in owners:
                name += "_"
        named.append(replace(tensor, name=name))
    return named
