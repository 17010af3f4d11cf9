"""Chooses between one block a layer and a shared engine, by the speed that each is predicted."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from nnef_fpga.flow import planner
from nnef_fpga.flow.planner import shared
from nnef_fpga.flow.planner.search import SLOWEST_CYCLES
from nnef_fpga.flow.rough import is_deep
from nnef_fpga.flow.target import Target
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.mixed.split import products, tensor_products, weight_count, weighted
from nnef_fpga.hw.plan import Architecture, Plan
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork

Choice = Literal["auto", Architecture]

_LATENCY_RATIO = 4
"""An engine with the longer interval still wins if its latency is so many times shorter."""


class _TooSlow(InputError):
    """An engine runs the model, but not at the rate that is asked."""


def plan_design(
    network: IntegerNetwork,
    target: Target,
    *,
    architecture: Choice = "auto",
    fps: float | None = None,
    until: tuple[str, ...] = (),
    given: Plan | None = None,
) -> Design | SharedDesign:
    """With `fps`, an engine is for a deep model, or for one whose blocks miss that rate."""

    def blocks() -> Design:
        return planner.plan(
            network,
            target.board,
            budget=target.budget,
            clock_mhz=target.clock_mhz,
            fps=fps,
            until=until,
            given=given,
            toolchain=target.toolchain,
            port_widths=target.port_widths,
        )

    def engine() -> SharedDesign:
        return _engine(network, target, fps, until)

    if given and given.architecture == "shared":
        return shared.edited(network, target, given).compiled(until)
    if given or architecture != "auto":
        return engine() if architecture == "shared" else blocks()
    counts = len(weighted(network)), tensor_products(network)
    if is_deep(products(network), weight_count(network), *counts, target.budget):
        return _either(engine, blocks)
    found = _either(blocks, engine)
    if isinstance(found, SharedDesign) or fps is not None:
        return found
    to_beat = max(found.estimate.interval_cycles, found.estimate.latency_cycles / _LATENCY_RATIO)
    if shared.least_cycles(network, target) < to_beat:
        with suppress(InputError):
            if (sketch := shared.sketch(network, target, to_beat=to_beat)).cycles < to_beat:
                design = sketch.compiled(until)
                return design if design.estimate.latency_cycles < to_beat else found
    return found


def _engine(
    network: IntegerNetwork, target: Target, fps: float | None, until: tuple[str, ...]
) -> SharedDesign:
    if fps is None:
        return shared.sketch(network, target).compiled(until)
    cycles = max(int(min(target.clock_mhz * 1e6 / fps, SLOWEST_CYCLES)), 1)
    for aim in (cycles, None):  # The estimate that sizes the engine may be short of the program.
        design = shared.sketch(network, target, aim).compiled(until)
        if design.estimate.interval_cycles <= cycles:
            return design
    rate = target.clock_mhz * 1e6 / design.estimate.interval_cycles
    raise _TooSlow(
        f"The fastest shared engine that fits gives {rate:,.1f} frames a second. "
        "Ask for less with --fps, or raise --clock or --budget."
    )


def _either(
    first: Callable[[], Design | SharedDesign], second: Callable[[], Design | SharedDesign]
) -> Design | SharedDesign:
    """Where a deep model's engine is only too slow, its blocks are not worth their search."""
    try:
        return first()
    except _TooSlow:
        raise
    except InputError as refusal:
        try:
            return second()
        except InputError as other:
            reasons = (str(each).removesuffix(shared.TRY_LAYERS) for each in (refusal, other))
            raise InputError("\n".join(reasons)) from None
