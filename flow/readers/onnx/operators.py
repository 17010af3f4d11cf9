"""The operators that can be read, family by family. The manual's table is made from this."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from nnef_fpga.flow.readers.builder import NO_COUNTERPART
from nnef_fpga.flow.readers.onnx import (
    arithmetic,
    attention,
    constants,
    layout,
    products,
    qonnx,
    quantized,
    recurrent,
    reductions,
    resize,
    scan,
)
from nnef_fpga.flow.readers.onnx.node import Rule
from nnef_fpga.flow.readers.refusals import Unsupported

OLDEST_OPSET = 7
"""Before it, operators broadcast by other rules."""
RUNTIME = "com.microsoft"
QONNX = "qonnx.custom_op.general"
_ALIASES = {"ai.onnx": "", "onnx.brevitas": QONNX, "finn.custom_op.general": QONNX}

WITHOUT_EFFECT = {
    # Of training, and of how a runtime computes or stores.
    "momentum", "ratio", "seed", "spatial", "stash_type", "storage_order", "precision",
    # Of modes and types that are refused.
    "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode", "round_mode",
    "saturate",
}  # fmt: skip
"""Attributes that a rule need not look at."""


@dataclass(frozen=True)
class Family:
    title: str
    rules: Mapping[str, Rule]
    limits: str = ""
    domain: str = ""


FAMILIES = (
    Family("Products", products.PRODUCTS, "The filter of a convolution is constant."),
    Family(
        "Attention",
        attention.RULES,
        "No `nonpad_kv_seqlen`. A mask of floats that is computed at run time must leave each "
        "query a key. `Einsum` has one or two operands, and takes no diagonal.",
    ),
    Family("Pools", products.POOLS, "Not the indices of `MaxPool`."),
    Family("Resizing", resize.RULES, "Nearest and linear, at any ratio, without antialiasing."),
    Family("Activations", arithmetic.ACTIVATIONS),
    Family("Elementwise", arithmetic.ARITHMETIC, "No integer arithmetic that wraps around."),
    Family("Reductions", reductions.REDUCTIONS),
    Family("Normalizations", reductions.NORMALIZATIONS),
    Family(
        "Layout",
        layout.RULES,
        "Shapes and axes are constant, and so are indices, unless `Gather` takes them into a "
        "constant table.",
    ),
    Family(
        "Constants",
        constants.RULES | arithmetic.OF_CONSTANTS,
        "Computed when the model is read, from constants and shapes alone.",
    ),
    Family(
        "Recurrent",
        recurrent.RULES | scan.RULES,
        "One cell serves all steps. Sequences have one length, and no loop lies within another.",
    ),
    Family("Quantized", quantized.RULES, "Integers of 2 to 32 bits, with constant scales."),
    Family(
        "Dynamically quantized",
        quantized.DYNAMIC,
        "Before an integer product. It is left out, and `quantize` calibrates a fixed scale.",
    ),
    Family(
        "ONNX Runtime's own",
        quantized.RUNTIME | arithmetic.RUNTIME | reductions.RUNTIME,
        domain=RUNTIME,
    ),
    Family("QONNX", qonnx.RULES, "1 to 32 bits, in every rounding mode.", QONNX),
)

_REASONS = {
    "If": "its condition must be constant, not computed at run time",
    "Loop": "of loops, only Scan can be built",
    "NonMaxSuppression TopK Unique Compress": "it chooses items by their values",
}
_RULES = {(f.domain, name): rule for f in FAMILIES for name, rule in f.rules.items()}
OPERATORS = tuple(sorted({name for _, name in _RULES}))


def domain_of(name: str) -> str:
    """The one name that a domain has here."""
    return _ALIASES.get(name, name)


def find(domain: str, operator: str) -> Rule | None:
    return _RULES.get((domain_of(domain), operator))


def check_opset(domain: str, operator: str, opset: int) -> None:
    """Refuses an operator from before the oldest opset, if it has changed since."""
    if domain_of(domain) or opset >= OLDEST_OPSET:
        return
    known = onnx.defs.has(operator, OLDEST_OPSET, "")
    if not known or onnx.defs.get_schema(operator, OLDEST_OPSET).since_version > opset:
        raise Unsupported(
            f"opset {opset} is too old. Export the model with opset {OLDEST_OPSET} or later, or "
            "update it with onnx.version_converter"
        )


def why_not(domain: str, operator: str) -> str:
    """Why an operator has no rule."""
    if domain_of(domain):
        return f"this operator of the domain {domain} is not known"
    reasons = (reason for names, reason in _REASONS.items() if operator in names.split())
    return next(reasons, NO_COUNTERPART)
