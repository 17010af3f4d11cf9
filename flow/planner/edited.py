"""Checks a plan that the user passes back, and makes its buffers deep enough for its folds."""

import difflib

from nnef_fpga.flow.planner.ddr import Ddr
from nnef_fpga.flow.planner.estimate import Circuits, size_buffers
from nnef_fpga.hw.engine.matrix import MatrixCircuit
from nnef_fpga.hw.plan import Fifo, LayerPlan, Plan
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
            if entry.weights == "ddr" and not isinstance(circuit, MatrixCircuit):
                raise ValueError('only convolutions and dense layers can have weights in "ddr"')
            if len(entry.fifos) > len(circuit.layer.inputs):
                raise ValueError(f"it has {len(circuit.layer.inputs)} inputs, so as many fifos")
            if entry.tile * entry.pixels > 1 and not isinstance(circuit, MatrixCircuit):
                raise ValueError("only convolutions and dense layers can have a tile or pixels")
            circuit.check(entry)
        except ValueError as error:
            reason = str(error).rstrip(".")
            raise InputError(f"The plan's entry layers.{name} cannot be built: {reason}.") from None
