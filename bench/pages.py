"""Writes docs/results.md, and the README's table, from `results.json`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from bench import results
from bench.jobs import ROOT, Job
from nnef_fpga.flow.figures import number, size
from nnef_fpga.flow.files import write_file

_ABSENT = "-"
_HEADLINE = re.compile(r"(<!-- make bench writes this table -->\n)(?:\|.*\n)*")


def write_pages(jobs: Sequence[Job], measured: Mapping[str, results.Figures]) -> None:
    write_file(ROOT / "docs" / "results.md", render("results.md.jinja", jobs, measured))
    table, readme = render("headline.md.jinja", jobs, measured), ROOT / "README.md"
    write_file(readme, _HEADLINE.sub(lambda match: match[1] + table, readme.read_text("utf-8")))


def render(template: str, jobs: Sequence[Job], measured: Mapping[str, results.Figures]) -> str:
    """A figure that was not measured, and all that is computed from it, shows as a dash."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "bench"),
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=_shown,
    )
    environment.filters |= {"size": size, "exactness": _exactness}
    environment.filters["percent"] = lambda share: f"{share:+.1%}" if _known(share) else _ABSENT
    groups = defaultdict(list)
    for job in jobs:
        groups[job.group].append((job, _with_rates(measured.get(job.name, {}))))
    missed = [(job.name, miss) for job in jobs for miss in results.misses(job, measured)]
    named = {job.name: figures for members in groups.values() for job, figures in members}
    return environment.get_template(template).render(
        groups=groups, jobs=defaultdict(dict, named), missed=missed
    )


def _with_rates(figures: results.Figures) -> results.Figures:
    if not {"interval_cycles", "design_hash"} <= figures.keys():
        return figures
    dsps = figures.get("dsp", figures["predicted_dsp"])
    return figures | {
        "fps": figures["clock_mhz"] * 1e6 / figures["interval_cycles"],
        "latency_ms": figures["latency_cycles"] / figures["clock_mhz"] / 1e3,
        "dsp_bound_cycles": -(-figures["macs"] // (2 * max(dsps, 1))),
    }


def _exactness(figures: results.Figures) -> str:
    if "mismatches" not in figures:
        return _ABSENT
    if wrong := sum(value for key, value in figures.items() if key.endswith("mismatches")):
        return f"{wrong:,} mismatches"
    off = figures.get("codes_off")
    return f"exact; within {off} of the specification" if off else "exact"


def _known(value: Any) -> bool:
    return not isinstance(value, jinja2.Undefined)


def _shown(value: Any) -> Any:
    if isinstance(value, int | float):
        return number(value)
    return value if _known(value) else _ABSENT
