"""Collects tensors and primitives while a graph is expanded, and freezes them into a `Graph`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.nnef.files import dat, limits
from nnef_fpga.flow.nnef.files.source import GRAPH, Source
from nnef_fpga.flow.nnef.meaning.values import Budget, Draft, Fault, LimitFault, Value, as_array
from nnef_fpga.quant import formats
from nnef_fpga.quant import graph as ir
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Position, Shape

COPY = ir.Elementwise("copy")
_STEPS_PER_TENSOR = 8


class Builder:
    """`position` and `spelling` are those of the graph's statement that is being expanded."""

    def __init__(self, source: Source, budget: Budget, *, data: bool, tract: bool) -> None:
        self.budget = budget
        self.data = data
        self.tract = tract
        self.position = Position(GRAPH, 1)
        self.spelling = ""
        self.drafts: list[Draft] = []
        self.casts: list[Draft] = []
        self.flat_lists: set[Draft] = set()
        """The tensors whose format has its parameters as flat lists."""
        self.lists_are_outputs = False
        """Whether such a list has shown that the file means output channels, not the first axis."""
        self._source = source
        self._constant_items = 0

    def leaf(self, shape: Sequence[int]) -> Draft:
        """A tensor that no operation makes."""
        self.budget.spend(_STEPS_PER_TENSOR)
        if len(shape) > limits.RANK:
            raise LimitFault(f"a rank of {len(shape)} is above the limit of {limits.RANK}")
        if any(extent < 1 for extent in shape):
            raise Fault(f"the shape {list(shape)} has no items")
        if math.prod(shape) > limits.TENSOR_ITEMS:
            raise LimitFault(
                f"the shape {list(shape)} has more than the limit of {limits.TENSOR_ITEMS:,} items"
            )
        self.drafts.append(Draft(tuple(shape), self.position, self.spelling))
        return self.drafts[-1]

    def constant(self, shape: Sequence[int]) -> Draft:
        """A leaf whose `reals` or `file` the caller sets."""
        draft = self.leaf(shape)
        self._constant_items += math.prod(shape)
        if self._constant_items > limits.TENSOR_ITEMS:
            raise LimitFault(
                f"the constants have more than the limit of {limits.TENSOR_ITEMS:,} items"
            )
        return draft

    def tensor(self, value: Value) -> Draft:
        """The tensor itself, or a constant for a literal."""
        if isinstance(value, Draft):
            return value
        reals = as_array(self.budget.weigh(value))
        draft = self.constant(reals.shape)
        draft.reals = reals
        return draft

    def emit(self, operation: ir.Operation, inputs: Sequence[Draft], shape: Sequence[int]) -> Draft:
        self.budget.spend(len(inputs))
        draft = self.leaf(shape)
        draft.operation, draft.inputs = operation, tuple(inputs)
        draft.guessed = any(each.guessed for each in inputs)
        return draft

    def elementwise(self, function: str, *operands: Value) -> Draft:
        inputs = [self.tensor(operand) for operand in operands]
        shape = broadcast([each.shape for each in inputs])
        return self.emit(ir.Elementwise(function), inputs, shape)

    def reshape(self, draft: Draft, shape: Sequence[int]) -> Draft:
        """`draft` itself if it has that shape."""
        return draft if draft.shape == tuple(shape) else self.emit(ir.Reshape(), [draft], shape)

    def transpose(self, draft: Draft, axes: Sequence[int]) -> Draft:
        return self.emit(ir.Transpose(tuple(axes)), [draft], [draft.shape[axis] for axis in axes])

    def cast(self, draft: Draft) -> Draft:
        """The same values under another name, which keep their format if given no other."""
        self.casts.append(self.emit(COPY, [draft], draft.shape))
        self.casts[-1].integer = draft.integer
        return self.casts[-1]

    def unsupported(
        self, reason: str, inputs: Sequence[Draft], shape: Shape | None = None
    ) -> Draft:
        """Without a `shape`, the first input's is the guess."""
        guess = inputs[0].shape if inputs else ()
        draft = self.emit(ir.Unsupported(reason), inputs, guess if shape is None else shape)
        draft.guessed |= shape is None
        return draft

    def known(self, value: Value) -> NDArray[np.float64] | None:
        """The reals of a literal or constant that serves as an attribute; None for any other.

        Such a constant is structure, so its file is read even without `data`, if it is there.
        """
        if not isinstance(value, Draft):
            return as_array(self.budget.weigh(value))
        origin, slices = self.origin(value), []
        while isinstance(origin.operation, ir.Slice) and origin.format is None:
            slices.append((origin.inputs[0].shape, origin.operation.ranges))
            origin = self.origin(origin.inputs[0])
        if not origin.constant or not (self.data or self._has_content(origin)):
            return None
        self.budget.spend(
            _STEPS_PER_TENSOR + (1 + len(slices)) * (1 + math.prod(origin.shape) // 16)
        )
        items = self._items(origin)
        reals = formats.dequantize(origin.format, items) if origin.format else items
        for shape, ranges in reversed(slices):
            reals = reals.reshape(shape)[np.ix_(*ranges)]
        return np.asarray(reals, np.float64).reshape(value.shape)

    def origin(self, draft: Draft) -> Draft:
        """The tensor whose items `draft` repeats in the same order."""
        while draft.format is None and draft.operation in (COPY, ir.Reshape()):
            self.budget.spend(1)
            draft = draft.inputs[0]
        return draft

    def finish(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> ir.Graph:
        tensors, nodes = {}, []
        for draft in self.drafts:
            data = self._items(draft) if draft.constant and (self.data or not draft.file) else None
            tensors[draft.name] = ir.Tensor(
                draft.name, draft.shape, draft.position, draft.format, draft.constant, data
            )
            if draft.operation is not None:
                names = tuple(each.name for each in draft.inputs)
                nodes.append(
                    ir.Node(draft.operation, names, draft.name, draft.spelling, draft.position)
                )
        return ir.Graph(name, tuple(inputs), tuple(outputs), tensors, tuple(nodes))

    def _has_content(self, draft: Draft) -> bool:
        return draft.file is None or self._source.read(draft.file) is not None

    def _items(self, draft: Draft) -> NDArray[Any]:
        """A constant's codes if it has a format, else its reals."""
        if draft.file is None:
            assert draft.reals is not None
            if draft.format is not None and draft.integer:
                return _checked_codes(draft, draft.reals)
            return _rounded(draft, draft.reals)
        content = self._source.read(draft.file)
        if content is None:
            raise InputError(
                f"{draft.position}: {draft.file}, which holds {draft.name or 'a variable'}, "
                f"is missing from {self._source.path}. Copy the whole model."
            )
        stored = dat.decode(draft.file, content, draft.shape)
        if stored.item is dat.Item.FLOAT:
            return _rounded(draft, stored.items)
        if stored.span is not None and (draft.format is None or stored.item is dat.Item.LINEAR):
            low, high = (np.full((1,) * len(draft.shape), end) for end in stored.span)
            own = formats.MinMax(low, high, stored.bits, signed=False, symmetric=False)
            if draft.format is not None:
                return _rounded(draft, formats.dequantize(own, stored.items))
            draft.format = own
        if draft.format is not None:
            return _checked_codes(draft, stored.items)
        if stored.item in (dat.Item.SIGNED_CODE, dat.Item.UNSIGNED_CODE):
            raise InputError(
                f"{draft.position}: {draft.name} has no format in graph.quant, but {draft.file} "
                "holds codes, which mean nothing without one. Restore its entry in graph.quant."
            )
        return stored.items.astype(np.float64)


def _rounded(draft: Draft, reals: NDArray[np.float64]) -> NDArray[Any]:
    if draft.format is None:
        return reals
    if not np.isfinite(reals).all():
        raise InputError(f"{draft.position}: {draft.name} has a format, but holds an infinity.")
    return np.asarray(formats.quantize(draft.format, reals), np.int64)


def _checked_codes(draft: Draft, codes: NDArray[Any]) -> NDArray[np.int64]:
    assert draft.format is not None
    low, high = formats.code_range(draft.format)
    if low == -high and not isinstance(draft.format, formats.Logarithmic):
        low -= 1  # Exporters call weights symmetric that use the lowest code too.
    if codes.min().item() < low or codes.max().item() > high:
        raise InputError(
            f"{draft.position}: {draft.name} holds codes from {codes.min()} to {codes.max()}, but "
            f"its format has {low} to {high}. Correct `bits` or `signed` in graph.quant."
        )
    return codes.astype(np.int64, copy=False)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """NNEF aligns shapes on the left: missing axes trail."""
    try:
        return np.broadcast_shapes(*(padded(shape, max(map(len, shapes))) for shape in shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Fault(f"the shapes {listed} do not broadcast; NNEF aligns them on the left") from None


def padded(shape: Shape, rank: int) -> Shape:
    return shape + (1,) * (rank - len(shape))
