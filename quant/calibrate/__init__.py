"""Post-training quantization: from a float or partly quantized graph to a fully quantized one.

`placement` says which tensors need a format, `observation` what they hold, and `choices` what each
format is at a given width. `widening` picks the widths, by the errors that `comparison` measures.

May import: quant, quant.real, quant.lower, quant.lower.values.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.choices import choices, with_widths
from nnef_fpga.quant.calibrate.comparison import Check
from nnef_fpga.quant.calibrate.costs import MOST_BITS
from nnef_fpga.quant.calibrate.folding import (
    fold_batch_norm,
    fold_constants,
    multiply_by_reciprocals,
)
from nnef_fpga.quant.calibrate.normalizing import normalize_twice, respell_normalizations
from nnef_fpga.quant.calibrate.observation import observe
from nnef_fpga.quant.calibrate.parts import divide
from nnef_fpga.quant.calibrate.placement import inherit_formats, sharing_groups
from nnef_fpga.quant.calibrate.widening import widen
from nnef_fpga.quant.errors import CheckError
from nnef_fpga.quant.formats import Reals

BITS = range(2, MOST_BITS + 1)

_CHECKED_SAMPLES = range(8, 513)
_CHECKED_ELEMENTS = 1 << 26
"""The check keeps its samples' float outputs: this bounds its memory."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    """The quantized graph, and the signal to error of each part of each output, by its name.

    `widened` has the width of each tensor that got more than the least, and `held_out` counts the
    samples that set no range.
    """

    graph: g.Graph
    outputs: dict[str, float]
    widened: dict[str, int]
    held_out: int
    check: Check


def calibrate(
    graph: g.Graph,
    samples: Mapping[str, Reals],
    *,
    bits: int = 8,
    min_db: float | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Calibrated:
    """Gives the graph a format wherever hardware needs one. Formats that are there stay.

    `samples` holds real inputs by name, as `[samples, ...]`. With `min_db`, `bits` is the least
    width, and CheckError is raised if no widths let every output reach that signal to error.
    """
    graph = multiply_by_reciprocals(respell_normalizations(graph))
    try:
        return _calibrated(graph, samples, bits, min_db, progress)
    except CheckError:
        if (twice := normalize_twice(graph)) is not graph:
            with suppress(CheckError):
                return _calibrated(twice, samples, bits, min_db, progress)
        raise


def _calibrated(
    graph: g.Graph,
    samples: Mapping[str, Reals],
    bits: int,
    min_db: float | None,
    progress: Callable[[str], None],
) -> Calibrated:
    folded = inherit_formats(fold_batch_norm(fold_constants(graph)))
    count = len(samples[graph.inputs[0]])
    if not any(isinstance(node.operation, g.Update) for node in graph.nodes):
        # Samples often come sorted by class, and both the folds and the check take them in order.
        order = np.random.default_rng(0).permutation(count)
        samples = {name: x[order] for name, x in samples.items()}
    names = [name for group in sharing_groups(folded) for name in group]
    seen = observe(folded, samples, names, progress)
    divisions = {name: divide(folded, name, seen.profiles[name]) for name in graph.outputs}
    open_choices = choices(folded, seen, divisions)

    progress("Rounding the weights")
    widths = (bits,) * len(open_choices)
    quantized = with_widths(folded, open_choices, widths)
    progress("Checking the outputs")
    room = _CHECKED_ELEMENTS // sum(prod(graph.tensors[name].shape) for name in graph.outputs)
    checked = min(max(room, _CHECKED_SAMPLES[0]), _CHECKED_SAMPLES[-1])
    some = {name: x[:checked] for name, x in samples.items()}
    check = Check(graph, some, seen.held_out[:checked], divisions)
    if min_db is None:
        errors = check.errors(quantized)
    else:
        widths, errors = widen(folded, open_choices, check, bits, min_db, progress)
        _require(check, errors, min_db)
        quantized = with_widths(folded, open_choices, widths)
    pairs = zip(open_choices, widths, strict=True)
    widened = {name: width for choice, width in pairs for name in choice.names if width > bits}
    return Calibrated(quantized, check.figures(errors), widened, int(seen.held_out.sum()), check)


def _require(check: Check, errors: Reals, min_db: float) -> None:
    figures = check.figures(errors)
    short = [name for name, figure in figures.items() if not figure >= min_db]
    still = [name for name, signal in zip(figures, check.signals, strict=True) if not signal]
    if still and short:
        raise CheckError(
            f"{still[0]} is the same for all calibration samples, in float too, so it scores 0 dB "
            f"and not {min_db:g} dB. Check that the samples differ, and are scaled as in training."
        )
    if short:
        reached = ", ".join(f"{name} reaches {figures[name]:.1f} dB" for name in short)
        raise CheckError(
            f"With up to {MOST_BITS} bits, {reached}, short of {min_db:g} dB. Check that the "
            "calibration samples are scaled as in training, and pass more of them. To accept "
            'less, run "nnef-fpga quantize" with a lower --min-db.'
        )
