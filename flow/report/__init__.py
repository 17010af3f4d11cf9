"""`report.html`: a design on one page that needs neither a network nor a script.

May import: flow, flow.backends, flow.folder, hw.
"""

import json
from dataclasses import dataclass

from nnef_fpga.flow.backends import BACKENDS
from nnef_fpga.flow.folder.implementation import true_clock_mhz
from nnef_fpga.flow.folder.opened import REPORT, ROUTING, SIMULATION, SYNTHESIS, Folder
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.flow.report import dataflow, memory_map
from nnef_fpga.flow.report.rendering import render
from nnef_fpga.hw.hls.record import HlsRecord
from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.hw.plan import UNITS

_MEASURED = {
    SIMULATION: ("frames", "mismatches", "interval_cycles", "latency_cycles", "stall"),
    SYNTHESIS: (*UNITS, "ff", "logic_delay_ns"),
    ROUTING: ("fmax_mhz",),
}


@dataclass(frozen=True)
class _Meter:
    label: str
    predicted: float
    measured: float | None
    budget: int
    present: int


def page(summary: Summary, manifest: Manifest | HlsRecord, folder: Folder) -> str:
    """The report of a design, with what `folder` holds of its measured figures."""
    return render("page.html", title=summary.model, body=_body(summary, manifest, folder))


def fragment(folder: Folder) -> str:
    """The report as a part of another page."""
    return _body(folder.summary, _generated(folder), folder)


def refresh(folder: Folder) -> tuple[str, ...]:
    """Writes the report again, and returns what became of the user's edits to it."""
    return folder.store(REPORT, page(folder.summary, _generated(folder), folder))


def measured_figures(summary: Summary, folder: Folder) -> dict[str, float]:
    """What `simulate` and `synth` have stored for this design, if anything."""
    figures: dict[str, float] = {}
    for name, keys in _MEASURED.items():
        try:
            stored = json.loads((folder.path / name).read_bytes())
        except (OSError, ValueError):
            continue
        if not isinstance(stored, dict) or stored.get("design_hash") != summary.design_hash:
            continue
        if stored.get("image_hash", summary.image_hash) == summary.image_hash:
            figures |= {k: stored[k] for k in keys if isinstance(stored.get(k), int | float)}
    return figures


def _generated(folder: Folder) -> Manifest | HlsRecord:
    return BACKENDS[folder.summary.backend].record(folder)


def _body(summary: Summary, manifest: Manifest | HlsRecord, folder: Folder) -> str:
    measured = measured_figures(summary, folder)
    if isinstance(manifest, HlsRecord):
        return render("hls.html", summary=summary, measured=measured, record=manifest)
    meters = [
        _Meter(
            UNITS[key],
            predicted=getattr(summary.usage, key),
            measured=measured.get(key),
            budget=most,
            present=present,
        )
        for key, most in summary.plan.budget.limits.items()
        if (present := getattr(summary.board.resources, key.removesuffix("_sites")))
    ]
    return render(
        "report.html",
        summary=summary,
        measured=measured,
        clock_mhz=true_clock_mhz(summary, folder),
        meters=meters,
        graph=dataflow.lay_out(summary),
        memories=memory_map.memories(summary, manifest),
    )
