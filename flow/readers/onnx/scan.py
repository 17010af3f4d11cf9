"""`Scan`: a graph of the model's own as the cell of a loop."""

from numpy.lib.array_utils import normalize_axis_index
from onnx import AttributeProto, GraphProto

from nnef_fpga.flow.readers import loops, ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported

_FIRST_OPSET = 9
"""Before it, `Scan` takes a batch of sequences of any lengths."""


def _moved(b: Builder, x: Operand, source: int, target: int) -> Operand:
    axes = list(range(x.ndim))
    axes.insert(normalize_axis_index(target, x.ndim), axes.pop(source))
    return ops.transpose(b, x, axes)


def _scan(n: Node) -> list[Operand]:
    if n.opset < _FIRST_OPSET:
        raise Unsupported(f"its opset is {n.opset}. Export it with opset {_FIRST_OPSET} or later")
    b, operands = n.b, n.all()
    body: GraphProto = n.attribute("body", AttributeProto.GRAPH)
    count = len(operands) - n.integer("num_scan_inputs")
    if len(body.input) != len(operands) or not 0 <= count < len(operands):
        raise Malformed("its body has other inputs than the node")

    def ways(side: str, sequences: int) -> list[tuple[int, int]]:
        """The axis of each sequence's steps, and whether they run backwards."""
        lists = (n.integers(f"scan_{side}_{of}", [0] * sequences) for of in ("axes", "directions"))
        return list(zip(*lists, strict=True))

    def cell(items: list[Operand], states: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        results = n.subgraph(body, [*states, *items])
        return results[count:], results[:count]

    sequences = []
    for x, (axis, reverse) in zip(
        operands[count:], ways("input", n.integer("num_scan_inputs")), strict=True
    ):
        x = _moved(b, x, axis, 0)
        sequences.append(loops.backwards(b, x) if reverse else x)
    outputs, results = loops.scan(b, cell, sequences, operands[:count])
    for y, (axis, reverse) in zip(outputs, ways("output", len(outputs)), strict=True):
        results.append(_moved(b, loops.backwards(b, y) if reverse else y, 0, axis))
    return results


RULES: dict[str, Rule] = {"Scan": _scan}
