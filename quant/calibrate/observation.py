"""What a graph's tensors hold over the calibration samples, and which samples to hold out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.compensation import Moments, compensable, moments
from nnef_fpga.quant.calibrate.residuals import hidden_terms
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.loops import steps_of
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.values.functions import DOMAINS

_BINS = 2048
_FOLDS = 4
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Histogram:
    """A tensor's extremes, and how often it was near each of `values`. Zeros are not counted."""

    low: float
    high: float
    values: Reals
    counts: Reals

    def including(self, more: Reals) -> "Histogram":
        low, high = min(self.low, float(more.min())), max(self.high, float(more.max()))
        values = np.concatenate([self.values, more[more != 0]])
        counts = np.concatenate([self.counts, np.ones(len(values) - len(self.counts))])
        if len(values) > _BINS:
            bins = ((values - low) / ((high - low) or 1.0) * (_BINS - 1)).astype(np.int64)
            sums, counts = np.bincount(bins, values * counts), np.bincount(bins, counts)
            values, counts = sums[counts > 0] / counts[counts > 0], counts[counts > 0]
        return Histogram(low, high, values, counts)


EMPTY = Histogram(np.inf, -np.inf, np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Observations:
    """What was seen. The samples that are `held_out` have no part in `histograms` or `moments`.

    `extremes` has each sample's least and greatest value, as `[samples, 2]`. `profiles` has the
    same for each index along each axis of an output, as `[samples, extent, 2]`. `means` has the
    mean sample, as `[1, *shape]`, of each factor of a product. `moments` are those of what
    each filter multiplies.
    """

    held_out: NDArray[np.bool_]
    histograms: Mapping[str, Sequence[Histogram]]
    extremes: Mapping[str, Reals]
    profiles: Mapping[str, Sequence[Reals]]
    means: Mapping[str, Reals]
    moments: Mapping[str, Moments]


def observe(
    graph: g.Graph,
    samples: Mapping[str, Reals],
    names: Sequence[str],
    progress: Callable[[str], None],
) -> Observations:
    """Evaluates the graph once, and looks at each tensor in `names`."""
    count = len(samples[graph.inputs[0]])
    folds = np.arange(count) % _FOLDS
    histograms = {name: [EMPTY] * _FOLDS for name in names}
    extremes = {name: np.empty((count, 2)) for name in names}
    profiles = {
        name: [np.empty((count, extent, 2)) for extent in graph.tensors[name].shape]
        for name in graph.outputs
    }
    means = {
        name: np.zeros((1, *graph.tensors[name].shape))
        for node in graph.nodes
        if isinstance(node.operation, g.Conv | g.Deconv | g.MatMul)
        for name in node.inputs
        if not graph.tensors[name].constant
    }
    filters, terms, steps = compensable(graph), hidden_terms(graph), steps_of(graph.nodes)
    pairs: dict[str, dict[int, Moments]] = {product.weights: {} for product in filters.values()}
    end = 0
    for values in real.batches(graph, samples, settle=_refusing_undefined(graph, names)):
        progress(f"Calibrating: {end} of {count} samples")
        start, end = end, end + len(values[graph.inputs[0]])
        for name in names:
            x = terms[name].visible(values, values) if name in terms else values[name]
            x = np.broadcast_to(x, (end - start, *x.shape[1:]))
            extremes[name][start:end] = _extremes(x, range(1, x.ndim))
            if not (np.abs(extremes[name][start:end]) <= _LARGEST).all():
                raise InputError(
                    f"{graph.tensors[name].position}: {name} is infinite or not a number on the "
                    "calibration samples. Check that they are scaled as the model expects."
                )
            for first, fold in enumerate(folds[start:end][:_FOLDS]):
                histograms[name][fold] = histograms[name][fold].including(x[first::_FOLDS])
        for name, axes in profiles.items():
            for axis, profile in enumerate(axes, start=1):
                others = [other for other in range(1, len(axes) + 1) if other != axis]
                profile[start:end] = _extremes(values[name], others)
        for name, mean in means.items():
            mean += values[name].reshape(-1, *mean.shape[1:]).mean(axis=0) * (end - start) / count
        for node, product in filters.items():
            (data,) = set(node.inputs) - {product.weights}
            sums = pairs[product.weights]
            for first, fold in enumerate(folds[start:end][: min(_FOLDS, len(values[data]))]):
                x = values[data][first::_FOLDS].reshape(-1, *graph.tensors[data].shape)
                more = moments(graph, node, product, x, count * steps.get(data, 1), start)
                sums[fold] = sums[fold] + more if fold in sums else more
    held = _fold_to_hold_out(list(extremes.values()), folds)
    setting = {name: parts[:held] + parts[held + 1 :] for name, parts in histograms.items()}
    totals = {
        name: reduce(add, kept)
        for name, sums in pairs.items()
        if (kept := [each for fold, each in sums.items() if fold != held])
    }
    return Observations(folds == held, setting, extremes, profiles, means, totals)


def _refusing_undefined(graph: g.Graph, names: Sequence[str]) -> Callable[[g.Tensor, Reals], Reals]:
    """Rounds each tensor, but refuses one that has or needs a format, and has no value."""
    makers, coded = {node.output: node for node in graph.nodes}, {*names, *graph.outputs}
    causes: dict[str, str | None] = {}

    def settle(tensor: g.Tensor, values: Reals) -> Reals:
        node, cause = makers.get(tensor.name), None
        if node is not None:
            own = isinstance(op := node.operation, g.Elementwise) and DOMAINS.get(op.function)
            cause = next(filter(None, [*map(causes.get, node.inputs), own]), None)
        causes[tensor.name] = cause if cause and np.isnan(values).any() else None
        if causes[tensor.name] and (tensor.format or tensor.name in coded):
            raise InputError(
                f"{tensor.position}: {Structure(graph, graph.outputs).label(tensor.name)} is "
                f"undefined on the calibration samples: it takes {cause}. Check that they are "
                "scaled as the model expects, or keep the argument within the function's domain, "
                "for example with max or clamp."
            )
        return real.rounded(tensor, values)

    return settle


def _extremes(x: Reals, axes: Sequence[int]) -> Reals:
    return np.stack([x.min(tuple(axes)), x.max(tuple(axes))], axis=-1)


def _fold_to_hold_out(extremes: Sequence[Reals], folds: NDArray[np.int64]) -> int:
    """The fold whose loss shrinks the ranges least: a rare large sample is needed to set them."""
    if len(folds) == 1:
        return _FOLDS
    reaches = np.maximum(np.reshape(extremes, (-1, len(folds), 2)) * [-1, 1], 0)
    whole = reaches.max(axis=1).sum(axis=1)
    losses = [
        np.square(
            1 - reaches[:, folds != fold].max(axis=1).sum(axis=1)[whole > 0] / whole[whole > 0]
        )
        for fold in np.unique(folds)
    ]
    return int(np.argmin(np.sum(losses, axis=1)))
