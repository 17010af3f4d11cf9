"""The operators with state: variables, and the fused recurrent layers, unrolled over their steps.

An integer kernel rounds inside its cell at fixed places. Those roundings become formats here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tflite

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Handle, Operand, Unsupported
from nnef_fpga.flow.readers.tflite import tensors
from nnef_fpga.flow.readers.tflite.call import Call, Rule
from nnef_fpga.flow.readers.tflite.file import Tensor
from nnef_fpga.quant.formats import Format

_MOST_STEPS = 2000
_GATE_SUMS = ops.zero_point(2.0**-12, 0, 2, 0, 16, signed=True)
_TERMS = ops.zero_point(2.0**-12, 0, 2, 0, 17, signed=True)
"""Beyond these, a term saturates the sum of a gate whatever the other term is."""
_ARGUMENTS = ops.zero_point(2.0**-9, 0, 2, 0, 13, signed=True)
"""Of a sigmoid or a tanh. The kernel's three further bits would make each table eight times as
large, and move a gate by at most a tenth of a step of the 8-bit output."""
_GATES = ops.zero_point(2.0**-15, 0, 2, 0, 16, signed=True)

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
    call: Call, sequences: list[Operand], time_major: bool, step: Callable[[list[Operand]], Operand]
) -> Operand:
    """The results of `step` for each time step of the `sequences`, or for their only one."""
    if sequences[0].ndim == 2:
        return step(sequences)
    axis = 0 if time_major else 1
    count = sequences[0].shape[axis]
    if count > _MOST_STEPS:
        raise Unsupported(f"it has {count:,} steps, and at most {_MOST_STEPS:,} are unrolled")
    results = [step([ops.gather(call.b, x, n, axis) for x in sequences]) for n in range(count)]
    return ops.stack(call.b, results, axis)


def _per_step(call: Call, weights: int, bias: int, format: Format | None = None) -> Operand:
    """The products with the input, which need no state, for all steps at once."""
    x = call[0]
    sums = _dense(call, ops.reshape(call.b, x, (-1, x.shape[-1])), weights, bias)
    return ops.reshape(call.b, _rounded(call, sums, format), (*x.shape[:-1], -1))


def _rnn(kind: type, call: Call) -> Operand:
    options, hidden = call.options(kind), call[4]

    def step(from_input: list[Operand]) -> Operand:
        nonlocal hidden
        hidden = call.activate(call.apply("add", from_input[0], _dense(call, hidden, 2)), options)
        return hidden

    time_major = kind is tflite.SequenceRNNOptions and options.TimeMajor()
    result = _over_time(call, [_per_step(call, 1, 3)], time_major, step)
    _keep(call, 4, hidden)
    return result


class _Lstm:
    """One layer's state, and its step."""

    def __init__(self, call: Call, options: Any) -> None:
        if any(call.optional(_NORMS + gate) is not None for gate in range(4)):
            raise Unsupported("it has layer normalization")
        self._call, self._options = call, options
        self.integer = tensors.is_quantized(call.declared(0))
        if self.integer and len(call.operator.intermediates) != 5:
            raise Unsupported("of its integer kernels, only that with 16-bit gates is read")
        # Without an input gate of its own, a cell takes in as much as it forgets.
        self.gates = range(call.optional(_FROM_INPUT) is None, 4)
        self.hidden, self.cell = (
            ops.reshape(call.b, call[state], (-1, call[_FROM_HIDDEN + 3].shape[axis]))
            for state, axis in ((_HIDDEN, 1), (_CELL, 0))
        )

    def step(self, from_input: list[Operand]) -> Operand:
        call, f = self._call, self._call.apply
        sums = {
            gate: f("add", x, self._inner(_dense(call, self.hidden, _FROM_HIDDEN + gate), _TERMS))
            for gate, x in zip(self.gates, from_input, strict=True)
        }
        forget = self._gate(sums[1], _PEEPHOLES + 1)
        take = self._gate(sums[0], _PEEPHOLES) if 0 in sums else f("sub", 1.0, forget)
        new = self._squashed(sums[2])
        kept, added = (
            self._inner(f("mul", *pair), _format(call.declared(_CELL)))
            for pair in ((forget, self.cell), (take, new))
        )
        self.cell = self._state(f("add", kept, added), self._options.CellClip(), _CELL)
        hidden = f("mul", self._gate(sums[3], _PEEPHOLES + 2), self._squashed(self.cell))
        if call.optional(_PROJECTION) is None:
            self.hidden = self._state(hidden, 0, _HIDDEN)
            return self.hidden
        if self.integer:
            hidden = _rounded(call, hidden, _format(call.operator.intermediates[4]))
        hidden = _dense(call, hidden, _PROJECTION)
        if call.optional(_PROJECTION_BIAS) is not None:
            hidden = f("add", hidden, call[_PROJECTION_BIAS])
        self.hidden = self._state(hidden, self._options.ProjClip(), _HIDDEN)
        return self.hidden

    def _inner(self, x: Operand, format: Format | None) -> Operand:
        return _rounded(self._call, x, format if self.integer else None)

    def _gate(self, sums: Operand, peephole: int) -> Operand:
        call = self._call
        if call.optional(peephole) is not None:
            seen = self._inner(call.apply("mul", self.cell, call[peephole]), _GATE_SUMS)
            sums = call.apply("add", sums, seen)
        return self._inner(call.apply("sigmoid", self._inner(sums, _ARGUMENTS)), _GATES)

    def _squashed(self, x: Operand) -> Operand:
        if self.integer:
            return self._inner(self._call.apply("tanh", self._inner(x, _ARGUMENTS)), _GATES)
        return self._call.activate(x, self._options)

    def _state(self, x: Operand, clip: float, index: int) -> Operand:
        x = ops.clamp(self._call.b, x, -clip, clip) if clip > 0 else x
        return self._inner(x, _format(self._call.declared(index)))


def _lstm(kind: type, call: Call) -> Operand:
    options = call.options(kind)
    sequence = kind is tflite.UnidirectionalSequenceLSTMOptions
    if options.DiagonalRecurrentTensors() if sequence else options.KernelType():
        raise Unsupported("its kernel is the diagonal or the basic one")
    lstm = _Lstm(call, options)
    format = _GATE_SUMS if lstm.integer else None
    from_input = [_per_step(call, _FROM_INPUT + n, _BIASES + n, format) for n in lstm.gates]
    result = _over_time(call, from_input, sequence and options.TimeMajor(), lstm.step)
    _keep(call, _HIDDEN, lstm.hidden)
    _keep(call, _CELL, lstm.cell)
    return result


def _svdf(call: Call) -> Operand:
    """Features go into a delay line, and a grouped filter over time reduces that to the units."""
    b, options = call.b, call.options(tflite.SVDFOptions)
    filters, memory = call[2].shape
    features = _rounded(call, _dense(call, call[0], 1), _format(call.declared(4)))
    history = ops.reshape(b, call[4], (-1, filters, memory))
    past = ops.slice_axis(b, history, 2, slice(1, None))
    history = ops.concat(b, [past, ops.reshape(b, features, (-1, filters, 1))], 2)
    _keep(call, 4, history)
    units = filters // options.Rank()
    by_unit = ops.reshape(b, history, (history.shape[0], units, 1, -1))
    sums = ops.matmul(b, by_unit, ops.reshape(b, call[2], (units, 1, -1)), transpose_y=True)
    sums, bias = ops.reshape(b, sums, (-1, units)), call.bias(3, 4, 2)
    sums = sums if bias is None else call.apply("add", sums, bias)
    # The integer kernels leave the activation to the range of the output.
    integer = isinstance(features, Handle) and features.format is not None
    return sums if integer else call.activate(sums, options)


RULES: dict[str, Rule] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "LSTM": partial(_lstm, tflite.LSTMOptions),
    "READ_VARIABLE": _read_variable,
    "RNN": partial(_rnn, tflite.RNNOptions),
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": partial(_lstm, tflite.UnidirectionalSequenceLSTMOptions),
    "UNIDIRECTIONAL_SEQUENCE_RNN": partial(_rnn, tflite.SequenceRNNOptions),
    "VAR_HANDLE": _var_handle,
}
