"""Takes out sums that are too wide for a byte, where a later layer only scales and rounds them.

A linear resize, an average whose divisor varies at the border, and a rounding of ties are each
several layers with wide codes between them. The engine keeps such sums in its accumulators.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import Ints, Layer, Stream

_MOST_TERMS = 256
_MOST_WEIGHT = 1 << 20


def is_byte(low: int, high: int) -> bool:
    return (low >= -128 and high <= 127) or (low >= 0 and high <= 255)


class Along(NamedTuple):
    """For each position of a result on one axis: the one that it reads, or -1, and its factor."""

    sources: Ints
    factors: Ints

    def at(self, places: Ints) -> "Along":
        inside = (places >= 0) & (places < len(self.sources))
        chosen = np.where(inside, places, 0)
        return Along(np.where(inside, self.sources[chosen], -1), self.factors[chosen])


class Term(NamedTuple):
    """The product of both factors and `gains[channel] * code + offsets[channel]`.

    Where either source is -1, the code is `fill[channel]`.
    """

    rows: Along
    columns: Along
    gains: Ints
    offsets: Ints
    fill: Ints


@dataclass(frozen=True, eq=False)
class Blend(Layer):
    """The sum of `terms` of one input, rounded as by the network's `last` layer."""

    terms: Sequence[Term]
    last: net.Add | net.PositionScale


def without_wide_sums(layers: Sequence[Layer], wanted: Collection[str]) -> list[Layer]:
    """Layers with the same codes. Wide streams that cannot be taken out stay as they are."""
    wide = {each.name: each for each in layers if not is_byte(each.output.low, each.output.high)}
    inner = wide | {each.name: each for each in layers if _only_picks(each)}
    kept: list[Layer] = []
    read = set(wanted)
    for layer in reversed(layers):
        reads_wide = any(stream.name in wide for stream in layer.inputs)
        if layer.name not in wide and (reads_wide or isinstance(layer, net.PositionScale)):
            layer = _rounded_at_source(layer, inner) or _blend(layer, inner) or layer
        if layer.name in read or layer.name not in inner:
            kept.append(layer)
            read |= {stream.name for stream in layer.inputs}
    return kept[::-1]


def _only_picks(layer: Layer) -> bool:
    return isinstance(layer, net.Resample) and min(layer.rows.min(), layer.columns.min()) >= 0


def _rounded_at_source(layer: Layer, inner: dict[str, Layer]) -> Layer | None:
    """A sum that is rounded in several ways is computed once for each."""
    if not isinstance(layer, net.Add) or len(layer.inputs) > 1 or (layer.multipliers != 1).any():
        return None
    source = inner.get(layer.inputs[0].name)
    if source is None or getattr(source, "rounding", False) is not None:
        return None
    rounded = replace(source, output=layer.output, rounding=layer.rounding)  # type: ignore[call-arg]
    return rounded if all(is_byte(s.low, s.high) for s in source.inputs) else _blend(rounded, inner)


def _blend(layer: Layer, inner: dict[str, Layer]) -> Blend | None:
    if not isinstance(layer, net.Add | net.PositionScale):
        return None
    sources: set[Stream] = set()
    terms = _terms(layer, inner, sources)
    if terms is None or len(sources) != 1:
        return None
    factors = ((term.rows.factors, term.columns.factors, term.gains) for term in terms)
    if max(np.prod([float(np.abs(f).max()) for f in each]) for each in factors) > _MOST_WEIGHT:
        return None
    return Blend(tuple(sources), layer.output, terms, layer)


def _terms(layer: Layer, inner: dict[str, Layer], sources: set[Stream]) -> list[Term] | None:
    """The layer's accumulator, if it is a blend. Adds the streams that it reads to `sources`."""

    def of(stream: Stream, through: Layer | None) -> list[Term] | None:
        if through is not None:
            rounded = getattr(through, "rounding", None) is not None
            return None if rounded else _terms(through, inner, sources)
        sources.add(stream)
        rows, columns = (
            Along(np.arange(n), np.ones(n, int)) for n in (stream.height, stream.width)
        )
        ones = np.ones(stream.channels, np.int64)
        return [Term(rows, columns, ones, 0 * ones, 0 * ones)]

    pools = isinstance(layer, net.Pool)
    parts = [of(stream, None if pools else inner.get(stream.name)) for stream in layer.inputs]
    given = [part for part in parts if part]
    if not given or len(given) < len(parts) or sum(map(len, given)) > _MOST_TERMS:
        return None
    first = given[0]
    match layer:
        case net.Add() if np.abs(layer.multipliers).max() <= _MOST_WEIGHT:
            scaled = zip(given, layer.multipliers.astype(np.int64), strict=True)
            return [
                t._replace(gains=t.gains * m, offsets=t.offsets * m) for p, m in scaled for t in p
            ]
        case net.PositionScale():
            rows, columns = (Along(0 * a.sources, a.sources * 0 + 1) for a in first[0][:2])
            zero = Term(rows, columns, 0 * layer.zero_points, -layer.zero_points, first[0].fill)
            return [
                term._replace(
                    rows=Along(term.rows.sources, term.rows.factors * layer.rows),
                    columns=Along(term.columns.sources, term.columns.factors * layer.columns),
                )
                for term in (*first, zero)
            ]
        case net.Resample() if _only_picks(layer):
            return [_moved(term, layer.rows, layer.columns) for term in first]
        case net.Pool(function="sum") if layer.window.taps <= _MOST_TERMS:
            window, extents = layer.window, (layer.output.height, layer.output.width)
            down, across = (
                np.arange(n) * window.stride[a] - window.before[a] for a, n in enumerate(extents)
            )
            term, (tall, broad) = first[0]._replace(fill=layer.fill), window.dilation
            return [
                _moved(term, down + y * tall, across + x * broad)
                for y, x in np.ndindex(window.size)
            ]
    return None


def _moved(term: Term, rows: Ints, columns: Ints) -> Term:
    return term._replace(rows=term.rows.at(rows), columns=term.columns.at(columns))
