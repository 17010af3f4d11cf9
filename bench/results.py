"""`results.json`: each job's figures, and which of them miss their bounds."""

import fcntl
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.jobs import BUILD_GROWTH, LOGIC_GROWTH, SLOWDOWNS, Job
from nnef_fpga.flow.files import write_file

RESULTS = Path(__file__).with_name("results.json")
_VERSION = 1
_PREDICTED = ("interval_cycles", "latency_cycles", "lut", "lut_sites", "carry4", "dsp", "bram36")
_MUST_BE_ZERO = (
    *("mismatches", "stall_mismatches", "logits_mismatches", "emulate_mismatches"),
    *("logits_codes_off", "layers_failed", "over_budget", "gates_mismatches"),
    "stream_mismatches",
)

Figures = dict[str, Any]


def load(path: Path = RESULTS) -> dict[str, Figures]:
    """By job, with each prediction's relative error added."""
    return {name: figures | _errors(figures) for name, figures in _stored(path).items()}


def store(job: str, step: str, figures: Figures, error: str = "", path: Path = RESULTS) -> None:
    """Adds a step's figures to the job's. Those of another design go."""
    with Path(__file__).open() as lock:  # Several jobs may run at once.
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = _stored(path)
        earlier = jobs.get(job, {})
        if step == "build" and earlier.get("design_hash") != figures.get("design_hash"):
            earlier = {}
        failed = {**earlier.get("failed", {}), step: error}
        jobs[job] = earlier | figures | {"failed": {k: text for k, text in failed.items() if text}}
        document = {"version": _VERSION, "jobs": jobs}
        write_file(path, json.dumps(document, indent=1, sort_keys=True) + "\n")


def misses(job: Job, results: Mapping[str, Figures]) -> list[str]:
    """Only what was measured can miss."""
    figures = results.get(job.name, {})
    codes_off = int(figures.get("may_differ", False))
    limits: dict[str, float] = dict.fromkeys(_MUST_BE_ZERO, 0)
    limits |= {"codes_off": codes_off, "stall_codes_off": codes_off, **job.limits}
    other, factor = SLOWDOWNS.get(job.name, ("", 1))
    if interval := results.get(other, {}).get("interval_cycles"):
        limits["interval_cycles"] = interval * factor
    other, factor = BUILD_GROWTH.get(job.name, ("", 1))
    if seconds := results.get(other, {}).get("build_seconds"):
        limits["build_seconds"] = seconds * factor
    other, factor = LOGIC_GROWTH.get(job.name, ("", 1))
    if sites := results.get(other, {}).get("lut_sites"):
        limits["lut_sites"] = sites * factor
    found = [f"{step} failed: {text}" for step, text in figures.get("failed", {}).items()]
    for key, value in figures.items():
        if key in limits and abs(value) > limits[key]:
            found.append(f"{key} is {value:g}, above {limits[key]:g}")
        if key in job.floors and value < job.floors[key]:
            found.append(f"{key} is {value:g}, below {job.floors[key]:g}")
    return found


def _stored(path: Path) -> dict[str, Figures]:
    document = json.loads(path.read_text()) if path.exists() else {}
    return document["jobs"] if document.get("version") == _VERSION else {}


def _errors(figures: Figures) -> Figures:
    return {
        f"{key.removesuffix('_cycles')}_error": (figures[f"predicted_{key}"] - figures[key])
        / max(figures[key], 1)
        for key in _PREDICTED
        if key in figures and f"predicted_{key}" in figures
    }
