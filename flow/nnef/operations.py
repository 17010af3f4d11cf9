"""NNEF's standard operations, and what becomes of each."""

import re
from dataclasses import dataclass
from enum import Enum

from nnef_fpga.flow.nnef.meaning import arithmetic, quantizers, standard


class Support(Enum):
    YES = "yes"
    INNER_FORMATS = "after `quantize`"
    """Tensors inside the formula need formats, which `graph.quant` has no names to give."""
    NO = "no"


@dataclass(frozen=True)
class Entry:
    """Operations that are treated alike."""

    names: tuple[str, ...]
    hardware: str
    support: Support = Support.YES


def _entry(names: str, hardware: str, support: Support = Support.YES) -> Entry:
    return Entry(tuple(names.split()), hardware, support)


_FUNCTION = "Joins the function between two formats: a requantizer or a table."
_ORDER = "Free where the stream already has the order needed; otherwise a buffer that reorders it."

TABLE: dict[str, tuple[Entry, ...]] = {
    "Tensors": (
        _entry("external", "An input stream."),
        _entry("variable constant", "Weights, or constants folded into their readers."),
        _entry("update", "State that stays on chip from frame to frame."),
        Entry(quantizers.STANDARD, "A format, as in `graph.quant`. Parameters must be constant."),
    ),
    "Elementwise": (
        Entry((*arithmetic.UNARY, "cast", "copy_n"), _FUNCTION),
        Entry(
            (*arithmetic.BINARY, "select", "add_n"),
            "With constants or one tensor, the same. With two streams, an adder, a multiplier or "
            "a comparison; a vector by channel broadcasts over the pixels.",
        ),
        _entry(
            "sqr sqrt rsqr rsqrt log2 clamp relu prelu leaky_relu elu selu gelu silu softabs "
            "softplus batch_normalization",
            _FUNCTION,
        ),
    ),
    "Products": (
        _entry(
            "conv separable_conv",
            "A matrix engine behind a line buffer. Constant filter; any stride, dilation, groups, "
            "padding and border. A batch, or a third spatial axis, is laid out as one tall image.",
        ),
        _entry("deconv separable_deconv", "A convolution for each phase of the stride."),
        _entry(
            "linear matmul",
            "A matrix engine. Both operands may change. A matrix that only mixes "
            "neighbouring pixels, as a linear resize does, needs no engine.",
        ),
    ),
    "Windows": (
        _entry(
            "box avg_pool max_pool rms_pool area_downsample nearest_downsample "
            "local_mean_normalization",
            "Pooling over two axes at a time, with any border.",
        ),
        _entry("debox nearest_upsample", "Repeated pixels, or a `deconv` if the windows overlap."),
        _entry("multilinear_upsample", "Two weighted neighbours along each of at most two axes."),
        _entry("max_pool_with_index", "As `max_pool`, if nothing reads the index."),
        _entry("argmax_pool sample desample", "Positions in a window are not carried.", Support.NO),
        _entry(
            "avg_roi_pool max_roi_pool roi_resample avg_roi_align max_roi_align",
            "Regions of interest need random access.",
            Support.NO,
        ),
    ),
    "Reductions": (
        _entry(
            "sum_reduce mean_reduce max_reduce min_reduce any_reduce all_reduce argmax_reduce "
            "argmin_reduce l1_normalization",
            "A reduction over pixels or over channels.",
        ),
        _entry("softmax", "A block of its own, within one code of the specification."),
        _entry(
            "moments l2_normalization local_response_normalization local_variance_normalization "
            "local_contrast_normalization",
            "The blocks of their formulas.",
            Support.INNER_FORMATS,
        ),
    ),
    "Shapes": (
        _entry("reshape squeeze unsqueeze transpose", _ORDER),
        _entry("slice split unstack tile", "A choice or repetition of pixels and channels."),
        _entry("gather", "Slices if the indices are constant; a lookup if the table is."),
        _entry("concat stack", "A join of streams."),
        _entry("pad", "Part of the next window, or inserted pixels."),
    ),
}

_INTRODUCTION = """\
## NNEF

Every standard operation of NNEF 1.0.5 is read. [Models](models.md) covers exporters' own
operations, and fragments.

"After `quantize`" means that tensors inside the operation need formats. `graph.quant` cannot name
them; `nnef-fpga quantize` writes the operation out as its formula and calibrates them.
"""


def section() -> str:
    """The table as a section of the manual."""
    lines = [_INTRODUCTION]
    for title, entries in TABLE.items():
        lines += [f"### {title}\n", "| operations | supported | in hardware |", "|---|---|---|"]
        for entry in entries:
            names = ", ".join(f"`{name}`" for name in entry.names)
            lines.append(f"| {names} | {entry.support.value} | {entry.hardware} |")
        lines.append("")
    lines += ["### Formulas\n", "Compound operations are expanded as follows.\n"]
    lines += ["| operation | formula |", "|---|---|"]
    for name, (_, formula) in standard.FORMULAS.items():
        short = re.sub(r", (\w+) = \1\b", "", " ".join(formula.split()))
        lines.append(f"| `{name}` | `{short}` |")
    lines.append("\nAttributes that a formula only passes on are left out.\n")
    return "\n".join(lines)
