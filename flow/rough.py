"""Rough cycles a frame of each architecture, from a graph's shapes alone and with no search."""

import math
from dataclasses import dataclass

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.target import port_widths
from nnef_fpga.hw.plan import Architecture, Budget
from nnef_fpga.quant import graph as g
from nnef_fpga.quant.calibrate.structure import fixed
from nnef_fpga.quant.loops import steps_of
from nnef_fpga.quant.lower import Survey

_BRAM36_BYTES = 4096
_PRODUCTS_A_DSP = 2
_BUDGET_SITES_A_PRODUCT = 45
"""Blocks also multiply in LUTs. The plans of MLPerf Tiny spend 24 to 100 sites on each product."""
_HEAVY_BYTES, _MANY_LAYERS, _LEAST_BLOCK_SITES = 600_000, 25, 250
_DEEP_USES = 8
_BLOCKS_A_PRODUCT = 5
"""A product of two tensors comes with a softmax, sums and normalizations: so many blocks' worth."""
_LAP_CYCLES = 70
"""The delays of a recurrent cell's layers, as in the plans of a GRU and an LSTM of 32 units."""

_TAPS = 3
"""That an engine's array takes at once. Each is a word of `lanes` codes."""
_SITES_A_PRODUCT, _SITES_A_LANE = 50, 900
_SETUP_CYCLES = 4
"""Of a pass over a tile, for each lane: the weights must reach the array first."""
_OTHER_WORK = 1.15
"""Sums, pools and waits, as in the plans of MobileNetV2, the ResNets and YOLOv3-tiny."""


@dataclass(frozen=True)
class Rough:
    """`likely` is the architecture that `build` will probably choose.

    A deep model has no figure for `layers`: its weights would hold those back, or not fit at all.
    One with a recurrent cell has none for `shared`.
    """

    cycles: dict[Architecture, int]
    likely: Architecture


def on_chip_bytes(budget: Budget) -> int:
    """What blocks can hold of weights and pixels."""
    return budget.bram36 * _BRAM36_BYTES + min(budget.lut, budget.lutram) * 4


def is_deep(
    macs: int, weight_bytes: int, weighted_layers: int, tensor_products: int, budget: Budget
) -> bool:
    """Whether blocks cannot fit, or would stream their weights, and each many times a frame.

    An engine reads them about once, and a search for such blocks takes minutes.
    """
    many = weighted_layers >= _MANY_LAYERS
    heavy = weight_bytes > max(on_chip_bytes(budget), _HEAVY_BYTES) * (1 if many else 2)
    blocks = weighted_layers + tensor_products * _BLOCKS_A_PRODUCT
    crowded = many and blocks * _LEAST_BLOCK_SITES > budget.lut
    return crowded or (heavy and macs > _DEEP_USES * weight_bytes)


def rough(graph: g.Graph, found: Survey, board: Board) -> Rough:
    budget = Budget(**board.budget.model_dump())
    ports = (
        sum(math.prod(graph.tensors[name].shape) for name in names) / (max(port_widths(board)) // 8)
        for names in (graph.inputs, graph.outputs)
    )
    floor = max(*ports, 1)
    streamed = max(found.weight_bytes - on_chip_bytes(budget), 0)
    multipliers = budget.dsp * _PRODUCTS_A_DSP + budget.lut / _BUDGET_SITES_A_PRODUCT
    layers = max(
        found.macs / max(multipliers, 1),
        streamed / board.ddr.at(board.clock_mhz).bytes_per_cycle,
        floor,
    )
    if steps := max(steps_of(graph.nodes).values(), default=0):
        return Rough({"layers": math.ceil(layers + steps * _LAP_CYCLES)}, "layers")
    shared = max(_engine_cycles(graph, found, board), floor)
    constant = fixed(graph)
    products = sum(
        isinstance(n.operation, g.MatMul) and constant.isdisjoint(n.inputs) for n in graph.nodes
    )
    weighted = sum(bool(row.macs) for row in found.rows) - products
    if is_deep(found.macs, found.weight_bytes, weighted, products, budget):
        return Rough({"shared": math.ceil(shared)}, "shared")
    cycles: dict[Architecture, int] = {"layers": math.ceil(layers), "shared": math.ceil(shared)}
    return Rough(cycles, "shared" if shared < layers else "layers")


def _engine_cycles(graph: g.Graph, found: Survey, board: Board) -> float:
    """A pass takes a cycle a pixel, or else the time that its weights take to arrive."""
    lanes = max((n for n in (16, 32) if _fits(n, board)), default=8)
    rate = min(board.ddr.shared_at(board.clock_mhz).bytes_per_cycle, lanes)
    cycles, counted = 0.0, 0
    for node in graph.nodes:
        if isinstance(node.operation, g.Conv):
            outputs, inputs, *window = graph.tensors[node.inputs[1]].shape
            pixels = math.prod(graph.tensors[node.output].shape) // max(outputs, 1)
            counted += pixels * outputs * inputs * math.prod(window)
            # The few channels of a first layer lie side by side with their neighbours'.
            dense = 1 < inputs < lanes / 2
            words = math.prod(window) * (2 * inputs / lanes if dense else math.ceil(inputs / lanes))
            waiting = max(_SETUP_CYCLES * lanes, _TAPS * lanes * lanes / rate) if inputs > 1 else 0
            cycles += math.ceil(outputs / lanes) * math.ceil(words / _TAPS) * max(pixels, waiting)
    dense_macs = max(found.macs - counted, 0)
    cycles += max(dense_macs / (_TAPS * lanes * lanes), min(dense_macs, found.weight_bytes) / rate)
    return cycles * _OTHER_WORK


def _fits(lanes: int, board: Board) -> bool:
    in_luts = (board.budget.lut - _SITES_A_LANE * lanes) / _SITES_A_PRODUCT
    return _PRODUCTS_A_DSP * (board.budget.dsp - 2 * lanes) + in_luts >= _TAPS * lanes * lanes
