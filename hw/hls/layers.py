"""Each kind of layer as a chain of nodes."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from nnef_fpga.hw.hls.chain import Chain
from nnef_fpga.hw.hls.node import Node, Range, Unsupported, range_of
from nnef_fpga.hw.hls.windows import resample, windowed
from nnef_fpga.quant import network as net
from nnef_fpga.quant.accumulators import accumulator_bounds
from nnef_fpga.quant.fixed_point import fit
from nnef_fpga.quant.narrow_sum import narrow_sum

_Accumulating = (
    net.Windowed | net.GlobalPool | net.ChannelReduce | net.Add | net.Multiply | net.PositionScale
)
_FUNCTIONS = {"sum": 0, "max": 1, "min": 2, "argmax": 3, "argmin": 4}  # As `nnef::Function`.


def translate(chain: Chain, layer: net.Layer, inputs: Sequence[Node]) -> Node:
    """Adds the layer's nodes to `chain`, and returns the one that gives its codes."""
    if isinstance(layer, net.Add):
        layer = narrow_sum(layer)
    if isinstance(layer, _Accumulating):
        return _rounded(chain, layer, _accumulated(chain, layer, inputs))
    match layer:
        case net.Extremum():
            function = {"function": _FUNCTIONS[layer.function]}
            return chain.kernel("extremum", inputs, chain.codes, constants=function)
        case net.Table():
            return _table(chain, layer, inputs)
        case net.Softmax():
            return _softmax(chain, layer, inputs)
        case net.Resample():
            stream = layer.inputs[0]
            return resample(chain, stream, inputs[0], layer.rows, layer.columns, layer.fill)
        case net.SelectChannels():
            return chain.kernel("select", inputs, chain.codes, tables={"indices": layer.indices})
        case net.Concat():
            return chain.concat(inputs, chain.codes)
        case net.Reshape():
            group = {"group": gcd(layer.inputs[0].channels, layer.output.channels)}
            return chain.kernel("repack", inputs, chain.codes, constants=group)
        case net.State():
            raise Unsupported("recurrent state")
        case net.CustomLayer():
            raise Unsupported(f"the plug-in operation {layer.operation}")
        case net.Constant():
            raise Unsupported("a constant that varies by position")
    raise Unsupported(f"a {type(layer).__name__} layer")


def _accumulated(chain: Chain, layer: _Accumulating, inputs: Sequence[Node]) -> Node:
    sums = range_of(*accumulator_bounds(layer))
    match layer:
        case net.Windowed():
            return windowed(chain, layer, inputs[0])
        case net.GlobalPool():
            constants = {"function": _FUNCTIONS[layer.function], "taps": layer.inputs[0].pixels}
            return chain.kernel("reduce_pixels", inputs, sums, constants=constants)
        case net.ChannelReduce():
            constants = {"function": _FUNCTIONS[layer.function]}
            return chain.kernel("reduce_channels", inputs, sums, constants=constants)
        case net.Add():
            return _weighted_sum(chain, layer, inputs, sums)
        case net.Multiply():
            zeros = {"zero_a": layer.zero_points[0], "zero_b": layer.zero_points[1]}
            return chain.kernel("multiply", inputs, sums, tables=zeros)
        case net.PositionScale():
            tables = {"zero": layer.zero_points, "rows": layer.rows, "columns": layer.columns}
            extents = {"height": layer.output.height, "width": layer.output.width}
            return chain.kernel("position_scale", inputs, sums, constants=extents, tables=tables)


def _weighted_sum(chain: Chain, layer: net.Add, inputs: Sequence[Node], sums: Range) -> Node:
    total, factors = inputs[0], layer.multipliers[0]
    if len(inputs) == 1 and (layer.rounding is None or (factors != 1).any()):
        return chain.kernel("scale", inputs, sums, tables={"factor": factors})
    for term, term_factors in zip(inputs[1:], layer.multipliers[1:], strict=True):
        # A partial sum may wrap around in the type of the whole, which it still adds up to.
        tables = {"factor_a": factors, "factor_b": term_factors}
        total = chain.kernel("add", [total, term], sums, tables=tables)
        factors = np.ones_like(factors)
    return total


def _rounded(chain: Chain, layer: _Accumulating, sums: Node) -> Node:
    rounding = layer.rounding
    if rounding is None:
        return sums
    low, high = accumulator_bounds(layer)
    if isinstance(rounding, net.Staircase):
        # One more step, which is never reached, keeps the tables from being empty.
        never = high[:, None] + 1
        thresholds = np.hstack([np.clip(rounding.thresholds, low[:, None], never), never])
        steps = thresholds.shape[1]
        return chain.kernel(
            "staircase",
            [sums],
            chain.codes,
            constants={"steps": steps, "search_bits": steps.bit_length()},
            tables={"thresholds": thresholds, "codes": rounding.codes},
        )
    ramps = fit(rounding, low, high)
    fields = "base", "span", "multiplier", "addend", "shift", "first", "last", "falling"
    tables = {name: [int(getattr(ramp, name)) for ramp in ramps] for name in fields}
    return chain.kernel("requantize", [sums], chain.codes, tables=tables)


def _table(chain: Chain, layer: net.Table, inputs: Sequence[Node]) -> Node:
    entries = layer.entries
    constants = {
        "channel_step": entries[0].size if len(entries) > 1 else 0,
        "entry_count": entries.size,
        "low_a": layer.inputs[0].low,
    }
    if len(inputs) == 2:
        constants |= {"low_b": layer.inputs[1].low, "codes_b": entries.shape[2]}
    function = "look_up" if len(inputs) == 1 else "look_up_pair"
    return chain.kernel(
        function, inputs, chain.codes, constants=constants, tables={"entries": entries}
    )


def _softmax(chain: Chain, layer: net.Softmax, inputs: Sequence[Node]) -> Node:
    out = layer.output
    return chain.kernel(
        "softmax",
        inputs,
        chain.codes,
        constants={
            "power_count": len(layer.exponentials),
            "zero_point": layer.zero_point,
            "low": out.low,
            "high": out.high,
        },
        tables={"powers": layer.exponentials, "gain": layer.gain.as_integer_ratio()},
        types={"total": (0, int(layer.exponentials.max()) * out.channels)},
    )
