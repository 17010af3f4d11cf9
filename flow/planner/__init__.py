"""Chooses how to build each layer, so that the whole is the fastest that fits a budget.

It knows a layer only by what its `Circuit` answers, and names no circuit's class.
`architecture` chooses between such a design and one with a shared engine, which `shared` plans.

May import: flow, flow.inputs, hw, quant, boards.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.edited import completed, without_effect
from nnef_fpga.flow.planner.estimate import estimate, total_resources
from nnef_fpga.flow.planner.inlets import Inlet, faster_inlets
from nnef_fpga.flow.planner.options import Catalogue, remembering
from nnef_fpga.flow.planner.program import size
from nnef_fpga.flow.planner.recurrent import search_for
from nnef_fpga.flow.planner.search import SLOWEST_CYCLES, Fit, Search
from nnef_fpga.flow.rough import on_chip_bytes
from nnef_fpga.hw.block import Circuits, Resources
from nnef_fpga.hw.circuits import circuits
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, UNITS, Budget, LayerPlan, Plan, PortBits, Toolchain
from nnef_fpga.hw.shell.joining import joinable_pixels
from nnef_fpga.hw.shell.transport import transport_resources
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork
from nnef_fpga.quant.prune import prune
from nnef_fpga.quant.strips import Strips, cut, widths

_LOGIC_SHARE = 0.97  # The rest of the budget covers the error of the cost models.
_WORTH_STRIPS = 0.97  # Of the interval without them, or with `fps` of the size.
_WORTH_INLET = 0.8  # Of a plainer one's least interval. A smaller gain costs more in latency.
_STRIPS_EFFORT = 0.3  # In trading tiles, since several widths are tried.


@dataclass(frozen=True, eq=False)
class _Tiling:
    """The network that the hardware runs: on whole images, or on `strips`."""

    network: IntegerNetwork
    strips: Strips | None
    circuits: Circuits
    catalogues: Mapping[str, Catalogue]
    inlet: Inlet

    @staticmethod
    def of(part: IntegerNetwork, strips: Strips | None, ddr: Ddr, inlet: Inlet) -> "_Tiling":
        made = circuits(part, inlet.pixels, inlet.port_bits)
        catalogues = {
            name: Catalogue(remembering(circuit, "resources", "ddr_bytes", answers=64), ddr)
            for name, circuit in made.items()
        }
        return _Tiling(part, strips, made, catalogues, inlet)

    @property
    def count(self) -> int:
        return self.strips.count if self.strips else 1

    @property
    def row_bytes(self) -> int:
        """The least that the line buffers hold."""
        return sum(circuit.row_bytes() for circuit in self.circuits.values())


def plan(
    network: IntegerNetwork,
    board: Board,
    *,
    budget: Budget,
    clock_mhz: float,
    fps: float | None = None,
    until: Sequence[str] = (),
    given: Plan | None = None,
    toolchain: Toolchain = "vivado",
    port_widths: Sequence[PortBits] = (PLAIN_PORT_BITS,),
) -> Design:
    """The fastest design within `budget`; with `fps`, the smallest that reaches that rate.

    With `given`, nothing is chosen: its folds are checked, and its buffers deepened if need be.
    """
    network = prune(network)
    timing = board.ddr.at(clock_mhz)
    ddr = Ddr(timing.bytes_per_cycle, timing.latency_cycles)
    cycles = None if fps is None else int(min(clock_mhz * 1e6 / fps, SLOWEST_CYCLES))
    if given is None:
        tiling, layers = _searched(network, budget, ddr, cycles, clock_mhz, port_widths)
    else:
        tiling, layers = _edited(network, given, ddr)
    predicted = estimate(tiling.circuits, layers, ddr=ddr, strips=tiling.count)
    if given is not None:
        counted = predicted.resources - transport_resources() * budget.released
        if beyond := excess(counted, budget):
            largest = max(
                predicted.layers, key=lambda n: _share(predicted.layers[n].resources, budget)
            )
            raise InputError(
                f"The plan needs {beyond}. Its largest entry is layers.{largest}. "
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
        toolchain=toolchain,
        budget=budget,
        until=tuple(until),
        strip_width=tiling.strips.width if tiling.strips else None,
        input_pixels=tiling.inlet.pixels,
        port_bits=tiling.inlet.port_bits,
        layers=layers,
    )
    return Design(tiling.network, tiling.strips, tiling.circuits, chosen, predicted)


def _edited(network: IntegerNetwork, given: Plan, ddr: Ddr) -> tuple[_Tiling, dict[str, LayerPlan]]:
    try:
        part, strips = cut(network, given.strip_width) if given.strip_width else (network, None)
    except InputError as error:
        raise InputError(f"The plan's entry strip_width cannot be built. {error}") from None
    if given.input_pixels not in (possible := joinable_pixels(part)):
        raise InputError(
            f"The plan's entry input_pixels can only be {' or '.join(map(str, possible))} "
            "for this model."
        )
    tiling = _Tiling.of(part, strips, ddr, Inlet(given.port_bits, given.input_pixels))
    layers, raised = completed(given, tiling.circuits, ddr)
    if idle := without_effect(given, tiling.circuits):
        message = f"These fields of the plan have no effect on their layers: {', '.join(idle)}."
        warnings.warn(message, InputWarning, stacklevel=3)
    if raised:
        message = f"To keep the plan's layers from waiting, raised {'; '.join(raised)}."
        warnings.warn(message, InputWarning, stacklevel=3)
    return tiling, layers


def _searched(
    network: IntegerNetwork,
    budget: Budget,
    ddr: Ddr,
    cycles: int | None,
    clock_mhz: float,
    port_widths: Sequence[PortBits],
) -> tuple[_Tiling, dict[str, LayerPlan]]:
    room = Resources(
        lut=budget.lut,
        lutram=budget.lutram,
        dsp=budget.dsp,
        bram36=budget.bram36,
        carry4=budget.lut if budget.carry4 is None else budget.carry4,
        uram=budget.uram,
    )
    room = _with_logic_scaled(room, _LOGIC_SHARE)
    memory = on_chip_bytes(budget)
    plain = Inlet(min(port_widths))
    tiling = whole = _Tiling.of(network, None, ddr, plain)
    weight_bytes = sum(circuit.weight_bytes() for circuit in whole.circuits.values())
    searches: dict[_Tiling, Search] = {}

    def attempt(tiling: _Tiling, most_cycles: int, *, slowdown_allowed: float = 1) -> Fit | None:
        """Weights stream where they would take much of the memory, or where nothing else fits.

        Before its tiles are traded, a design may be `slowdown_allowed` times too slow.
        """
        for streaming in (False, True)[weight_bytes > memory / 2 : 1 + bool(weight_bytes)]:
            search = search_for(tiling.catalogues, room, ddr=ddr, streaming=streaming)
            limit = (most_cycles if cycles is None else cycles) // tiling.count
            if cycles is not None:
                fit = search.smallest(limit)
            elif fit := search.fastest(int(limit * slowdown_allowed)):
                fit = search.retiled(fit, _STRIPS_EFFORT if tiling.strips else 1)
            if fit and fit.interval_cycles <= limit:
                searches[tiling] = search
                return fit
        return None

    best = None
    worth = _WORTH_INLET if cycles is None else 1
    for inlet, intervals in faster_inlets(network, port_widths, worth):
        if cycles is None or cycles in intervals:
            faster = _Tiling.of(network, None, ddr, inlet)
            if best := attempt(faster, int(intervals.stop * worth)):
                tiling = faster
                break
    best = best or attempt(whole, SLOWEST_CYCLES)
    uncut = ""
    if not best or whole.row_bytes > memory / 4:
        try:
            candidates = list(_strip_widths(network))
        except InputError as error:
            candidates, uncut = [], f" {error}"
        if candidates and not best:
            # Strips save only memory, and the narrowest save the most.
            narrowest = _Tiling.of(*cut(network, candidates[-1]), ddr, plain).catalogues
            searched = (Search(narrowest, room, ddr=ddr, streaming=each) for each in (False, True))
            candidates *= any(search.might_fit() for search in searched)
        misses = 0
        for width in candidates:
            narrow = _Tiling.of(*cut(network, width), ddr, plain)
            limit = best.interval_cycles * tiling.count * _WORTH_STRIPS if best else SLOWEST_CYCLES
            fit = attempt(narrow, int(limit), slowdown_allowed=2 if best and best.retiled else 1)
            if fit and best and cycles is not None:
                before = size(total_resources(tiling.circuits, best.layers))
                if size(total_resources(narrow.circuits, fit.layers)) > before * _WORTH_STRIPS:
                    fit = None
            if fit:
                tiling, best, misses = narrow, fit, 0
            misses += bool(best and not fit and narrow.row_bytes < memory / 4)
            if misses == 2:
                break
    if best and cycles is None:
        best = searches[tiling].with_less_latency(best)
    elif cycles is None:
        nearest = Search(whole.catalogues, room, ddr=ddr, streaming=True).nearest()
        if not (nearest and nearest.fits):
            raise InputError(_too_large(whole, nearest, budget, ddr) + uncut)
        best = nearest
    if best:
        return tiling, best.layers
    tiling, layers = _searched(network, budget, ddr, None, clock_mhz, port_widths)
    fastest = estimate(tiling.circuits, layers, ddr=ddr, strips=tiling.count)
    if cycles is not None and fastest.interval_cycles <= cycles:
        return tiling, layers
    raise InputError(
        f"The fastest design that fits gives {clock_mhz * 1e6 / fastest.interval_cycles:,.1f} "
        "frames a second. Ask for less with --fps, or raise --clock or --budget."
    )


def _strip_widths(network: IntegerNetwork) -> Iterator[int]:
    """Each about a third narrower than the last."""
    last = None
    for width in widths(network):
        if last is None or width < last * 0.72:
            yield (last := width)


def _too_large(tiling: _Tiling, nearest: Fit | None, budget: Budget, ddr: Ddr) -> str:
    advice = "Raise --budget, choose a larger board, or build a part of the model with --until."
    if nearest is None:
        return f"The model does not fit the budget. {advice}"
    least = estimate(tiling.circuits, nearest.layers, ddr=ddr, strips=1)
    largest = max(least.layers, key=lambda name: _share(least.layers[name].resources, budget))
    padded = _with_logic_scaled(least.resources, 1 / _LOGIC_SHARE)
    return (
        f"The model does not fit: the design that comes nearest needs {excess(padded, budget)}. "
        f"Its largest layer is {largest}. LUTs can stand in for DSPs and block RAM. {advice}"
    )


def _with_logic_scaled(resources: Resources, factor: float) -> Resources:
    kinds = "lut", "lutram", "carry4", "carry_sites"
    return replace(resources, **{kind: getattr(resources, kind) * factor for kind in kinds})


def _share(resources: Resources, budget: Budget) -> float:
    return max(getattr(resources, key) / max(most, 0.5) for key, most in budget.limits.items())


def excess(resources: Resources, budget: Budget) -> str:
    """What passes the budget, in words; empty if nothing does."""
    return " and ".join(
        f"{ceil(getattr(resources, key)):,} {UNITS[key]} (the budget is {most:,})"
        for key, most in budget.limits.items()
        if getattr(resources, key) > most
    )
