"""Formats for the float ends of a quantized model, so that it runs without calibration.

An input takes the format of the quantizer that it leads to. What follows the last quantizer gets
16 bits over the widest range that it can reach, unless that leaves its usual values too few codes.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from nnef_fpga.flow.nnef.meaning.quantizers import same_format
from nnef_fpga.flow.readers.stand_ins import once_each
from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import Format, MinMax, Reals, ZeroPoint, with_rank
from nnef_fpga.quant.indices import index_inputs
from nnef_fpga.quant.lower import ports
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.values import functions, layout
from nnef_fpga.quant.lower.values.functions import Interval

BITS = 16

_PRODUCTS = (g.Conv, g.Deconv, g.MatMul)
_MOVES = (g.Reshape, g.Transpose, g.Slice, g.Tile, g.Concat, g.Pad, g.Step)
_OPAQUE = (g.Custom, g.Unsupported, g.Gather, g.Step, g.Carry)
_CLAMPED_AFFINE = ("copy", "neg", "add", "sub", "mul", "div", "min", "max")
_STEEP = ("exp", "rcp", "div", "pow", "sinh", "cosh", "tan")
_PROBES = 8
_LEAST_USUAL_STEPS = 32
_PART_RATIO = 32
"""Parts of a joined output that differ so much in size, as boxes and scores do, get two scales."""


def with_formatted_ends(graph: g.Graph) -> g.Graph:
    """The graph with those formats. A float model stays as it is."""
    nodes = Structure(graph, graph.outputs).nodes
    # The table, not the integer type, says which indices an input can hold.
    indices = {name: replace(graph.tensors[name], format=None) for name in index_inputs(graph)}
    graph = _with_input_formats(replace(graph, tensors={**graph.tensors, **indices}), nodes)
    weights = (
        graph.tensors[name]
        for node in nodes
        if isinstance(node.operation, (*_PRODUCTS, g.Gather))
        for name in node.inputs
    )
    coded = all(tensor.format or not tensor.constant for tensor in weights)
    if coded and all(graph.tensors[name].format or name in indices for name in graph.inputs):
        return _with_tail_formats(graph, nodes)
    return graph


def _spanning(low: float, high: float) -> ZeroPoint:
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / (2**BITS - 1))) or 1.0
    zero_point = round(-low / scale) - 2 ** (BITS - 1)
    return ZeroPoint(np.array(zero_point), np.array(scale), BITS, signed=True, symmetric=False)


def _formatted(tensor: g.Tensor, format: ZeroPoint | MinMax) -> g.Tensor:
    return replace(tensor, format=with_rank(format, len(tensor.shape)))


@dataclass(frozen=True)
class _Need:
    """The reals of a tensor that its quantizers tell apart, and a format that loses none."""

    low: float
    high: float
    exact: ZeroPoint | MinMax | None


def _with_input_formats(graph: g.Graph, nodes: list[g.Node]) -> g.Graph:
    needs: defaultdict[str, list[_Need | None]] = defaultdict(list)
    for name in graph.outputs:
        needs[name].append(None)

    def need_of(tensor: g.Tensor) -> _Need | None:
        if tensor.format is not None:
            return _need_of_format(tensor.format, len(tensor.shape))
        found = [need for need in needs[tensor.name] if need is not None]
        if not found or len(found) < len(needs[tensor.name]):
            return None
        agreed = all(same_format(need.exact, found[0].exact) for need in found)
        low, high = min(need.low for need in found), max(need.high for need in found)
        return _Need(low, high, found[0].exact if agreed else None)

    for node in reversed(nodes):
        after = need_of(graph.tensors[node.output])
        before = after and _pulled_back(graph, node, after)
        for name in node.inputs:
            needs[name].append(before)
    tensors = dict(graph.tensors)
    for name in graph.inputs:
        if tensors[name].format is None and (need := need_of(tensors[name])):
            tensors[name] = _formatted(tensors[name], need.exact or _spanning(need.low, need.high))
    return replace(graph, tensors=tensors)


def _ends(format: Format, rank: int) -> Reals:
    """The least and the greatest real, along a new first axis."""
    return formats.dequantize(format, np.reshape(formats.code_range(format), (2, *[1] * rank)))


def _need_of_format(format: Format, rank: int) -> _Need | None:
    ends, single = _ends(format, rank), with_rank(format, 0)
    if isinstance(single, formats.Logarithmic):
        return None
    return _Need(ends.min(), ends.max(), single)


def _pulled_back(graph: g.Graph, node: g.Node, need: _Need) -> _Need | None:
    """What the node needs of its input, if it only moves, clamps, scales or shifts values."""
    operation = node.operation
    if isinstance(operation, _MOVES) or operation == g.Elementwise("copy"):
        return need
    if not isinstance(operation, g.Elementwise) or len(node.inputs) != 2:
        return None
    first, second = (graph.tensors[name] for name in node.inputs)
    if first.constant == second.constant:
        return None
    if operation.function in ("min", "max"):
        return need  # Rounding never falls, so it may as well come before a clamp.
    c = np.unique(real.constant(first if first.constant else second))
    with np.errstate(all="ignore"):
        match operation.function, first.constant:
            case "add", _:
                gain, shift = np.ones(1), c
            case "sub", False:
                gain, shift = np.ones(1), -c
            case "mul", _:
                gain, shift = c, np.zeros(1)
            case "div", False:
                gain, shift = 1 / c, np.zeros(1)
            case _:
                return None
        ends = (np.array([[need.low], [need.high]]) - shift) / gain
    if not np.isfinite(ends).all():
        return None
    exact = None
    if need.exact is not None and c.size == 1 and gain[0] > 0:
        factor = 1 / Fraction(c[0]) if operation.function == "div" else Fraction(gain[0])
        exact = _before(need.exact, factor, Fraction(shift[0]))
    return _Need(ends.min(), ends.max(), exact)


def _before(
    format: ZeroPoint | MinMax, gain: Fraction, shift: Fraction
) -> ZeroPoint | MinMax | None:
    """The format that gives `x` the codes that `format` gives `gain * x + shift`, if one does."""

    def single(value: Fraction) -> bool:
        return abs(value) < 2**100 and Fraction(float(np.float32(value))) == value

    if isinstance(format, MinMax):
        low, high = ((Fraction(end.item()) - shift) / gain for end in (format.min, format.max))
        if single(low) and single(high):
            return replace(format, min=np.array(float(low)), max=np.array(float(high)))
        return None
    step = Fraction(format.scale.item())
    steps = shift / step
    if steps.denominator != 1 or abs(steps) > 2**BITS or not single(step / gain):
        return None
    other: dict[formats.Ties, formats.Ties] = {"up": "up", "even": "odd", "odd": "even"}
    return replace(
        format,
        scale=np.array(float(step / gain)),
        zero_point=np.array(format.zero_point + int(steps)),
        ties=other[format.ties] if steps % 2 else format.ties,
    )


def _with_tail_formats(graph: g.Graph, nodes: list[g.Node]) -> g.Graph:
    """Formats the outputs, their joins, each softmax, and each sum that a function then reads."""
    tensors, makers = dict(graph.tensors), {node.output: node for node in nodes}
    wanted = [
        name
        for name in graph.outputs
        if not ports.inherited_format(graph, makers, name)
        and not ports.whole_range(graph, makers, name)
    ]
    tail, joins = set(wanted), _joins(graph, nodes, wanted)
    wanted += joins
    for node in reversed(nodes):
        if node.output in tail and tensors[node.output].format is None:
            tail.update(node.inputs)
    sums: set[str] = set()
    bounds: dict[str, Interval | None] = {}

    def bounds_of(name: str) -> Interval | None:
        tensor = tensors[name]
        if tensor.data is not None and name not in states:
            reals = once_each(lambda data: real.constant(replace(tensor, data=data)), tensor.data)
            return (reals[None],) * 2
        if name in bounds or tensor.format is None:
            return bounds.get(name)
        ends = np.broadcast_to(_ends(tensor.format, len(tensor.shape)), (2, *tensor.shape))
        return ends[:1], ends[1:]

    states = {node.inputs[0] for node in nodes if isinstance(node.operation, g.Update)}
    fixed = {name for name, tensor in tensors.items() if tensor.constant} - states
    for node in nodes:
        operation, result = node.operation, tensors[node.output]
        if fixed.issuperset(node.inputs) and not isinstance(operation, g.LoopEnd):
            fixed.add(node.output)
        if node.output not in tail or result.format is not None:
            continue
        bounds[node.output] = _bounds(node, result.shape, [*map(bounds_of, node.inputs)])
        if isinstance(operation, _PRODUCTS):
            if not sums.isdisjoint(node.inputs):
                return graph  # Bounds on two layers in a row are too loose: calibration is due.
            sums.add(node.output)
        elif isinstance(operation, g.Softmax):
            wanted += [node.output, *sums.intersection(node.inputs)]
        elif isinstance(operation, g.Elementwise) and operation.function not in _CLAMPED_AFFINE:
            wanted += sums.intersection(node.inputs)
        if not sums.isdisjoint(node.inputs):
            sums.add(node.output)
    for name in wanted:
        found = bounds.get(name)
        if found is not None and name not in fixed and np.abs(found).max() < 2.0**100:
            tensors[name] = replace(tensors[name], format=_holding(found, name in joins))
    computed = [node for node in nodes if node.output in bounds]
    if any(_is_steep(node, fixed) for node in computed) and _is_coarse(tensors, computed, states):
        return graph
    return replace(graph, tensors=tensors)


def _joins(graph: g.Graph, nodes: list[g.Node], outputs: Iterable[str]) -> list[str]:
    """The concatenations without a format that only moves part from `outputs`, and those moves."""
    reached, moves = set(outputs), list[g.Node]()
    for node in reversed(nodes):
        moving = isinstance(node.operation, g.Reshape | g.Transpose | g.Concat)
        bare = node.output in reached and graph.tensors[node.output].format is None
        if bare and (moving or node.operation == g.Elementwise("copy")):
            reached.update(node.inputs)
            moves.append(node)
    joins: list[str] = []
    for node in reversed(moves):
        if isinstance(node.operation, g.Concat) or node.inputs[0] in joins:
            joins.append(node.output)
    return joins


def _holding(bounds: Interval, joined: bool) -> ZeroPoint:
    """The format for these bounds. If `joined`, far smaller indices of an axis get their own."""
    low, high = bounds[0][0], bounds[1][0]
    whole, size = _spanning(low.min(), high.max()), np.maximum(-low, high)
    small, widest = np.zeros((1,) * size.ndim, bool), _PART_RATIO
    for axis in range(size.ndim if joined else 0):
        sizes = size.max(tuple(other for other in range(size.ndim) if other != axis), keepdims=True)
        steps = np.unique(sizes[sizes > 0])
        gaps = steps[1:] / steps[:-1]
        if gaps.size and gaps.max() > widest:
            small, widest = sizes <= steps[gaps.argmax()], gaps.max()
    least = low.min(where=small, initial=0)
    part = _spanning(least, high.max(where=small, initial=0))
    # A power of two between the scales keeps the integers of a later join narrow.
    scale = whole.scale * np.exp2(np.ceil(np.log2(part.scale / whole.scale)))
    return replace(
        whole,
        scale=np.where(small, scale, whole.scale),
        zero_point=np.where(small, round(-least / scale) - 2 ** (BITS - 1), whole.zero_point),
    )


def _is_steep(node: g.Node, fixed: Container[str]) -> bool:
    """Whether the node's bounds may lie far beyond any value that it really gives."""
    operation = node.operation
    if not isinstance(operation, g.Elementwise) or operation.function not in _STEEP:
        return False
    return node.inputs[-1] not in fixed if operation.function == "div" else node.output not in fixed


def _is_coarse(tensors: Mapping[str, g.Tensor], nodes: list[g.Node], states: set[str]) -> bool:
    """Whether, from random codes, a result of `nodes` mostly falls within a few steps of zero.

    A normalization by `max(norm, 1e-12)` has bounds of 1e12, and would give nothing but zeros.
    """
    random, values = np.random.default_rng(0), dict[str, Reals]()
    for node in nodes:
        for tensor in (tensors[name] for name in node.inputs if name not in values):
            if tensor.constant and tensor.name not in states:
                values[tensor.name] = real.constant(tensor)[None]
            elif tensor.format is not None:
                low, high = _ends(tensor.format, len(tensor.shape))
                values[tensor.name] = random.uniform(low, high, (_PROBES, *tensor.shape))
        if not values.keys() >= set(node.inputs) or isinstance(node.operation, _OPAQUE):
            continue
        result, operands = tensors[node.output], [values[name] for name in node.inputs]
        found = values[result.name] = real.apply(node, result.shape, *operands)
        if isinstance(result.format, ZeroPoint) and not isinstance(node.operation, g.Softmax):
            usual = (np.abs(found) / result.format.scale)[found != 0]
            if usual.size and np.median(usual) < _LEAST_USUAL_STEPS:
                return True
    return False


def _bounds(node: g.Node, shape: g.Shape, given: list[Interval | None]) -> Interval | None:
    """The least and the greatest value of each element, as one sample; None if unknown."""
    if isinstance(node.operation, g.Gather) and given[0] is not None:
        return np.full((1, *shape), given[0][0].min()), np.full((1, *shape), given[0][1].max())
    inputs = [interval for interval in given if interval is not None]
    if len(inputs) < len(given) or np.prod(shape) > layout.MAX_ELEMENTS:
        return None
    match node.operation:
        case g.Softmax():
            return np.zeros((1, *shape)), np.ones((1, *shape))
        case g.Elementwise(function) if function in functions.FUNCTIONS:
            rank = len(shape) + 1
            aligned = [
                (
                    low.reshape(low.shape + (1,) * (rank - low.ndim)),
                    high.reshape(high.shape + (1,) * (rank - high.ndim)),
                )
                for low, high in inputs
            ]
            low, high = functions.enclose(function, *aligned)
            return np.broadcast_to(low, (1, *shape)), np.broadcast_to(high, (1, *shape))
        case g.Conv() | g.Deconv() | g.MatMul():
            centres, sizes, middles = zip(*map(_measures, inputs), strict=True)
            centre = real.apply(node, shape, *centres)
            reach = real.apply(node, shape, *sizes) - real.apply(node, shape, *middles)
            return centre - reach, centre + reach
        case g.Step():
            return inputs[0][0].min(axis=1), inputs[0][1].max(axis=1)
        case g.Carry():
            return None
        case g.Reduce("argmax" | "argmin") | g.Custom() | g.Unsupported() | g.Elementwise():
            return None
    # Every other primitive rises with each of its inputs.
    lows, highs = zip(*inputs, strict=True)
    return real.apply(node, shape, *lows), real.apply(node, shape, *highs)


def _measures(interval: Interval) -> tuple[Reals, Reals, Reals]:
    """The centre, the greatest magnitude, and the centre's. Weights are copied once at most."""
    low, high = interval
    if low is high:
        return low, (size := once_each(np.abs, low)), size
    return (centre := (high + low) / 2), np.maximum(-low, high), np.abs(centre)
