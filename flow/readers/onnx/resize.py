"""`Resize` and `Upsample`: where each item of the result lies in the input."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from onnx import AttributeProto

from nnef_fpga.flow.readers import resizing
from nnef_fpga.flow.readers.handles import Operand
from nnef_fpga.flow.readers.onnx.node import Node, Rule
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_folding, check_shape

_HALF = Fraction(1, 2)
_LONGEST_AXIS = 1 << 15

_Place = Callable[[int, Fraction, int, int], Fraction]
"""From an item's index, the scale, and the extents before and after."""


def _centred(index: int, scale: Fraction, _: int, __: int) -> Fraction:
    return (index + _HALF) / scale - _HALF


_PLACES: dict[str, _Place] = {
    "half_pixel": _centred,
    "pytorch_half_pixel": lambda i, s, old, new: _centred(i, s, old, new) * (new > 1),
    "half_pixel_symmetric": lambda i, s, old, new: _centred(i, s, old, new) + (old - new / s) / 2,
    "align_corners": lambda i, s, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda i, s, old, new: i / s,
    "tf_half_pixel_for_nn": lambda i, s, old, new: (i + _HALF) / s,
}
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "round_prefer_floor": lambda place: math.ceil(place - _HALF),
    "round_prefer_ceil": lambda place: math.floor(place + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def _is_early(n: Node) -> bool:
    """Whether the node has the meaning that opset 11 replaced."""
    return n.operator == "Upsample" or n.opset < 11


def _scales(n: Node) -> dict[int, tuple[Fraction, int]]:
    """For each axis that the node names, its scale and its new extent."""
    shape = n[0].shape
    axes = normalize_axis_tuple(n.integers("axes", range(len(shape))), len(shape))
    policy = n.choice("keep_aspect_ratio_policy", "stretch", _POLICIES)
    if sizes := n.listed("sizes", 3, []):
        ratios = [Fraction(size, shape[axis]) for size, axis in zip(sizes, axes, strict=True)]
        ratios = [policy(ratios)] * len(axes) if policy else ratios
        extents = [math.floor(r * shape[a] + _HALF) for r, a in zip(ratios, axes, strict=True)]
    else:
        listed = n.attribute("scales", AttributeProto.FLOATS, [])
        given = n.constant(1 if _is_early(n) else 2, "its scales", listed).astype(np.float32)
        if given.shape != (len(axes),):
            raise Malformed(f"it needs {len(axes)} scales or sizes")
        # The runtimes multiply in float32, where a third of 9 is 3.
        extents = [int(s * np.float32(shape[a])) for s, a in zip(given, axes, strict=True)]
        ratios = [_simplest(scale) for scale in given]
    return dict(zip(axes, zip(ratios, extents, strict=True), strict=True))


def _simplest(scale: np.float32) -> Fraction:
    """A ratio of small numbers that the float32 stands for, if there is one."""
    exact = Fraction(float(scale))
    simple = exact.limit_denominator(1024)
    return simple if np.float32(simple) == scale else exact


def _resize(n: Node) -> Operand:
    x, scales = n[0], _scales(n)
    linear = n.choice("mode", "nearest", {"nearest": False, "linear": True, "bilinear": True})
    usual = "asymmetric" if _is_early(n) else "half_pixel"
    place = n.choice("coordinate_transformation_mode", usual, _PLACES)
    check_shape([scales[axis][1] if axis in scales else m for axis, m in enumerate(x.shape)])
    if any(not 0 < extent <= _LONGEST_AXIS for scale, extent in scales.values() if scale != 1):
        raise Unsupported(f"it resizes an axis to nothing, or beyond {_LONGEST_AXIS:,} items")
    if n.integer("antialias", 0) and linear and any(scale < 1 for scale, _ in scales.values()):
        raise Unsupported("it shrinks with antialiasing")
    places = {
        axis: [place(index, scale, x.shape[axis], extent) for index in range(extent)]
        for axis, (scale, extent) in scales.items()
        if scale != 1 and check_folding([x.shape[axis], extent])
    }
    if linear:
        return resizing.linear(n.b, x, places)

    def nearest(axis: int) -> Callable[[Fraction], int]:
        early = "floor" if scales[axis][0] > 1 else "ceil"
        return n.choice("nearest_mode", early if _is_early(n) else "round_prefer_floor", _ROUNDINGS)  # type: ignore[no-any-return]

    return resizing.nearest(n.b, x, {a: list(map(nearest(a), each)) for a, each in places.items()})


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _resize}
