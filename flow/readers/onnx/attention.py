"""Attention, rotary embeddings and `Einsum`, as matrix products and the moves around them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.handles import Handle, Operand
from nnef_fpga.flow.readers.onnx.item_types import BOOL
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported

_HIDDEN = float(np.finfo(np.float32).min)
"""Added to a masked score. With minus infinity, a row that is all masked would have no value."""


def _by_head(n: Node, x: Operand, attribute: str) -> Operand:
    """As `[batch, head, token, depth]`."""
    heads = n.integer(attribute, 0)
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise Malformed(f"{list(x.shape)} does not hold {heads} heads, as {attribute} says")
    return ops.transpose(n.b, ops.reshape(n.b, x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _by_token(n: Node, x: Operand) -> Operand:
    """From `[batch, head, token, depth]`, in the rank of the node's first input."""
    if n[0].ndim == 4:
        return x
    return ops.reshape(n.b, ops.transpose(n.b, x, (0, 2, 1, 3)), (*n[0].shape[:2], -1))


def _for_each_head(n: Node, x: Operand, heads: int) -> Operand:
    """Keys or values, of which several heads of queries may share one."""
    batch, own, *rest = x.shape
    if heads % own:
        raise Malformed(f"{heads} heads cannot share the keys and values of {own}")
    if heads == own:
        return x
    repeated = ops.tile(n.b, ops.reshape(n.b, x, (batch, own, 1, -1)), (1, 1, heads // own, 1))
    return ops.reshape(n.b, repeated, (batch, heads, *rest))


def _in_reach(n: Node, queries: int, keys: int, past: int) -> NDArray[np.bool_]:
    """Whether each query may see each key, by their places alone."""
    ahead = np.arange(keys) - np.arange(queries)[:, None] - past
    left, right = (n.integer(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if n.integer("is_causal", 0) else right
    return np.asarray(((ahead <= right) | (right < 0)) & ((-ahead <= left) | (left < 0)))


def _attention(n: Node) -> list[Operand]:
    if n.optional(6) is not None:
        raise Unsupported("it takes nonpad_kv_seqlen. Pass a mask instead")
    q = _by_head(n, n[0], "q_num_heads")
    k, v = (_by_head(n, n[index], "kv_num_heads") for index in (1, 2))
    past = 0
    if n.optional(4) is not None:
        past, k, v = n[4].shape[2], ops.concat(n.b, [n[4], k], 2), ops.concat(n.b, [n[5], v], 2)
    _, heads, queries, depth = q.shape
    scores = ops.matmul(n.b, q, _for_each_head(n, k, heads), transpose_y=True)
    scaled = capped = n.apply("mul", scores, n.real("scale", depth**-0.5))
    if (cap := n.real("softcap", 0)) > 0:
        capped = n.apply("mul", n.apply("tanh", n.apply("div", scaled, cap)), cap)
    masked, sees_any = _masked(n, capped, _in_reach(n, queries, k.shape[2], past))
    weights = ops.softmax(n.b, masked, [3])
    if isinstance(sees_any, Handle) or not sees_any.all():
        weights = n.apply("mul", weights, sees_any)
    n.integer("softmax_precision", 0)
    shown = (scaled, capped, masked, weights)[n.integer("qk_matmul_output_mode", 0)]
    return [_by_token(n, ops.matmul(n.b, weights, _for_each_head(n, v, heads))), k, v, shown]


def _masked(n: Node, scores: Operand, in_reach: NDArray[np.bool_]) -> tuple[Operand, Operand]:
    """The scores under the node's mask, and 1 for each query that sees any key, else 0."""
    mask, reach = n.optional(3), n.apply("mul", in_reach, 1.0)
    if mask is None:
        seen, bias = reach, None
    elif mask.shape[-1] != scores.shape[-1]:
        raise Unsupported("its mask is shorter than its keys. Pad the mask")
    elif n.types[3] == BOOL:
        seen, bias = n.apply("min", mask, reach) if not in_reach.all() else mask, None
    elif isinstance(mask, Handle):
        seen, bias = reach, n.apply("max", mask, _HIDDEN)
    else:
        seen = n.apply("min", mask > -np.inf, reach)
        bias = np.where(mask > -np.inf, mask, 0)
    if bias is not None and (isinstance(bias, Handle) or bias.any()):
        scores = n.apply("add", scores, bias)
    if isinstance(seen, Handle):
        scores = n.apply("add", scores, n.apply("mul", n.apply("sub", 1.0, seen), _HIDDEN))
    elif not seen.all():
        hidden = -np.inf if seen.any(axis=-1).all() else _HIDDEN
        scores = n.apply("add", scores, np.where(seen, 0.0, hidden))
    return scores, ops.reduce(n.b, "max", seen, [seen.ndim - 1])


def _rotary_embedding(n: Node) -> Operand:
    x = _by_head(n, n[0], "num_heads")
    turned = n.integer("rotary_embedding_dim", 0) or x.shape[3]
    tables: Sequence[Operand] = n[1], n[2]
    if n.optional(3) is not None:
        tables = [ops.gather(n.b, table, n[3], 0) for table in tables]
    cos, sin = (ops.reshape(n.b, t, (t.shape[0], 1, *t.shape[1:])) for t in tables)
    interleaved = n.integer("interleaved", 0)
    halves = [slice(0, turned // 2), slice(turned // 2, turned)]
    halves = [slice(start, turned, 2) for start in (0, 1)] if interleaved else halves
    first, second = (ops.slice_axis(n.b, x, 3, half) for half in halves)
    real = n.apply("sub", n.apply("mul", first, cos), n.apply("mul", second, sin))
    imaginary = n.apply("add", n.apply("mul", first, sin), n.apply("mul", second, cos))
    pairs = ops.stack(n.b, [real, imaginary], 4 if interleaved else 3)
    parts = [ops.reshape(n.b, pairs, (*x.shape[:3], turned))]
    parts += [ops.slice_axis(n.b, x, 3, slice(turned, None))] if turned < x.shape[3] else []
    return _by_token(n, ops.concat(n.b, parts, 3))


def _labels(term: str, rank: int) -> str:
    """A letter an axis. An ellipsis becomes digits, which count from the right."""
    hidden = rank - len(term.replace("...", ""))
    labels = term.replace("...", "".join(map(str, reversed(range(hidden)))))
    if len(labels) != rank:
        raise Malformed(f'"{term}" does not name {rank} axes')
    if len(set(labels)) < rank:
        raise Unsupported("its equation takes a diagonal")
    return labels


def _grouped(n: Node, x: Operand, labels: str, groups: Sequence[str]) -> Operand:
    """With an axis for each group of labels. Axes that are in none are summed."""
    order = "".join(groups)
    summed = [axis for axis, label in enumerate(labels) if label not in order]
    shape = [math.prod(x.shape[labels.index(label)] for label in group) for group in groups]
    x = ops.reduce(n.b, "sum", x, summed) if summed else x
    return ops.reshape(n.b, ops.transpose(n.b, x, [*map(labels.index, order), *summed]), shape)


def _einsum(n: Node) -> Operand:
    given, arrow, result = n.text("equation", "").replace(" ", "").partition("->")
    operands = n.all()
    if len(operands) > 2 or given.count(",") != len(operands) - 1:
        raise Unsupported("only an equation of one or two operands can be built")
    terms = [_labels(term, x.ndim) for term, x in zip(given.split(","), operands, strict=True)]
    every = "".join(terms)
    if not arrow:
        result = "..." + "".join(sorted(c for c in every if c.isalpha() and every.count(c) == 1))
    result = result.replace("...", "".join(sorted(filter(str.isdigit, set(every)), reverse=True)))
    if not set(result) <= set(every) or len(set(result)) < len(result):
        raise Malformed(f'"{result}" cannot be the result of its equation')
    if len(operands) == 1:
        return _grouped(n, n[0], terms[0], result)
    sides = list(zip(operands, terms, strict=True))
    # A product is sent along its columns, which had best be the result's last axis.
    return _contracted(n, sides if result[-1:] in terms[1] else sides[::-1], result)


def _contracted(n: Node, sides: Sequence[tuple[Operand, str]], result: str) -> Operand:
    """Two operands, each with its labels, as one matrix product."""
    first, second = (dict(zip(labels, x.shape, strict=True)) for x, labels in sides)
    batch = [c for c in result if c in first and c in second]
    depth = "".join(c for c in first if c in second and c not in result)
    rows = "".join(c for c in first if c in result and c not in second)
    columns = "".join(c for c in second if c in result and c not in first)
    left = _grouped(n, *sides[0], [*batch, rows, depth])
    product = ops.matmul(n.b, left, _grouped(n, *sides[1], [*batch, depth, columns]))
    shape = (*product.shape[:-2], *map(first.__getitem__, rows), *map(second.__getitem__, columns))
    return _grouped(n, ops.reshape(n.b, product, shape), "".join(batch) + rows + columns, result)


RULES: dict[str, Rule] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
    "Einsum": _einsum,
}
