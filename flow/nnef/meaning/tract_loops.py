"""tract's scan, and the recurrent cells that it writes as operations of their own."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from nnef_fpga.flow.nnef.meaning import loops
from nnef_fpga.flow.nnef.meaning.builder import Builder
from nnef_fpga.flow.nnef.meaning.call import Call
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, Value
from nnef_fpga.flow.nnef.syntax.tree import Fragment
from nnef_fpga.quant import graph as ir

FRAGMENTS = """
fragment tract_core_einsum(inputs: tensor<scalar>[], expr: string, acc: string = 'f32',
    output: string = '') -> (y: tensor<scalar>);
fragment tract_core_scan(body: string, scan: (string, tensor<scalar>, integer, integer)[],
    full: (string, tensor<scalar>)[], state: (string, tensor<scalar>, string)[],
    output: (string, string, integer, integer)[], seq_length: integer = -1, skip: integer = 0,
    reset_every_turn: logical = false, external_state: logical = false) -> (y: tensor<scalar>[]);
fragment tract_core_gru_seq(x: tensor<scalar>, w: tensor<scalar>, r: tensor<scalar>,
    b: tensor<scalar> = 0.0, initial_h: tensor<scalar>, hidden: integer, chunk: integer = 1,
    has_bias: integer = 1, reset_every_turn: integer = 0, emit_y: integer = 1,
    projected: integer = 0) -> (y: tensor<scalar>, y_h: tensor<scalar>);
fragment tract_core_lstm_epilogue(preact: tensor<scalar>, c_prev: tensor<scalar>, hidden: integer)
    -> (ht: tensor<scalar>, ct: tensor<scalar>)
{
    [take, give, keep, new] = split(preact, axis = length_of(shape_of(preact)) - 1,
        ratios = [1, 1, 1, 1]);
    ct = sigmoid(keep) * c_prev + sigmoid(take) * tanh(new);
    ht = sigmoid(give) * tanh(ct);
}
fragment nnef_fpga_gru_cell(x: tensor<scalar>, h: tensor<scalar>, w: tensor<scalar>,
    r: tensor<scalar>, b: tensor<scalar>) -> (ht: tensor<scalar>)
{
    ws = split(w, axis = 0, ratios = [1, 1, 1]);
    rs = split(r, axis = 0, ratios = [1, 1, 1]);
    bs = split(b, axis = 1, ratios = [1, 1, 1, 1, 1, 1]);
    before = squeeze(h, axes = [1]);
    from_x = [for i in [0, 1, 2] yield linear(squeeze(x, axes = [1]), ws[i], bs[i])];
    from_h = [for i in [0, 1, 2] yield linear(before, rs[i], bs[i + 3])];
    keep = sigmoid(from_x[0] + from_h[0]);
    new = tanh(from_x[2] + sigmoid(from_x[1] + from_h[1]) * from_h[2]);
    ht = unsqueeze((1.0 - keep) * new + keep * before, axes = [1]);
}
"""

Find = Callable[[str], Fragment | None]
Invoke = Callable[[str, Sequence[tuple[str | None, Value]]], Value]
"""Expands the fragment of a name, with these arguments."""


def _rows(call: Call, parameter: str, *kinds: Any) -> list[tuple[Any, ...]]:
    """An array of tuples. A kind of `object` is a tensor."""
    rows = call.arguments[parameter]
    if not isinstance(rows, list) or not all(
        isinstance(row, tuple) and len(row) == len(kinds) and all(map(isinstance, row, kinds))
        for row in rows
    ):
        raise call.wrong(parameter, f"an array of tuples of {len(kinds)}")
    return [
        tuple(
            call.builder.tensor(x) if kind is object else x
            for x, kind in zip(row, kinds, strict=True)
        )
        for row in rows
    ]


def _own(name: str, names: Sequence[str]) -> str:
    """The identifier among `names` that tract has made of a node's name."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    for identifier in (plain, f"_{plain}")[:: 1 if re.match("[A-Za-z_]", name) else -1]:
        if identifier in names:
            return identifier
    raise Fault(f"the body of a scan has no tensor {name}")


def _backwards(builder: Builder, x: Draft) -> Draft:
    kept = range(x.shape[0])[::-1], *map(range, x.shape[1:])
    return builder.emit(ir.Slice(kept), [x], x.shape)


def _in_chunks(builder: Builder, x: Draft, axis: int, chunk: int) -> Draft:
    """The sequence of `x`'s pieces along `axis`. A negative `chunk` starts at the end."""
    if not 0 <= axis < len(x.shape) or not chunk or x.shape[axis] % chunk:
        raise Fault(f"a scan cannot cut axis {axis} of {list(x.shape)} into pieces of {chunk}")
    before, (extent, *after) = x.shape[:axis], x.shape[axis:]
    x = builder.reshape(x, (*before, extent // abs(chunk), abs(chunk), *after))
    x = builder.transpose(x, [axis, *(other for other in range(len(x.shape)) if other != axis)])
    return x if chunk > 0 else _backwards(builder, x)


def _joined(builder: Builder, sequence: Draft, axis: int, chunk: int) -> Draft:
    """The inverse of `_in_chunks`."""
    steps, *shape = sequence.shape
    if not 0 <= axis < len(shape):
        raise Fault(f"a scan cannot join results of the shape {shape} along axis {axis}")
    axes = list(range(1, len(sequence.shape)))
    axes.insert(axis, 0)
    shape[axis] *= steps
    sequence = sequence if chunk > 0 else _backwards(builder, sequence)
    return builder.reshape(builder.transpose(sequence, axes), shape)


def _scan(call: Call, find: Find, invoke: Invoke) -> Value:
    builder, body = call.builder, find(call.string("body"))
    if body is None or body.body is None:
        raise call.wrong("body", "the name of a fragment")
    scanned, whole = _rows(call, "scan", str, object, int, int), _rows(call, "full", str, object)
    states, wanted = (
        _rows(call, "state", str, object, str),
        _rows(call, "output", str, str, int, int),
    )
    if call.integer("skip") or call.logical("external_state") or not scanned:
        reason = "it is a scan of a pulsed model, or of no sequence. Export it without a pulse"
        return builder.unsupported(reason, call.given_tensors())
    parameters, results = ([each.name for each in side] for side in (body.parameters, body.results))

    def cell(items: list[Draft], carried: list[Draft]) -> tuple[list[Draft], list[Draft]]:
        given = zip(
            (*scanned, *states, *whole), (*items, *carried, *(x for _, x in whole)), strict=True
        )
        made = invoke(body.name, [(_own(row[0], parameters), x) for row, x in given])
        named = dict(zip(results, made if len(results) > 1 else [made], strict=True))
        outputs = [builder.tensor(named[_own(row[0], results)]) for row in wanted]
        return outputs, [builder.tensor(named[_own(row[2], results)]) for row in states]

    sequences = [_in_chunks(builder, *row[1:]) for row in scanned]
    firsts = [row[1] for row in states]
    outputs = loops.scan(builder, cell, sequences, firsts)
    found = tuple(
        _joined(builder, y, axis, chunk) if kind == "full" else loops.last(builder, y)
        for y, (_, kind, axis, chunk) in zip(outputs, wanted, strict=True)
    )
    return found[0] if len(found) == 1 else found


def _gru(call: Call, find: Find, invoke: Invoke) -> Value:
    """ONNX's `GRU` with `linear_before_reset`, in one direction, with its batch first."""
    builder, chunk = call.builder, call.integer("chunk")
    if call.integer("projected") or abs(chunk) != 1:
        return builder.unsupported("its input is projected already", call.given_tensors())
    given = {name: call.tensor(name) for name in ("w", "r", "b")}
    if not call.integer("has_bias"):
        given["b"] = builder.tensor([[0.0] * 6 * call.integer("hidden", 1, given["r"].shape[-1])])

    def cell(items: list[Draft], carried: list[Draft]) -> tuple[list[Draft], list[Draft]]:
        hidden = invoke("nnef_fpga_gru_cell", [("x", items[0]), ("h", carried[0]), *given.items()])
        return [hidden], [hidden]

    x = _in_chunks(builder, call.tensor("x"), 1, chunk)
    (y,) = loops.scan(builder, cell, [x], [call.tensor("initial_h")])
    return _joined(builder, y, 1, chunk), loops.last(builder, y)


WITH_CELLS: dict[str, Callable[[Call, Find, Invoke], Value]] = {
    "tract_core_scan": _scan,
    "tract_core_gru_seq": _gru,
}
"""The primitives that expand a fragment."""
