"""Rounds float weights, and moves each bias by the mean error that this rounding makes."""

from collections.abc import Mapping
from dataclasses import replace

from nnef_fpga.quant import formats, real
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.clipping import single, weight_format
from nnef_fpga.quant.calibrate.compensation import compensated_codes
from nnef_fpga.quant.calibrate.observation import Observations
from nnef_fpga.quant.calibrate.structure import Product, fixed, products, readers
from nnef_fpga.quant.errors import InputError


def float_weights(graph: g.Graph) -> list[str]:
    """The filters that have no format yet."""
    names = dict.fromkeys(product.weights for product in products(graph).values())
    return [name for name in names if graph.tensors[name].format is None]


def rounded_weights(
    graph: g.Graph, name: str, seen: Observations, bits: int
) -> dict[str, g.Tensor]:
    """A filter with a scale for each output channel, and its biases."""
    uses, constant, found = readers(graph), fixed(graph), products(graph)
    weights, means = graph.tensors[name], seen.means
    exact = real.constant(weights)
    if not (abs(exact) < float("inf")).all():
        raise InputError(f"{weights.position}: {name} holds infinity or NaN.")
    axes = {found[use].weight_axis if use in found else None for use in uses[name]}
    axis = axes.pop() if len(axes) == 1 else None
    format = weight_format(exact, axis, bits)
    codes = None
    if name in seen.moments and axis is not None:
        codes = compensated_codes(weights, axis, format, seen.moments[name])
    codes = formats.quantize(format, exact) if codes is None else codes
    tensors = {name: replace(weights, format=format, data=codes)}
    for node, product in found.items():
        bias = _own_bias(graph, node, product, uses) if product.weights == name else None
        if bias is not None and bias.name in constant and not means.keys().isdisjoint(node.inputs):
            # The product is linear, so the mean input gives the mean error.
            error = formats.dequantize(format, codes) - exact
            factors = (means.get(factor, error[None]) for factor in node.inputs)
            shift = real.apply(node, graph.tensors[node.output].shape, *factors)[0]
            shift = shift.swapaxes(0, product.output_axis).reshape(bias.shape[-1], -1).mean(axis=1)
            tensors[bias.name] = replace(bias, data=single(real.constant(bias) - shift))
    return tensors


def _own_bias(
    graph: g.Graph, node: g.Node, product: Product, uses: Mapping[str, list[g.Node | None]]
) -> g.Tensor | None:
    """The float tensor, one value a channel, that is added to this product and to nothing else."""
    output = graph.tensors[node.output]
    match uses[node.output]:
        case [g.Node(g.Elementwise("add"), (output.name, name))] if len(uses[name]) == 1:
            bias = graph.tensors[name]
            shape = (*(1,) * product.output_axis, output.shape[product.output_axis])
            if bias.constant and bias.shape == shape and not (bias.format or output.format):
                return bias
    return None
