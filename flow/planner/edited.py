"""Checks a plan that the user passes back, and makes its buffers deep enough for its folds."""

import difflib
from collections.abc import Iterator
from typing import Any

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import size_buffers
from nnef_fpga.hw.block import Circuit, Circuits
from nnef_fpga.hw.parts.fifo import SKID_DEPTH
from nnef_fpga.hw.plan import Fifo, Fold, LayerPlan, Plan
from nnef_fpga.quant.errors import InputError


def completed(plan: Plan, circuits: Circuits, ddr: Ddr) -> tuple[dict[str, LayerPlan], list[str]]:
    """The plan's layers, and a note for each buffer that had to grow."""
    _check(plan, circuits)
    buffers = size_buffers(circuits, plan.layers, ddr)
    layers, notes = {}, []
    for name in circuits:
        entry, fifos = plan.layers[name], []
        for index, depth in enumerate(buffers.fifos[name]):
            fifo = entry.fifos[index] if index < len(entry.fifos) else Fifo()
            if fifo.depth < depth:
                notes.append(f"layers.{name}.fifos.{index}.depth from {fifo.depth} to {depth}")
            fifos.append(Fifo(depth=max(fifo.depth, depth), storage=fifo.storage))
        pixels = max(entry.buffer_pixels, buffers.pixels[name])
        if pixels > entry.buffer_pixels:
            notes.append(f"layers.{name}.buffer_pixels from {entry.buffer_pixels} to {pixels}")
        layers[name] = entry.model_copy(update={"fifos": tuple(fifos), "buffer_pixels": pixels})
    return layers, notes


def without_effect(plan: Plan, circuits: Circuits) -> list[str]:
    """The fields of a checked plan that differ from their defaults, and change nothing."""
    return [
        f"layers.{name}.{field}"
        for name, circuit in circuits.items()
        for field in _idle_fields(circuit, plan.layers[name])
    ]


def _idle_fields(circuit: Circuit[Any], entry: LayerPlan) -> Iterator[str]:
    """A field is idle if the circuit gives the same answers with the field's default.

    Values that the circuit offers of its own accord are not the user's mistake.
    """
    answers = _answers(circuit, entry)
    offered = {pair for fold in (Fold(), *circuit.folds(circuit.cycles(entry))) for pair in fold}
    for field, default in Fold():
        if (field, getattr(entry, field)) in offered:
            continue
        if field == "buffer_pixels":  # It may use up spare room in a memory, which costs nothing.
            if not circuit.timing(entry).stored:
                yield field
        elif _answers(circuit, entry.model_copy(update={field: default})) == answers:
            yield field
    for index, fifo in enumerate(entry.fifos):
        if fifo.depth <= SKID_DEPTH and fifo.storage != Fifo().storage:
            yield f"fifos.{index}.storage"


def _answers(circuit: Circuit[Any], fold: Fold) -> tuple[object, ...] | None:
    try:
        circuit.check(fold)
    except ValueError:
        return None
    costs = circuit.cycles(fold), circuit.resources(fold), circuit.ddr_bytes(fold)
    return fold.lanes, circuit.input_lanes(fold), *costs


def _check(plan: Plan, circuits: Circuits) -> None:
    for name in plan.layers:
        if name not in circuits:
            near = difflib.get_close_matches(name, [n for n in circuits if n not in plan.layers], 1)
            advice = (
                f"Did you mean {near[0]}?" if near else "Build once without --plan to see them."
            )
            raise InputError(f"The plan's entry layers.{name} is no layer of this model. {advice}")
    for name, circuit in circuits.items():
        if name not in plan.layers:
            raise InputError(
                f"The plan has no entry layers.{name}. Build once without --plan, and edit the "
                "plan.json that this writes."
            )
        entry = plan.layers[name]
        try:
            if len(entry.fifos) > len(circuit.layer.inputs):
                raise ValueError(f"it has {len(circuit.layer.inputs)} inputs, so as many fifos")
            circuit.check(entry)
            if entry.weights == "ddr" and not circuit.ddr_bytes(entry):
                raise ValueError('it has no weights that can be in "ddr"')
        except ValueError as error:
            reason = str(error).rstrip(".")
            raise InputError(f"The plan's entry layers.{name} cannot be built: {reason}.") from None
