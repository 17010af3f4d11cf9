"""`synth`: what the Verilog in a build folder costs, by open tools."""

import warnings
from collections import Counter, defaultdict
from dataclasses import asdict, replace
from typing import Literal

from nnef_fpga.flow import report
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.folder.opened import ROUTING, SYNTHESIS, Folder, open_folder
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.hw.manifest import SHELL, TOP
from nnef_fpga.hw.plan import UNITS, Entry
from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim.synthesis.ecp5 import PART, route
from nnef_fpga.sim.synthesis.synth import PathStep, Usage, count

SHARED = "(shared)"
"""Stands for the layer of what belongs to none: the shell, the registers, the read master."""


class Synthesis(Entry):
    """The result, and `synthesis.json`; for the ECP5, `routing.json`.

    `lut_sites` includes `lut`, and that includes `lutram`. `over_budget` has a phrase for each
    limit of the plan that is passed.
    Only the ECP5 is routed and has an `fmax_mhz`; its resources are its own kinds, as `notes` says.
    """

    version: Literal[1] = 1
    design_hash: str
    target: Literal["xc7", "ecp5"]
    lut: int
    lut_sites: int | None = None
    lutram: int = 0
    carry4: int | None = None
    ff: int
    dsp: int
    bram36: float
    uram: int = 0
    logic_delay_ns: float
    fmax_mhz: float | None = None
    critical_path: tuple[PathStep, ...]
    layers: dict[str, Usage] = {}  # noqa: RUF012 (pydantic copies it)
    over_budget: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@checked
def synth(
    directory: StrPath, *, target: str | None = None, progress: Progress = silent
) -> Synthesis:
    """Counts the files in `rtl/` with Yosys, or with `target="ecp5"` places and routes them."""
    if target not in (None, "xc7", "ecp5"):
        raise InputError(f'There is no target "{target}". Choose xc7 or ecp5.')
    folder = open_folder(directory)
    folder.require_verilog("synth")
    result = _route(folder, progress) if target == "ecp5" else _count(folder, progress)
    try:
        name = ROUTING if target == "ecp5" else SYNTHESIS
        kept = folder.store(name, result.model_dump_json(indent=1) + "\n") + report.refresh(folder)
        return result.model_copy(update={"notes": result.notes + kept})
    except InputError as error:
        warnings.warn(f"The figures were not stored. {error}", InputWarning, stacklevel=2)
    return result


def _count(folder: Folder, progress: Progress) -> Synthesis:
    layer_of = folder.manifest.layer_of_instance
    progress("Counting with Yosys")
    top, inside = (SHELL, "accelerator") if folder.manifest.shell else (TOP, "")
    ultrascale = folder.summary.board.family != "zynq-7000"
    counts = count(folder.rtl, top, progress, inside=inside, ultrascale=ultrascale)
    budgeted = Counter(counts.cells)
    if folder.plan.budget.released:
        budgeted -= Counter(counts.parts.get("transport", {}))
    rows = list(folder.manifest.layers)
    if folder.summary.engine:  # Its layers share all logic, so the rows are its units.
        layer_of = {unit: unit for unit in sorted(counts.parts) if unit}
        rows = list(layer_of)
    cells: dict[str, Counter[str]] = defaultdict(Counter)
    for instance, kinds in counts.parts.items():
        cells[layer_of.get(instance, SHARED)].update(kinds)
    notes = ["Counted by Yosys. The delay is that of logic alone, without routing."]
    if ultrascale:
        notes.append(
            "Logic is mapped as for a 7-series part, since Yosys packs no registers or cascades "
            "into an UltraScale+ DSP. The delay is a 7-series part's too."
        )
    return Synthesis(
        design_hash=folder.manifest.design_hash,
        target="xc7",
        **asdict(Usage.of(counts.cells)),
        logic_delay_ns=counts.logic_delay_ns,
        critical_path=tuple(
            replace(step, owner=layer_of.get(step.owner, SHARED)) for step in counts.critical_path
        ),
        layers={name: Usage.of(cells[name]) for name in (*rows, SHARED)},
        over_budget=tuple(
            f"{used:,g} {UNITS[name]}, of a budget of {allowed:,}"
            for name, allowed in folder.plan.budget.limits.items()
            if (used := getattr(Usage.of(budgeted), name)) > allowed
        ),
        notes=tuple(notes),
    )


def _route(folder: Folder, progress: Progress) -> Synthesis:
    layer_of = folder.manifest.layer_of_instance
    routed = route(folder.rtl, SHELL if folder.summary.engine else TOP, progress=progress)
    return Synthesis(
        design_hash=folder.manifest.design_hash,
        target="ecp5",
        lut=routed.lut4,
        ff=routed.ff,
        dsp=routed.multipliers,
        bram36=routed.bram18 / 2,
        logic_delay_ns=routed.logic_delay_ns,
        fmax_mhz=routed.fmax_mhz,
        critical_path=tuple(
            PathStep(
                ns, cell="net", pins="", owner=layer_of.get(net.partition(".")[0], ""), net=net
            )
            for ns, net in routed.critical_path
        ),
        notes=(
            f"Routed by nextpnr on an {PART}. This checks the pipelining, and is no Zynq figure.",
            "LUTs have four inputs, DSPs are 18x18 multipliers, and a BRAM36 is two of 18 Kbit.",
        ),
    )
