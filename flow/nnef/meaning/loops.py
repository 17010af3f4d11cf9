"""The making of a loop, and the operations at its ends, which only `unrolling` may spell."""

from collections.abc import Callable, Sequence
from functools import cache

from nnef_fpga.flow.nnef.meaning.builder import Builder
from nnef_fpga.flow.nnef.meaning.call import Call, Primitive
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault
from nnef_fpga.quant import graph as ir

Cell = Callable[[list[Draft], list[Draft]], tuple[Sequence[Draft], Sequence[Draft]]]
"""From one step of each sequence and the states, to that step's outputs and the next states."""

RESERVED = "nnef_fpga_loop_"
STEP, CARRY, NEXT, COLLECT = (RESERVED + end for end in ("step", "carry", "next", "collect"))

FRAGMENTS = f"""
fragment {STEP}(x: tensor, steps: integer) -> (y: tensor);
fragment {CARRY}(x: tensor, steps: integer) -> (y: tensor);
fragment {NEXT}(state: tensor, x: tensor) -> (y: tensor);
fragment {COLLECT}(x: tensor, steps: integer) -> (y: tensor);
"""


def _step(builder: Builder, sequence: Draft, steps: int) -> Draft:
    if sequence.shape[:1] != (steps,):
        raise Fault(f"a loop of {steps} steps has a sequence of shape {list(sequence.shape)}")
    return builder.emit(ir.Step(steps), [sequence], sequence.shape[1:])


def _carry(builder: Builder, first: Draft, steps: int) -> Draft:
    return builder.emit(ir.Carry(steps), [first], first.shape)


def _next(builder: Builder, state: Draft, value: Draft) -> Draft:
    if value.shape != state.shape and not value.guessed:
        raise Fault(f"a loop gives a state of shape {list(state.shape)} a {list(value.shape)}")
    return builder.emit(ir.Next(), [state, value], state.shape)


def _collect(builder: Builder, item: Draft, steps: int) -> Draft:
    return builder.emit(ir.Collect(steps), [item], (steps, *item.shape))


def last(builder: Builder, sequence: Draft) -> Draft:
    steps, *shape = sequence.shape
    kept = ir.Slice((range(steps - 1, steps), *map(range, shape)))
    return builder.reshape(builder.emit(kept, [sequence], (1, *shape)), shape)


def scan(
    builder: Builder, cell: Cell, sequences: Sequence[Draft], states: Sequence[Draft]
) -> list[Draft]:
    """The cell's outputs as sequences. Time runs along the first axis."""
    steps = sequences[0].shape[0]
    if all(x.shape[0] == 1 for x in sequences):
        outputs, _ = cell([builder.reshape(x, x.shape[1:]) for x in sequences], list(states))
        return [builder.reshape(y, (1, *y.shape)) for y in outputs]
    items = [_step(builder, x, steps) for x in sequences]
    carried = [_carry(builder, x, steps) for x in states]
    first = len(builder.drafts)
    outputs, ends = cell(items, carried)
    if any(isinstance(each.operation, ir.LoopEnd | ir.Update) for each in builder.drafts[first:]):
        raise Fault("a loop's cell may hold no other loop, and no update")
    for state, end in zip(carried, ends, strict=True):
        _next(builder, state, end)
    return list(map(cache(lambda y: _collect(builder, y, steps)), outputs))


def _primitive(end: Callable[[Builder, Draft, int], Draft]) -> Primitive:
    def invoke(call: Call) -> Draft:
        return end(call.builder, call.tensor("x"), call.integer("steps"))

    return invoke


PRIMITIVES: dict[str, Primitive] = {
    STEP: _primitive(_step),
    CARRY: _primitive(_carry),
    NEXT: lambda call: _next(call.builder, call.tensor("state"), call.tensor("x")),
    COLLECT: _primitive(_collect),
}
