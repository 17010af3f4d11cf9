"""Brings the spellings of a normalization to the one that rounds least and costs least.

That is `(x - mean) * gain * scale + offset`, with the variance taken of `x - mean`. Each rewriting
is an identity of real numbers, and touches no tensor that has a format.
"""

from dataclasses import replace
from itertools import permutations, zip_longest
from math import prod

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.structure import fixed
from nnef_fpga.quant.cutting import cut


def respell_normalizations(graph: g.Graph) -> g.Graph:
    """The same function. A graph without such spellings stays as it is."""
    respelling = _Respelling(graph)
    for node in graph.nodes:
        respelling.add(node)
    nodes = tuple(respelling.makers.values())
    if nodes == graph.nodes:
        return graph
    return cut(replace(graph, tensors=respelling.tensors, nodes=nodes))


class _Respelling:
    def __init__(self, graph: g.Graph) -> None:
        self.tensors, self._constant = dict(graph.tensors), fixed(graph)
        self.makers: dict[str, g.Node] = {}
        self._factors: dict[str, tuple[str, ...]] = {}
        """Of each product, as the model spells it."""

    def add(self, node: g.Node) -> None:
        if node.operation == g.Elementwise("mul") and not self.tensors[node.output].format:
            self._factors[node.output] = node.inputs
        rules = {"mul": self._scale_last, "add": self._centre_first, "sub": self._centred_variance}
        rule = isinstance(node.operation, g.Elementwise) and rules.get(node.operation.function)
        self.makers[node.output] = (rule and rule(node)) or node

    def _operands(self, name: str, function: str) -> tuple[str, ...]:
        """Those of the function that makes this tensor; none if another does, or if it rounds."""
        maker = self.makers.get(name)
        found = maker and maker.operation == g.Elementwise(function)
        return maker.inputs if maker and found and not self.tensors[name].format else ()

    def _new(self, beside: g.Node, function: str, *inputs: str) -> str:
        """The tensor that is this function of the inputs. An earlier one serves if there is one."""
        for name, maker in self.makers.items():
            if maker.inputs == inputs and self._operands(name, function):
                return name
        name = f"%{beside.output.lstrip('%')}_{function}{len(self.tensors)}"
        shapes = (self.tensors[each].shape for each in inputs)
        shape = tuple(map(max, zip_longest(*shapes, fillvalue=1)))
        self.tensors[name] = g.Tensor(name, shape, beside.position)
        self.add(replace(beside, operation=g.Elementwise(function), inputs=inputs, output=name))
        return name

    def _scale_last(self, node: g.Node) -> g.Node | None:
        """`x * (gain * scale)`, which would spread each gain out over all channels."""
        for x, both in permutations(node.inputs):
            for gain, scale in permutations(self._factors.get(both, ()), 2):
                spreads = prod(self.tensors[gain].shape) < prod(self.tensors[both].shape)
                if spreads and scale in self._constant and self._constant.isdisjoint((x, gain)):
                    return replace(node, inputs=(self._new(node, "mul", x, gain), scale))
        return None

    def _centre_first(self, node: g.Node) -> g.Node | None:
        """`x * gain + (offset - mean * gain)`, as Keras has it."""
        for scaled, shift in permutations(node.inputs):
            for offset, mean, gain in self._shifts(shift):
                for x, other in permutations(self._factors.get(scaled, ()), 2):
                    if other == gain and self._constant.isdisjoint((x, mean, gain)):
                        centred = self._new(node, "sub", x, mean)
                        return replace(node, inputs=(self._new(node, "mul", centred, gain), offset))
        return None

    def _shifts(self, name: str) -> list[tuple[str, str, str]]:
        """Each way to read the tensor as `offset - mean * gain`."""
        found = []
        if difference := self._operands(name, "sub"):
            factors = permutations(self._factors.get(difference[1], ()), 2)
            found += [(difference[0], mean, gain) for mean, gain in factors]
        for offset, product in permutations(self._operands(name, "add"), 2):
            for negated, gain in permutations(self._factors.get(product, ()), 2):
                found += [(offset, mean, gain) for mean in self._operands(negated, "neg")]
        return found

    def _centred_variance(self, node: g.Node) -> g.Node | None:
        """`mean(x * x) - mean(x) * mean(x)`, whose terms cancel and whose rounding errors don't."""
        first, mean = node.inputs[0], self._root(node.inputs[1])
        if first not in self.makers or mean not in self.makers or self.tensors[first].format:
            return None
        of_squares, of_values = self.makers[first], self.makers[mean]
        operation, x = of_values.operation, of_values.inputs[0]
        is_mean = isinstance(operation, g.Reduce) and operation.function == "mean"
        if not is_mean or self.tensors[mean].format or of_squares.operation != operation:
            return None
        if self._root(of_squares.inputs[0]) != x:
            return None
        centred = self._new(node, "sub", x, mean)
        squares = self._new(node, "mul", centred, centred)
        return replace(of_squares, inputs=(squares,), output=node.output)

    def _root(self, name: str) -> str:
        """The tensor of which this one is the square; empty if there is none."""
        match self._factors.get(name) or self._operands(name, "sqr"), self._operands(name, "pow"):
            case (x, *others), _ if set(others) <= {x}:
                return x
            case _, (x, power) if self.tensors[power].constant:
                return x if (real.constant(self.tensors[power]) == 2).all() else ""
        return ""
