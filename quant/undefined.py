"""Finds the samples for which a model has no result, such as the root of a negative number."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnef_fpga.quant import network as net
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.reference import evaluate, evaluate_layer


def require_defined(
    network: net.IntegerNetwork, streams: Mapping[str, net.Ints], first_sample: int = 0
) -> None:
    """Refuses the first such sample, given all streams as `reference.evaluate` gave them."""
    for undefined, marking in _markings(network):
        met = evaluate_layer(marking, [streams[stream.name] for stream in marking.inputs])
        samples = np.flatnonzero((met.astype(bool) & undefined.used).any(axis=(1, 2, 3)))
        if len(samples):
            raise InputError(
                f"{undefined.cause} in sample {first_sample + samples[0]} (counted from 0). "
                "Correct that sample, or keep the argument within the function's domain, "
                "for example with max or clamp."
            )


def check_samples(network: net.IntegerNetwork, codes: Mapping[str, net.Ints]) -> None:
    """The same from the inputs' codes. It costs nothing where every result is defined."""
    if any(_markings(network)):
        require_defined(network, evaluate(network, codes))


def _markings(network: net.IntegerNetwork) -> Iterator[tuple[net.Undefined, net.Layer]]:
    """For each layer that may have no result, a twin whose code is 1 where it has none."""
    for layer in network.layers:
        yield from _marking(layer)


def _marking(layer: net.Layer) -> Iterator[tuple[net.Undefined, net.Layer]]:
    rounding = getattr(layer, "rounding", None)
    if isinstance(layer, net.Stepped):
        frame = layer.output.height, layer.output.width, -1
        for inner, twin in _marking(layer.cell):
            used = np.tile(inner.used.ravel(), layer.steps).reshape(frame)
            yield replace(inner, used=used), replace(layer, cell=twin)
    elif isinstance(layer, net.Table) and (undefined := layer.undefined):
        yield undefined, replace(layer, entries=undefined.entries.astype(np.int64))
    elif isinstance(rounding, net.Staircase) and (undefined := rounding.undefined):
        marks: Any = {"rounding": replace(rounding, codes=undefined.entries.astype(np.int64))}
        yield undefined, replace(layer, **marks)
