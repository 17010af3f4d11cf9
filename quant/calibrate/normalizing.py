"""Brings the spellings of a normalization to the one that rounds least and costs least.

That is `(x - mean) * gain * scale + offset`, with the variance taken of `x - mean`; or, for
exponentials over their sum, a softmax. Each rewriting is an identity of real numbers, and touches
no tensor that has a format.
"""

from dataclasses import replace
from itertools import permutations, zip_longest
from math import prod

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.structure import fixed
from nnef_fpga.quant.cutting import cut

_MUL = g.Elementwise("mul")
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "rcp": -1.0}


def respell_normalizations(graph: g.Graph) -> g.Graph:
    """The same function. A graph without such spellings stays as it is."""
    return _respelled(graph, _Respelling(graph))


def normalize_twice(graph: g.Graph) -> g.Graph:
    """The same function, in which each normalization first brings its rows to about one size.

    A variance has twice the bits of its row's size, so 16 bits cannot hold those of loud and of
    quiet rows together. This takes about twice the hardware. A graph with none stays as it is.
    """
    return _respelled(graph, _Prescaling(graph))


def _respelled(graph: g.Graph, respelling: "_Respelling") -> g.Graph:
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
        if node.operation == _MUL and not self.tensors[node.output].format:
            self._factors[node.output] = node.inputs
        self.makers[node.output] = self._rewritten(node) or node

    def _rewritten(self, node: g.Node) -> g.Node | None:
        rules = {
            "mul": self._scale_last,
            "add": self._centre_first,
            "sub": self._centred_variance,
            "div": self._softmax,
        }
        rule = isinstance(node.operation, g.Elementwise) and rules.get(node.operation.function)
        return rule(node) if rule else None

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

    def _softmax(self, node: g.Node) -> g.Node | None:
        """`exp(x - largest) / sum`, as JAX has it. Only a softmax lets a mask saturate."""
        powers, total = node.inputs
        summed, axes = self._reduction(total, "sum")
        for shifted in self._operands(powers, "exp") if summed == powers else ():
            match self._operands(shifted, "sub"):
                case (x, shift) if self.tensors[x].shape == self.tensors[powers].shape:
                    if all(self.tensors[shift].shape[axis:][:1] in ((), (1,)) for axis in axes):
                        return replace(node, operation=g.Softmax(axes), inputs=(x,))
        return None

    def _reduction(self, name: str, function: str) -> tuple[str, g.Shape]:
        """The tensor of which this is the unrounded sum or mean, and the axes. Or both empty."""
        shape = self.tensors[name].shape
        while name in self.makers and not self.tensors[name].format:
            operation, name, made = self.makers[name].operation, self.makers[name].inputs[0], name
            if isinstance(operation, g.Reduce) and operation.function == function:
                return (name, operation.axes) if self.tensors[made].shape == shape else ("", ())
            if not isinstance(operation, g.Reshape):
                break
        return "", ()

    def _root(self, name: str) -> str:
        """The tensor of which this one is the square; empty if there is none."""
        match self._factors.get(name) or self._operands(name, "sqr"), self._operands(name, "pow"):
            case (x, *others), _ if set(others) <= {x}:
                return x
            case _, (x, power) if self.tensors[power].constant:
                return x if (real.constant(self.tensors[power]) == 2).all() else ""
        return ""


class _Prescaling(_Respelling):
    def _rewritten(self, node: g.Node) -> g.Node | None:
        """`x * (mean(x * x) + epsilon) ** -0.5` is the same for `x * k` and `epsilon * k * k`."""
        for x, gain in permutations(node.inputs, 2) if node.operation == _MUL else ():
            base, power = self._as_power(gain)
            for variance, epsilon in permutations(self._operands(base, "add"), 2):
                squares, axes = self._reduction(self._unclamped(variance), "mean")
                is_deviation = power == -0.5 and squares and self._root(squares) == x
                if is_deviation and (self._number(epsilon) or 0) > 0:
                    return self._twice(node, x, epsilon, axes)
        return None

    def _twice(self, node: g.Node, x: str, epsilon: str, axes: g.Shape) -> g.Node:
        def new(function: str, *inputs: str) -> str:
            return self._new(node, function, *inputs)

        def mean(name: str) -> str:
            whole, result = self.tensors[name].shape, f"{name}_mean"
            shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(whole))
            self.tensors[result] = g.Tensor(result, shape, node.position)
            self.add(replace(node, operation=g.Reduce("mean", axes), inputs=(name,), output=result))
            return result

        least = new("sqrt", epsilon)
        rough = new("rcp", new("add", mean(new("abs", x)), least))
        scaled = new("mul", x, rough)
        variance = new("add", mean(new("sqr", scaled)), new("sqr", new("mul", rough, least)))
        return replace(node, inputs=(scaled, new("rsqrt", variance)))

    def _number(self, name: str) -> float | None:
        tensor = self.tensors[name]
        is_number = tensor.constant and name in self._constant and prod(tensor.shape) == 1
        return float(real.constant(tensor).flat[0]) if is_number else None

    def _unclamped(self, variance: str) -> str:
        """Flax keeps a variance from falling below zero, which a mean of squares cannot."""
        pairs = permutations(self._operands(variance, "max"), 2)
        return next((x for x, bound in pairs if self._number(bound) == 0), variance)

    def _as_power(self, name: str) -> tuple[str, float]:
        """The tensor of which this one is a power, and the exponent."""
        steps = [(x, power) for f, power in _POWERS.items() for x in self._operands(name, f)]
        if (pair := self._operands(name, "pow")) and (exponent := self._number(pair[1])):
            steps.append((pair[0], exponent))
        if (pair := self._operands(name, "div")) and self._number(pair[0]) == 1:
            steps.append((pair[1], -1))
        for x, outer in steps:
            base, inner = self._as_power(x)
            return base, inner * outer
        return name, 1
