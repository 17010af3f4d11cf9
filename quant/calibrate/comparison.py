"""How far a quantized graph is from the graph that it was made from.

Signal is what varies between samples, so a constant result scores 0 dB. Error is the mean over the
samples that set no range or over all, whichever is larger.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, log10

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.parts import Division, Indices
from nnef_fpga.quant.calibrate.residuals import hidden_terms
from nnef_fpga.quant.calibrate.structure import fixed
from nnef_fpga.quant.formats import Reals

_STILL = 1e-14
"""Variation below this share of a tensor's energy is under float32's last bit."""


@dataclass(frozen=True)
class LayerError:
    """A tensor against its float twin. The error includes what it inherits from earlier layers."""

    name: str
    operation: str
    format: str
    signal_to_error_db: float
    largest_error: float


@dataclass(frozen=True, eq=False)
class Part:
    """An output, or the `indices` along one `axis` of it."""

    output: str
    axis: int = 0
    indices: Indices | None = None

    def of(self, values: Mapping[str, Reals]) -> Reals:
        """As `[samples, elements]`."""
        x = values[self.output]
        x = x if self.indices is None else x.take(self.indices, self.axis + 1)
        return x.reshape(len(x), -1)

    def __str__(self) -> str:
        if self.indices is None:
            return self.output
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        spans = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs[:3]]
        where = " and ".join(spans) + " and more" * (len(runs) > 3)
        return f"{self.output}[{':, ' * self.axis}{where}]"


def decibels(signal: float, error: float) -> float:
    """The ratio of two energies."""
    if error == 0:
        return inf
    return 10 * log10(signal / error) if signal else -inf


def variation(samples: Reals) -> float:
    """The mean energy by which a sample differs from the mean sample."""
    energy = float(samples.var(axis=0).sum())
    return energy if energy > _STILL * float(np.square(samples[0]).sum()) else 0.0


def signal_to_error_db(signal: float, error: float) -> float:
    """As `decibels`, but 0 where nothing varies: no error can show that such a result is right."""
    return decibels(signal, error) if signal else 0.0


class Check:
    """The float results on some samples, against which quantized graphs are judged."""

    def __init__(
        self,
        graph: g.Graph,
        samples: Mapping[str, Reals],
        held_out: NDArray[np.bool_],
        divisions: Mapping[str, Division | None],
    ) -> None:
        self.graph, self.samples, self.held_out = graph, samples, held_out
        self._wanted = real.evaluate(graph, samples)
        self.parts: list[Part] = []
        constant = fixed(graph)
        for name, division in divisions.items():
            if name not in constant:
                self.parts += self._varying_parts(name, division) or [Part(name)]
        self.signals = np.array([variation(part.of(self._wanted)) for part in self.parts])

    def _varying_parts(self, name: str, division: Division | None) -> list[Part]:
        if division is None:
            return []
        numbers = dict.fromkeys(division.parts.tolist())
        parts = [Part(name, division.axis, np.flatnonzero(division.parts == n)) for n in numbers]
        return [part for part in parts if variation(part.of(self._wanted))]

    def errors(self, quantized: g.Graph) -> Reals:
        """Each part's mean error energy."""
        found = real.evaluate(quantized, self.samples)
        squares = {name: np.square(found[name] - x) for name, x in self._wanted.items()}
        return np.array([self._mean(part.of(squares).sum(axis=1)) for part in self.parts])

    def figures(self, errors: Reals) -> dict[str, float]:
        """Each part's signal to error, by its name."""
        rows = zip(self.parts, self.signals, errors, strict=True)
        return {str(part): signal_to_error_db(signal, error) for part, signal, error in rows}

    def layers(self, quantized: g.Graph, progress: Callable[[str], None]) -> tuple[LayerError, ...]:
        """Evaluates both graphs, and compares each changing tensor that has a format."""
        operations = dict.fromkeys(quantized.inputs, "external")
        operations |= {node.output: node.spelling for node in quantized.nodes}
        constant = fixed(quantized)
        described = {
            name: formats.describe(format)
            for name in operations
            if (format := quantized.tensors[name].format) and name not in constant
        }
        count, size, end = len(self.held_out), real.batch_size(self.graph), 0
        tallies = {name: _Tally() for name in described}
        terms = hidden_terms(self.graph)
        sides = (real.batches(graph, self.samples, size) for graph in (self.graph, quantized))
        for wanted, found in zip(*sides, strict=True):
            progress(f"Measuring the error: {end} of {count} samples")
            end += size
            for name, tally in tallies.items():
                if name in terms:
                    tally.add(*(terms[name].visible(side, wanted) for side in (wanted, found)))
                else:
                    tally.add(wanted[name], found[name])
        return tuple(
            LayerError(
                name,
                operations[name],
                described[name],
                signal_to_error_db(tally.variation, self._mean(np.array(tally.errors))),
                tally.largest,
            )
            for name, tally in tallies.items()
        )

    def _mean(self, errors: Reals) -> float:
        held = errors[self.held_out]
        return float(max(errors.mean(), held.mean() if len(held) else 0))


class _Tally:
    """One tensor's variation and errors, gathered batch by batch."""

    def __init__(self) -> None:
        self.errors: list[float] = []
        self.largest = 0.0
        self._squares = 0.0

    def add(self, wanted: Reals, found: Reals) -> None:
        if not self.errors:
            # Sums of distances from the first sample keep their digits where little varies.
            self._first, self._sum = wanted[0].copy(), np.zeros(wanted.shape[1:])
        distances = wanted - self._first
        self._sum += distances.sum(axis=0)
        self._squares += float(np.vdot(distances, distances))
        differences = (found - wanted).reshape(len(wanted), -1)
        self.errors += np.einsum("ij,ij->i", differences, differences).tolist()
        self.largest = max(self.largest, float(differences.max()), -float(differences.min()))

    @property
    def variation(self) -> float:
        count = len(self.errors)
        return max(self._squares / count - float(np.square(self._sum / count).sum()), 0)
