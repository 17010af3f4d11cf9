"""Operators that move items and compute nothing."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnef_fpga.flow.readers import ops
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, check_folding

_BORDERS = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": None}


def _reshape(n: Node) -> Operand:
    keeps = not n.integer("allowzero", 0)
    shape = [n[0].shape[axis] if keeps and not m else m for axis, m in enumerate(n.extents(1))]
    return ops.reshape(n.b, n[0], shape)


def _flatten(n: Node) -> Operand:
    shape, axis = n[0].shape, n.integer("axis", 1)
    if abs(axis) > len(shape):
        raise Malformed(f"{list(shape)} has no axis {axis}")
    return ops.reshape(n.b, n[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])


def _squeeze(n: Node) -> Operand:
    shape = n[0].shape
    ones = [axis for axis, extent in enumerate(shape) if extent == 1]
    axes = normalize_axis_tuple(n.listed("axes", 1, ones), len(shape))
    return ops.reshape(n.b, n[0], [m for axis, m in enumerate(shape) if axis not in axes])


def _unsqueeze(n: Node) -> Operand:
    listed, extents = n.listed("axes", 1), iter(n[0].shape)
    rank = n[0].ndim + len(listed)
    axes = normalize_axis_tuple(listed, rank)
    return ops.reshape(n.b, n[0], [1 if axis in axes else next(extents) for axis in range(rank)])


def _slice(n: Node) -> Operand:
    x, starts, ends = n[0], n.listed("starts", 1), n.listed("ends", 2)
    axes = normalize_axis_tuple(n.listed("axes", 3, range(len(starts))), x.ndim)
    steps = n.listed("steps", 4, [1] * len(starts))
    kept = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start before the first item onto it, also going backwards.
        kept[axis] = slice(max(start, -x.shape[axis]), end, step)
    return ops.slice_(n.b, x, kept)


def _split(n: Node) -> list[Operand]:
    axis = n.axis(0, n[0].ndim)
    extent, count = n[0].shape[axis], n.integer("num_outputs", n.outputs)
    if count != n.outputs:
        raise Malformed(f"it has {n.outputs} outputs, not {count}")
    most = -(-extent // count)
    even = [min(max(extent - most * part, 0), most) for part in range(count)]
    return ops.split(n.b, n[0], axis, n.listed("split", 1, even))


def _pad(n: Node) -> Operand:
    x, amounts = n[0], n.listed("pads", 1)
    axes = normalize_axis_tuple(n.listed("axes", 3, range(x.ndim)), x.ndim)
    padding = np.zeros((x.ndim, 2), np.int64)
    padding[list(axes)] = np.reshape(amounts, (2, len(axes))).T
    border = n.choice("mode", "constant", _BORDERS)
    if border == "constant":
        value = n.constant(2, "its value", n.real("value", 0.0))
        return ops.pad(n.b, x, padding, border, value.item() if value.size else 0.0)
    # Cropping comes first, so that what it removes is not repeated.
    x = ops.pad(n.b, x, np.minimum(padding, 0))
    if border is not None:
        return ops.pad(n.b, x, np.maximum(padding, 0), border)
    for axis, (before, after) in enumerate(np.maximum(padding, 0).tolist()):
        check_folding([before + x.shape[axis] + after])
        x = ops.gather(n.b, x, np.arange(-before, x.shape[axis] + after) % x.shape[axis], axis)
    return x


def _depth_to_space(n: Node) -> Operand:
    (batch, depth, height, width), block = n[0].shape, n.integer("blocksize")
    channels = depth // block**2
    split, order = n.choice(
        "mode",
        "DCR",
        {
            "DCR": ((block, block, channels), (0, 3, 4, 1, 5, 2)),
            "CRD": ((channels, block, block), (0, 1, 4, 2, 5, 3)),
        },
    )
    blocks = ops.transpose(n.b, ops.reshape(n.b, n[0], (batch, *split, height, width)), order)
    return ops.reshape(n.b, blocks, (batch, channels, height * block, width * block))


def _space_to_depth(n: Node) -> Operand:
    (batch, channels, height, width), block = n[0].shape, n.integer("blocksize")
    rows, columns = height // block, width // block
    order = n.choice("mode", "DCR", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = ops.reshape(n.b, n[0], (batch, channels, rows, block, columns, block))
    shape = (batch, channels * block**2, rows, columns)
    return ops.reshape(n.b, ops.transpose(n.b, blocks, order), shape)


def _gather_nd(n: Node) -> Operand:
    x, indices, batch = n[0], n.constant(1, "its indices"), n.integer("batch_dims", 0)
    depth = batch + indices.shape[-1]
    places = [*np.indices(indices.shape[:-1], sparse=True)[:batch], *np.moveaxis(indices, -1, 0)]
    counted = [np.where(p < 0, p + m, p) for p, m in zip(places, x.shape[:depth], strict=True)]
    rows = ops.reshape(n.b, x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return ops.gather(n.b, rows, np.ravel_multi_index(counted, x.shape[:depth]), 0)


def _trilu(n: Node) -> Operand:
    rows, columns = check_folding(n[0].shape[-2:])
    above = np.arange(columns) - np.arange(rows)[:, None] - n.constant(1, "its diagonal", 0).item()
    kept = above >= 0 if n.integer("upper", 1) else above <= 0
    # A constant may hold infinities, as a mask does.
    return n.apply("select", kept, n[0], 0) if n.b.is_constant(n[0]) else n.apply("mul", n[0], kept)


RULES: dict[str, Rule] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda n: ops.transpose(n.b, n[0], n.integers("perm", range(n[0].ndim)[::-1])),
    "Concat": lambda n: ops.concat(n.b, n.all(), n.integer("axis")),
    "Slice": _slice,
    "Split": _split,
    "Gather": lambda n: ops.gather(n.b, n[0], n[1], n.integer("axis", 0)),
    "GatherND": _gather_nd,
    "Tile": lambda n: ops.tile(n.b, n[0], n.extents(1)),
    "Expand": lambda n: ops.broadcast_to(n.b, n[0], n.extents(1)),
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Trilu": _trilu,
}
