"""`RNN`, `GRU` and `LSTM`, each as a loop over its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import AttributeProto

from nnef_fpga.flow.readers import formulas, loops, ops
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported

_DIRECTIONS = {"forward": (1,), "reverse": (-1,), "bidirectional": (1, -1)}
_FUNCTIONS = ("sigmoid", "tanh", "relu", "hardsigmoid")
_INPUT, _WEIGHTS, _RECURRENT, _BIASES, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(8)

State = list[Operand]
"""The hidden state and, in an LSTM, the cell."""

Function = Callable[[Operand], Operand]


@dataclass(frozen=True)
class _Direction:
    """One pass over the sequence. Each list has an item for each gate, in ONNX's order."""

    n: Node
    weights: Sequence[Operand]
    recurrent: Sequence[Operand]
    input_biases: Sequence[Operand]
    biases: Sequence[Operand]
    """Those of the recurrent products."""
    peepholes: Sequence[Operand]
    functions: Sequence[Function]

    def from_input(self, x: Operand) -> list[Operand]:
        """Each gate's product with the input, with all biases that may join it."""
        n, terms = self.n, []
        for gate, weights in enumerate(self.weights):
            apart = gate == 2 and n.operator == "GRU" and n.integer("linear_before_reset", 0)
            own = self.input_biases[gate]
            bias = own if apart else _sum(n, [own, self.biases[gate]])
            terms.append(_sum(n, [ops.matmul(n.b, x, weights, transpose_y=True), bias]))
        return terms

    def product(self, hidden: Operand, gate: int) -> Operand:
        return ops.matmul(self.n.b, hidden, self.recurrent[gate], transpose_y=True)

    def activate(self, function: int, *terms: Operand) -> Operand:
        """The function of the terms' sum, less those that are known to be zero."""
        total = _sum(self.n, terms)
        if clip := self.n.real("clip", 0.0):
            total = ops.clamp(self.n.b, total, -clip, clip)
        return self.functions[function](total)


def _is_zero(x: Operand) -> bool:
    return not isinstance(x, Handle) and not x.any()


def _sum(n: Node, terms: Sequence[Operand]) -> Operand:
    total, *others = [term for term in terms if not _is_zero(term)] or terms
    for term in others:
        total = n.apply("add", total, term)
    return total


def _times(n: Node, x: Operand, y: Operand) -> Operand:
    """A state of zeros, as a single step may have, needs no multiplier."""
    return np.zeros(x.shape, np.float32) if _is_zero(x) or _is_zero(y) else n.apply("mul", x, y)


def _rnn_step(d: _Direction, inputs: Sequence[Operand], state: State) -> State:
    return [d.activate(0, inputs[0], d.product(state[0], 0))]


def _gru_step(d: _Direction, inputs: Sequence[Operand], state: State) -> State:
    n, (hidden,) = d.n, state
    keep, reset = (d.activate(0, inputs[gate], d.product(hidden, gate)) for gate in (0, 1))
    if n.integer("linear_before_reset", 0):
        past = _times(n, reset, _sum(n, [d.product(hidden, 2), d.biases[2]]))
    else:
        past = d.product(_times(n, reset, hidden), 2)
    new = _times(n, n.apply("sub", 1.0, keep), d.activate(1, inputs[2], past))
    return [_sum(n, [new, _times(n, keep, hidden)])]


def _lstm_step(d: _Direction, inputs: Sequence[Operand], state: State) -> State:
    n, (hidden, cell) = d.n, state

    def gate(number: int, seen: Operand) -> Operand:
        peeped = _times(n, seen, d.peepholes[number])
        return d.activate(0, inputs[number], d.product(hidden, number), peeped)

    take = gate(0, cell)
    keep = n.apply("sub", 1.0, take) if n.integer("input_forget", 0) else gate(2, cell)
    new = d.activate(1, inputs[3], d.product(hidden, 3))
    cell = _sum(n, [_times(n, take, new), _times(n, keep, cell)])
    return [_times(n, gate(1, cell), d.functions[2](cell)), cell]


@dataclass(frozen=True)
class _Cell:
    gates: int
    states: int
    functions: tuple[str, ...]
    step: Callable[[_Direction, Sequence[Operand], State], State]

    def apply(
        self, direction: _Direction, items: list[Operand], state: State
    ) -> tuple[State, State]:
        state = self.step(direction, direction.from_input(items[0]), state)
        return state[:1], state


def _functions(n: Node, cell: _Cell, directions: int) -> list[Function]:
    given = n.attribute("activations", AttributeProto.STRINGS, [])
    names = [name.decode().lower() for name in given] or [*cell.functions] * directions
    if unknown := set(names) - set(_FUNCTIONS):
        raise Unsupported(f"its activation {min(unknown)} is not one of {', '.join(_FUNCTIONS)}")
    if len(names) < len(cell.functions) * directions:
        raise Malformed(f"it names {len(names)} of {len(cell.functions) * directions} activations")
    # Each function that has parameters takes the next of them.
    slopes, offsets = (
        iter(n.attribute(f"activation_{name}", AttributeProto.FLOATS, []))
        for name in ("alpha", "beta")
    )

    def function(name: str) -> Function:
        if name == "hardsigmoid":
            slope, offset = next(slopes, 0.2), next(offsets, 0.5)
            return lambda x: formulas.hard_sigmoid(n.b, x, slope, offset)
        return (lambda x: n.apply("max", x, 0.0)) if name == "relu" else partial(n.apply, name)

    return list(map(function, names))


def _layer(cell: _Cell, n: Node) -> list[Operand]:
    b, batch_first = n.b, n.integer("layout", 0)

    def steps_first(x: Operand) -> Operand:
        return ops.transpose(b, x, (1, 0, 2)) if batch_first else x

    x, senses = steps_first(n[_INPUT]), n.choice("direction", "forward", _DIRECTIONS)
    (steps, batch, _), size = x.shape, n[_RECURRENT].shape[-1]
    if n[_RECURRENT].shape != (len(senses), cell.gates * n.integer("hidden_size", size), size):
        raise Malformed(f"its recurrent weights have the shape {list(n[_RECURRENT].shape)}")
    if (n.constant(_LENGTHS, "its lengths", steps) != steps).any():
        raise Unsupported("some of its sequences are shorter than its input")
    functions, sequences, ends = _functions(n, cell, len(senses)), [], []
    for number, sense in enumerate(senses):

        def parts(index: int, count: int, number: int = number) -> list[Operand]:
            whole = n.constant(index, "its weights", np.zeros((len(senses), count * size)))
            return list(np.split(whole[number], count))

        biases, own = parts(_BIASES, 2 * cell.gates), len(cell.functions)
        direction = _Direction(
            n,
            parts(_WEIGHTS, cell.gates),
            parts(_RECURRENT, cell.gates),
            biases[: cell.gates],
            biases[cell.gates :],
            parts(_PEEPHOLES, 3),
            functions[number * own :][:own],
        )
        state: State = [
            np.zeros((batch, size), np.float32)
            if n.optional(index) is None
            else ops.gather(b, steps_first(n[index]), number, 0)
            for index in (_HIDDEN, _CELL)[: cell.states]
        ]
        ordered = x if sense > 0 else loops.backwards(b, x)
        (hidden,), state = loops.scan(b, partial(cell.apply, direction), [ordered], state)
        sequences.append(hidden if sense > 0 else loops.backwards(b, hidden))
        ends.append(state)
    sequence = ops.stack(b, sequences, 1)
    return [
        ops.transpose(b, sequence, (2, 0, 1, 3)) if batch_first else sequence,
        *(steps_first(ops.stack(b, each, 0)) for each in zip(*ends, strict=True)),
    ]


RULES: dict[str, Rule] = {
    "RNN": partial(_layer, _Cell(1, 1, ("tanh",), _rnn_step)),
    "GRU": partial(_layer, _Cell(3, 1, ("sigmoid", "tanh"), _gru_step)),
    "LSTM": partial(_layer, _Cell(4, 2, ("sigmoid", "tanh", "tanh"), _lstm_step)),
}
