"""Chooses how to build each layer, so that the whole is the fastest that fits a budget."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.planner.edited import completed
from nnef_fpga.flow.planner.estimate import Circuits, estimate, total_resources
from nnef_fpga.flow.planner.program import size
from nnef_fpga.flow.planner.search import SLOWEST_CYCLES, Fit, Search
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.engine.windowed import WindowedCircuit
from nnef_fpga.hw.plan import Budget, LayerPlan, Plan
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import Conv, Depthwise, IntegerNetwork
from nnef_fpga.quant.prune import prune
from nnef_fpga.quant.strips import Strips, cut, widths

_LUT_SHARE = 0.95  # The rest of the budget covers the error of the cost models.
_BRAM36_BYTES = 4096
_WORTH_STRIPS = 0.97  # Of the interval without them, or with `fps` of the size.
_STRIPS_EFFORT = 0.3  # In trading tiles, since several widths are tried.
_LABELS = {"lut": "LUTs", "lutram": "LUTs as RAM", "dsp": "DSPs", "bram36": "BRAM36"}


@dataclass(frozen=True, eq=False)
class _Tiling:
    """The network that the hardware runs: on whole images, or on `strips`."""

    network: IntegerNetwork
    strips: Strips | None
    circuits: Circuits

    @staticmethod
    def of(network: IntegerNetwork, width: int | None) -> "_Tiling":
        part, strips = cut(network, width) if width else (network, None)
        return _Tiling(part, strips, circuits(part))

    @property
    def count(self) -> int:
        return self.strips.count if self.strips else 1


def plan(
    network: IntegerNetwork,
    board: Board,
    *,
    budget: Budget,
    clock_mhz: float,
    fps: float | None = None,
    until: Sequence[str] = (),
    given: Plan | None = None,
) -> Design:
    """The fastest design within `budget`; with `fps`, the smallest that reaches that rate.

    With `given`, nothing is chosen: its folds are checked, and its buffers deepened if need be.
    """
    network = prune(network)
    rate = board.ddr.bytes_per_cycle
    cycles = None if fps is None else int(min(clock_mhz * 1e6 / fps, SLOWEST_CYCLES))
    if given is None:
        tiling, layers = _searched(network, budget, rate, cycles, clock_mhz)
    else:
        tiling, layers = _edited(network, given, rate)
    predicted = estimate(tiling.circuits, layers, bytes_per_cycle=rate, strips=tiling.count)
    if given is not None:
        if excess := _excess(predicted.resources, budget):
            largest = max(
                predicted.layers, key=lambda n: _share(predicted.layers[n].resources, budget)
            )
            raise InputError(
                f"The plan needs {excess}. Its largest entry is layers.{largest}. "
                "Lower its folds or move its memories, or raise --budget."
            )
        if cycles is not None and predicted.interval_cycles > cycles:
            raise InputError(
                f"The plan does not reach {fps:g} frames a second: its slowest entry is "
                f"layers.{predicted.bottleneck}. Raise its folds, or leave out --fps or --plan."
            )
    chosen = Plan(
        board=board.name,
        clock_mhz=clock_mhz,
        budget=budget,
        until=tuple(until),
        strip_width=tiling.strips.width if tiling.strips else None,
        layers=layers,
    )
    return Design(tiling.network, tiling.strips, tiling.circuits, chosen, predicted)


def _edited(
    network: IntegerNetwork, given: Plan, rate: float
) -> tuple[_Tiling, dict[str, LayerPlan]]:
    try:
        tiling = _Tiling.of(network, given.strip_width)
    except InputError as error:
        raise InputError(f"The plan's entry strip_width cannot be built. {error}") from None
    layers, raised = completed(given, tiling.circuits, rate)
    if raised:
        message = f"To keep the plan's layers from waiting, raised {'; '.join(raised)}."
        warnings.warn(message, InputWarning, stacklevel=3)
    return tiling, layers


def _searched(
    network: IntegerNetwork, budget: Budget, rate: float, cycles: int | None, clock_mhz: float
) -> tuple[_Tiling, dict[str, LayerPlan]]:
    room = Resources(budget.lut * _LUT_SHARE, budget.lutram * _LUT_SHARE, budget.dsp, budget.bram36)
    on_chip_bytes = budget.bram36 * _BRAM36_BYTES + min(budget.lut, budget.lutram) * 4
    weight_bytes = sum(
        layer.weights.size for layer in network.layers if isinstance(layer, Conv | Depthwise)
    )

    searches: dict[_Tiling, Search] = {}

    def attempt(tiling: _Tiling, most_cycles: int, *, hope: float = 1) -> Fit | None:
        """Weights stream where they would take much of the memory, or where nothing else fits.

        Before its tiles are traded, a design may be `hope` times too slow.
        """
        for streaming in (False, True)[weight_bytes > on_chip_bytes / 2 :]:
            search = Search(tiling.circuits, room, bytes_per_cycle=rate, streaming=streaming)
            limit = (most_cycles if cycles is None else cycles) // tiling.count
            if cycles is not None:
                fit = search.smallest(limit)
            elif fit := search.fastest(int(limit * hope)):
                fit = search.retiled(fit, _STRIPS_EFFORT if tiling.strips else 1)
            if fit and fit.interval_cycles <= limit:
                searches[tiling] = search
                return fit
        return None

    tiling = whole = _Tiling.of(network, None)
    best = attempt(whole, SLOWEST_CYCLES)
    uncut = ""
    if not best or _row_bytes(whole) > on_chip_bytes / 4:
        try:
            candidates = list(_strip_widths(network))
        except InputError as error:
            candidates, uncut = [], f" {error}"
        misses = 0
        for width in candidates:
            narrow = _Tiling.of(network, width)
            limit = best.interval_cycles * tiling.count * _WORTH_STRIPS if best else SLOWEST_CYCLES
            fit = attempt(narrow, int(limit), hope=2 if best and best.retiled else 1)
            if fit and best and cycles is not None:
                before = size(total_resources(tiling.circuits, best.layers))
                if size(total_resources(narrow.circuits, fit.layers)) > before * _WORTH_STRIPS:
                    fit = None
            if fit:
                tiling, best, misses = narrow, fit, 0
            misses += bool(best and not fit and _row_bytes(narrow) < on_chip_bytes / 4)
            if misses == 2:
                break
    if best and cycles is None:
        best = searches[tiling].quickened(best)
    elif cycles is None:
        nearest = Search(whole.circuits, room, bytes_per_cycle=rate, streaming=True).nearest()
        if not (nearest and nearest.fits):
            raise InputError(_too_large(whole, nearest, budget, rate) + uncut)
        best = nearest
    if best:
        return tiling, best.layers
    tiling, layers = _searched(network, budget, rate, None, clock_mhz)
    fastest = estimate(tiling.circuits, layers, bytes_per_cycle=rate, strips=tiling.count)
    if cycles is not None and fastest.interval_cycles <= cycles:
        return tiling, layers
    raise InputError(
        f"The fastest design that fits gives {clock_mhz * 1e6 / fastest.interval_cycles:,.1f} "
        "frames a second. Ask for less with --fps, or raise --clock or --budget."
    )


def _row_bytes(tiling: _Tiling) -> int:
    """The least that the line buffers hold."""
    return sum(
        circuit.sweep(1).least_pixels * circuit.source.channels * circuit.source.bits // 8
        for circuit in tiling.circuits.values()
        if isinstance(circuit, WindowedCircuit)
    )


def _strip_widths(network: IntegerNetwork) -> Iterator[int]:
    """Each about a third narrower than the last."""
    last = None
    for width in widths(network):
        if last is None or width < last * 0.72:
            yield (last := width)


def _too_large(tiling: _Tiling, nearest: Fit | None, budget: Budget, rate: float) -> str:
    advice = "Raise --budget, choose a larger board, or build a part of the model with --until."
    if nearest is None:
        return f"The model does not fit the budget. {advice}"
    least = estimate(tiling.circuits, nearest.layers, bytes_per_cycle=rate, strips=1)
    largest = max(least.layers, key=lambda name: _share(least.layers[name].resources, budget))
    used = least.resources
    padded = Resources(used.lut / _LUT_SHARE, used.lutram / _LUT_SHARE, used.dsp, used.bram36)
    return (
        f"The model does not fit: the design that comes nearest needs {_excess(padded, budget)}. "
        f"Its largest layer is {largest}. LUTs can stand in for DSPs and block RAM. {advice}"
    )


def _share(resources: Resources, budget: Budget) -> float:
    return max(getattr(resources, key) / max(getattr(budget, key), 0.5) for key in _LABELS)


def _excess(resources: Resources, budget: Budget) -> str:
    return " and ".join(
        f"{ceil(getattr(resources, key)):,} {label} (the budget is {getattr(budget, key):,})"
        for key, label in _LABELS.items()
        if getattr(resources, key) > getattr(budget, key)
    )
