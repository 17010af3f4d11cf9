"""A cell that is applied to each step of sequences, as one loop of the graph."""

from collections.abc import Callable, Sequence
from functools import cache

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.builder import Builder
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.refusals import Malformed
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.formats import Format

Cell = Callable[[list[Operand], list[Operand]], tuple[Sequence[Operand], Sequence[Operand]]]
"""From one step of each sequence and the states, to that step's outputs and the next states."""


def backwards(b: Builder, sequence: Operand) -> Operand:
    return ops.slice_axis(b, sequence, 0, slice(None, None, -1))


def scan(
    b: Builder,
    cell: Cell,
    sequences: Sequence[Operand],
    states: Sequence[Operand],
    formats: Sequence[Format | None] = (),
) -> tuple[list[Operand], list[Operand]]:
    """The cell's outputs as sequences, and its last states. Time runs along the first axis.

    `formats` are those of the states, where the model gives them any.
    """
    steps = sequences[0].shape[0]
    if any(x.shape[0] != steps for x in sequences):
        raise Malformed("its sequences differ in length")
    if steps == 1:
        outputs, ends = cell([ops.reshape(b, x, x.shape[1:]) for x in sequences], list(states))
        return [ops.reshape(b, y, (1, *y.shape)) for y in outputs], list(ends)

    with b.loop():
        items = [b.node(ir.Step(steps), [x], x.shape[1:]) for x in sequences]
        carried = [b.node(ir.Carry(steps), [first], first.shape) for first in states]
        for state, format in zip(carried, formats, strict=False):
            state.format = format
        outputs, ends = cell([*items], [*carried])
        for state, end in zip(carried, ends, strict=True):
            if end.shape != state.shape and not (isinstance(end, Handle) and end.guessed):
                raise Malformed(f"a state of the shape {list(state.shape)} gets {list(end.shape)}")
            b.node(ir.Next(), [state, end], state.shape)

    @cache
    def collected(y: Handle) -> Handle:
        sequence = b.node(ir.Collect(steps), [y], (steps, *y.shape))
        sequence.guessed = y.guessed
        return sequence

    lasts = [ops.gather(b, collected(b.tensor(end)), -1, 0) for end in ends]
    return [collected(b.tensor(y)) for y in outputs], lasts
