"""Questions about a graph that several steps of calibration ask."""

from collections import defaultdict
from dataclasses import dataclass
from math import prod

from nnef_fpga.quant import graph as g

_CLAMPED_AFFINE = {"copy", "neg", "add", "sub", "mul", "div", "min", "max"}


@dataclass(frozen=True)
class Product:
    """A convolution or matrix product with constant weights.

    Index `c` along `weight_axis` of the weights makes index `c` along `output_axis` of the result,
    and no other. In a grouped `deconv` no axis does that, and `weight_axis` is None.
    """

    weights: str
    weight_axis: int | None
    output_axis: int


def readers(graph: g.Graph) -> defaultdict[str, list[g.Node | None]]:
    """One entry for each use of a tensor: the node that reads it, or None as an output."""
    found: defaultdict[str, list[g.Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            found[name].append(node)
    for name in graph.outputs:
        found[name].append(None)
    return found


def fixed(graph: g.Graph) -> set[str]:
    """The tensors that are the same in every frame."""
    names = {name for name, tensor in graph.tensors.items() if tensor.constant}
    names -= {node.inputs[0] for node in graph.nodes if isinstance(node.operation, g.Update)}
    for node in graph.nodes:
        if names.issuperset(node.inputs) and not isinstance(node.operation, g.LoopEnd):
            names.add(node.output)
    return names


def products(graph: g.Graph) -> dict[g.Node, Product]:
    """The nodes that multiply a changing tensor by a constant one."""
    constant = {name for name in fixed(graph) if graph.tensors[name].constant}
    found = {}
    for node in graph.nodes:
        op, shape = node.operation, graph.tensors[node.output].shape
        if not isinstance(op, g.Conv | g.Deconv | g.MatMul):
            continue
        first, second = node.inputs
        last = len(shape) - 1
        if isinstance(op, g.MatMul) and first in constant:
            found[node] = Product(first, last if op.transpose_a else last - 1, last - 1)
        elif second not in constant:
            continue
        elif isinstance(op, g.MatMul):
            found[node] = Product(second, last - 1 if op.transpose_b else last, last)
        elif isinstance(op, g.Conv) or op.groups == shape[1] == graph.tensors[second].shape[0]:
            found[node] = Product(second, 0, 1)
        else:
            found[node] = Product(second, 1 if op.groups == 1 else None, 1)
    return found


def varying_axes(shape: g.Shape) -> set[int]:
    return {axis for axis, extent in enumerate(shape) if extent != 1}


def is_clamped_affine(node: g.Node, constant: set[str]) -> bool:
    assert isinstance(node.operation, g.Elementwise)
    function = node.operation.function
    return function in _CLAMPED_AFFINE and (function != "div" or node.inputs[1] in constant)


def is_scaling(graph: g.Graph, node: g.Node) -> bool:
    """Whether the node multiplies or divides a tensor by one constant number."""
    if node.operation not in (g.Elementwise("mul"), g.Elementwise("div")):
        return False
    factors = node.inputs[node.operation == g.Elementwise("div") :]
    return any(x.constant and prod(x.shape) == 1 for x in map(graph.tensors.__getitem__, factors))


def relabels(node: g.Node) -> bool:
    """Whether the output is all of the input's values, each once."""
    op = node.operation
    return isinstance(op, g.Reshape | g.Transpose) or op == g.Elementwise("copy")


def multiplications(graph: g.Graph, node: g.Node) -> int:
    """How many a convolution or matrix product makes in a frame. Other nodes count as none."""
    result = prod(graph.tensors[node.output].shape)
    shapes = [graph.tensors[name].shape for name in node.inputs]
    match node.operation:
        case g.Conv():
            return result * prod(shapes[1][1:])
        case g.Deconv():
            return prod(shapes[0]) * prod(shapes[1][1:])
        case g.MatMul(transpose_a):
            return result * shapes[0][-2 if transpose_a else -1]
    return 0
