"""Parses a model without its large weights, which protobuf's own parser would hold twice."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from nnef_fpga.flow.readers import stand_ins
from nnef_fpga.flow.readers.onnx import item_types

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_DATA = (
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.INT32_DATA_FIELD_NUMBER,
)


def is_skipped(tensor: TensorProto) -> bool:
    """Whether it holds large weights. Wide integers are indices or extents, which matter."""
    bits, _ = item_types.INTEGERS.get(tensor.data_type, (64, True))
    weights = bits <= 8 or tensor.data_type in item_types.FLOATS
    return weights and stand_ins.is_large(tensor.dims)


def skim(content: memoryview) -> ModelProto:
    """The model, in which no initializer that `is_skipped` has its data."""
    model = ModelProto()
    for number, whole, inner in _fields(content):
        if number == ModelProto.GRAPH_FIELD_NUMBER:
            _skim_graph(model.graph, inner)
        else:
            model.MergeFromString(bytes(whole))
    return model


def _skim_graph(graph: GraphProto, content: memoryview) -> None:
    graph.SetInParent()
    for number, whole, inner in _fields(content):
        if number != GraphProto.INITIALIZER_FIELD_NUMBER:
            graph.MergeFromString(bytes(whole))
            continue
        tensor = graph.initializer.add()
        tensor.MergeFromString(b"".join(part for n, part, _ in _fields(inner) if n not in _DATA))
        if not is_skipped(tensor):
            tensor.ParseFromString(bytes(inner))


def _fields(message: memoryview) -> Iterator[tuple[int | None, memoryview, memoryview]]:
    """Each field's number if it has a size, all its bytes, and those after its tag and size."""
    end = 0
    while (start := end) < len(message):
        tag, inner = _varint(message, start)
        if (kind := tag & 7) == _SIZED:
            size, inner = _varint(message, inner)
            end = inner + size
        elif kind == _VARINT:
            _, end = _varint(message, inner)
        else:
            end = inner + _FIXED_BYTES.get(kind, len(message))
        if end > len(message):
            raise DecodeError("a field ends beyond its message")
        yield tag >> 3 if kind == _SIZED else None, message[start:end], message[inner:end]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError("a number has no end")
