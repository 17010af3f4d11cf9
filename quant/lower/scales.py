"""Recognizes a model whose quantizer wrote the reciprocal of each scale."""

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import ZeroPoint
from nnef_fpga.quant.lower.values.problems import Problem

IMPLAUSIBLE_WEIGHT_SCALE = 4.0
"""With 8 bits, this step gives weights of 500, where trained ones seldom exceed 10."""

_NAMED = 4


def inverted_scales(graph: g.Graph) -> Problem | None:
    """The problem, if every filter's scale is implausibly large and most other scales exceed 1."""
    formats = {
        name: tensor.format
        for name, tensor in graph.tensors.items()
        if isinstance(tensor.format, ZeroPoint) and tensor.format.bits >= 8
    }
    scales = {name: float(format.scale.min()) for name, format in formats.items()}
    filters = [
        name
        for node in graph.nodes
        if isinstance(node.operation, g.Conv | g.Deconv | g.MatMul)
        for name in node.inputs
        if name in scales and graph.tensors[name].constant
    ]
    large = [name for name, scale in scales.items() if scale > 1]
    if not filters or 2 * len(large) <= len(scales):
        return None
    if any(scales[name] < IMPLAUSIBLE_WEIGHT_SCALE for name in filters):
        return None
    examples = ", ".join(f"{name} has {scales[name]:.4g}" for name in large[:_NAMED])
    message = (
        f"the scales in graph.quant are inverted: {examples}, and {len(large)} of {len(scales)} "
        "exceed 1. nnef_tools.quantize writes 1/scale where NNEF has the scale. "
        'Run "nnef-fpga quantize" on the float model instead.'
    )
    return Problem(graph.tensors[filters[0]].position, filters[0], message, "unsupported")


def check_scales(graph: g.Graph) -> None:
    """Raises InputError if the model's scales are inverted."""
    problem = inverted_scales(graph)
    if problem is not None:
        raise InputError(str(problem))
