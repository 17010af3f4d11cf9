"""The operators with state: variables, and the fused recurrent layers, each as one loop.

An integer kernel rounds inside its cell at fixed places. Those roundings become formats here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tflite

from nnef_fpga.flow.readers import loops, ops, windows
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Unsupported
from nnef_fpga.flow.readers.tflite import tensors
from nnef_fpga.flow.readers.tflite.call import Call, Rule
from nnef_fpga.flow.readers.tflite.file import Tensor
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.graph import Sliding

_GATE_SUMS = ops.zero_point(2.0**-12, 0, 2, 0, 16, signed=True)
_TERMS = ops.zero_point(2.0**-12, 0, 2, 0, 17, signed=True)
"""Beyond these, a term saturates the sum of a gate whatever the other term is."""
_ARGUMENTS = ops.zero_point(2.0**-9, 0, 2, 0, 13, signed=True)
"""Of a sigmoid or a tanh. The kernel's three further bits would make each table eight times as
large, and move a gate by at most a tenth of a step of the 8-bit output."""
_GATES = ops.zero_point(2.0**-15, 0, 2, 0, 16, signed=True)
_NORM_EPSILON = 1e-8

# The inputs of an LSTM. Those of its gates follow each other: input, forget, cell, output.
_FROM_INPUT, _FROM_HIDDEN, _PEEPHOLES, _BIASES = 1, 5, 9, 12
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL, _NORMS = 16, 17, 18, 19, 20


def _var_handle(call: Call) -> Operand:
    """A handle is a constant that spells the variable's name."""
    options = call.options(tflite.VarHandleOptions)
    return np.frombuffer((options.Container() or b"") + b"/" + (options.SharedName() or b""), "u1")


def _key(call: Call) -> bytes:
    return call.b.require(call[0], "its variable").tobytes()


def _read_variable(call: Call) -> Operand:
    result = call.operator.outputs[0]
    return call.variables.read(
        _key(call), result.shape, tensors.format_of(result, len(result.shape))
    )


def _assign_variable(call: Call) -> list[Operand]:
    call.variables.assign(_key(call), call[1])
    return []


def _format(tensor: Tensor) -> Format | None:
    return tensors.format_of(tensor, 2) if tensors.is_quantized(tensor) else None


def _rounded(call: Call, x: Operand, format: Format | None) -> Operand:
    return x if format is None else ops.quantize(call.b, x, format)


def _keep(call: Call, index: int, value: Operand) -> None:
    """Stores the state that the input `index` has in the next frame."""
    call.variables.assign(call.declared(index), value)


def _dense(call: Call, x: Operand, weights: int, bias: int | None = None) -> Operand:
    sums = ops.matmul(call.b, x, call[weights], transpose_y=True)
    added = None if bias is None else call.bias(bias, 0, weights)
    return sums if added is None else call.apply("add", sums, added)


def _over_time(
    call: Call, cell: loops.Cell, shapes: dict[int, int], time_major: bool, reverse: bool = False
) -> Operand:
    """The cell's output for each step of the input, or for its only one.

    `shapes` has the number of each input that holds a state, and that state's size.
    """
    b, x = call.b, call[0]
    states = [ops.reshape(b, call[index], (-1, size)) for index, size in shapes.items()]

    def steps_first(x: Operand) -> Operand:
        return x if time_major else ops.transpose(b, x, (1, 0, 2))

    def in_order(x: Operand) -> Operand:
        return loops.backwards(b, x) if reverse else x

    if x.ndim == 2:
        (result,), ends = cell([x], states)
    else:
        formats = [_format(call.declared(index)) for index in shapes]
        (result,), ends = loops.scan(b, cell, [in_order(steps_first(x))], states, formats)
        result = steps_first(in_order(result))
    for index, end in zip(shapes, ends, strict=True):
        _keep(call, index, end)
    return result


def _plain_rnn(call: Call, options: Any, time_major: bool, reverse: bool = False) -> Operand:
    def cell(items: list[Operand], state: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        sums = call.apply("add", _dense(call, items[0], 1, 3), _dense(call, state[0], 2))
        hidden = call.activate(sums, options)
        return [hidden], [hidden]

    return _over_time(call, cell, {4: call[2].shape[0]}, time_major, reverse)


def _rnn(kind: type, call: Call) -> Operand:
    options = call.options(kind)
    return _plain_rnn(call, options, kind is tflite.SequenceRNNOptions and options.TimeMajor())


class _Lstm:
    """One layer's cell."""

    def __init__(self, call: Call, options: Any) -> None:
        self._call, self._options = call, options
        self.integer = tensors.is_quantized(call.declared(0))
        self._normalized = call.optional(_NORMS + 1) is not None
        if self.integer and self._normalized:
            raise Unsupported("it has layer normalization in integers. Export it in float")
        if self.integer and len(call.operator.intermediates) != 5:
            raise Unsupported("of its integer kernels, only that with 16-bit gates is read")
        # Without an input gate of its own, a cell takes in as much as it forgets.
        self.gates = range(call.optional(_FROM_INPUT) is None, 4)

    def step(
        self, items: list[Operand], state: list[Operand]
    ) -> tuple[list[Operand], list[Operand]]:
        call, f, (hidden, cell) = self._call, self._call.apply, state
        sums = {gate: self._products(gate, items[0], hidden) for gate in self.gates}
        forget = self._gate(1, sums[1], cell)
        take = self._gate(0, sums[0], cell) if 0 in sums else f("sub", 1.0, forget)
        new = self._squashed(self._norm(2, sums[2]))
        kept, added = (
            self._inner(f("mul", *pair), _format(call.declared(_CELL)))
            for pair in ((forget, cell), (take, new))
        )
        cell = self._state(f("add", kept, added), self._options.CellClip(), _CELL)
        hidden = f("mul", self._gate(3, sums[3], cell), self._squashed(cell))
        hidden = self._projected(hidden)
        return [hidden], [hidden, cell]

    def _products(self, gate: int, x: Operand, hidden: Operand) -> Operand:
        call, bias = self._call, None if self._normalized else _BIASES + gate
        from_input = self._inner(_dense(call, x, _FROM_INPUT + gate, bias), _GATE_SUMS)
        from_hidden = self._inner(_dense(call, hidden, _FROM_HIDDEN + gate), _TERMS)
        return call.apply("add", from_input, from_hidden)

    def _norm(self, gate: int, sums: Operand) -> Operand:
        """With layer normalization, the bias comes after that."""
        if not self._normalized:
            return sums
        call, f = self._call, self._call.apply
        centred = f("sub", sums, ops.reduce(call.b, "mean", sums, [-1]))
        variance = ops.reduce(call.b, "mean", f("mul", centred, centred), [-1])
        standard = f("mul", centred, f("pow", f("add", variance, _NORM_EPSILON), -0.5))
        return f("add", f("mul", standard, call[_NORMS + gate]), call[_BIASES + gate])

    def _projected(self, hidden: Operand) -> Operand:
        call = self._call
        if call.optional(_PROJECTION) is None:
            return self._state(hidden, 0, _HIDDEN)
        if self.integer:
            hidden = _rounded(call, hidden, _format(call.operator.intermediates[4]))
        hidden = _dense(call, hidden, _PROJECTION)
        if call.optional(_PROJECTION_BIAS) is not None:
            hidden = call.apply("add", hidden, call[_PROJECTION_BIAS])
        return self._state(hidden, self._options.ProjClip(), _HIDDEN)

    def _inner(self, x: Operand, format: Format | None) -> Operand:
        return _rounded(self._call, x, format if self.integer else None)

    def _gate(self, gate: int, sums: Operand, cell: Operand) -> Operand:
        call, peephole = self._call, _PEEPHOLES + min(gate, 2)
        if call.optional(peephole) is not None:
            seen = self._inner(call.apply("mul", cell, call[peephole]), _GATE_SUMS)
            sums = call.apply("add", sums, seen)
        argument = self._inner(self._norm(gate, sums), _ARGUMENTS)
        return self._inner(call.apply("sigmoid", argument), _GATES)

    def _squashed(self, x: Operand) -> Operand:
        if self.integer:
            return self._inner(self._call.apply("tanh", self._inner(x, _ARGUMENTS)), _GATES)
        return self._call.activate(x, self._options)

    def _state(self, x: Operand, clip: float, index: int) -> Operand:
        x = ops.clamp(self._call.b, x, -clip, clip) if clip > 0 else x
        return self._inner(x, _format(self._call.declared(index)))


def _plain_lstm(call: Call, options: Any, time_major: bool, reverse: bool = False) -> Operand:
    cells, hidden = call[_FROM_HIDDEN + 3].shape
    sizes = {_HIDDEN: hidden, _CELL: cells}
    return _over_time(call, _Lstm(call, options).step, sizes, time_major, reverse)


def _lstm(kind: type, call: Call) -> Operand:
    options = call.options(kind)
    sequence = kind is tflite.UnidirectionalSequenceLSTMOptions
    if options.DiagonalRecurrentTensors() if sequence else options.KernelType():
        raise Unsupported("its kernel is the diagonal or the basic one")
    return _plain_lstm(call, options, sequence and options.TimeMajor())


def _bidirectional(
    kind: type,
    layer: Callable[[Call, Any, bool, bool], Operand],
    directions: Sequence[Sequence[int]],
    call: Call,
) -> list[Operand]:
    """Two layers, each of which has the inputs that `directions` lists for it."""
    options, results = call.options(kind), []
    if any(operand is not None for operand in call.operands[directions[1][-1] + 1 :]):
        raise Unsupported("it has an auxiliary input")
    for reverse, own in enumerate(directions):
        operator = replace(call.operator, inputs=tuple(call.operator.inputs[n] for n in own))
        half = replace(call, operator=operator, operands=[call.operands[n] for n in own])
        results.append(layer(half, options, options.TimeMajor(), bool(reverse)))
    return [ops.concat(call.b, results, -1)] if options.MergeOutputs() else results


def _svdf(call: Call) -> Operand:
    """Features go into a delay line, and a depthwise filter over time reduces that to the units."""
    b, options = call.b, call.options(tflite.SVDFOptions)
    (filters, memory), rank, format = call[2].shape, options.Rank(), _format(call.declared(4))
    features, units = _rounded(call, _dense(call, call[0], 1), format), filters // rank
    # In this shape, and not the file's flat one, the units are channels and time is pixels.
    key, shape = (call.declared(4), "history"), (call[4].size // call[2].size, units, rank, memory)
    past = ops.slice_axis(b, call.variables.read(key, shape, format), 3, slice(1, None))
    history = ops.concat(b, [past, ops.reshape(b, features, (-1, units, rank, 1))], 3)
    call.variables.assign(key, history)
    window = Sliding((rank, memory), (1, 1), (1, 1), ((0, 0), (0, 0)), "constant")
    over_time = ops.reshape(b, call[2], (units, 1, rank, memory))
    sums = windows.conv(b, history, over_time, None, window, units)
    sums, bias = ops.reshape(b, sums, (-1, units)), call.bias(3, 4, 2)
    sums = sums if bias is None else call.apply("add", sums, bias)
    # The integer kernels leave the activation to the range of the output.
    integer = isinstance(features, Handle) and features.format is not None
    return sums if integer else call.activate(sums, options)


RULES: dict[str, Rule] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "BIDIRECTIONAL_SEQUENCE_LSTM": partial(
        _bidirectional,
        tflite.BidirectionalSequenceLSTMOptions,
        _plain_lstm,
        ([0, *range(1, 18), 35, 36], [0, *range(18, 35), 37, 38]),
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": partial(
        _bidirectional,
        tflite.BidirectionalSequenceRNNOptions,
        _plain_rnn,
        ([0, 1, 2, 3, 4], [0, 5, 6, 7, 8]),
    ),
    "LSTM": partial(_lstm, tflite.LSTMOptions),
    "READ_VARIABLE": _read_variable,
    "RNN": partial(_rnn, tflite.RNNOptions),
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": partial(_lstm, tflite.UnidirectionalSequenceLSTMOptions),
    "UNIDIRECTIONAL_SEQUENCE_RNN": partial(_rnn, tflite.SequenceRNNOptions),
    "VAR_HANDLE": _var_handle,
}
