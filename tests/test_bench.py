import pytest
from cases import shared

from bench import pages, results, steps
from bench.jobs import Job, all_jobs

JOB = Job("kws", "mlperf", "resnet18", limits={"lut_error": 0.15}, floors={"fmax_mhz": 75})


def test_figures_last_as_long_as_their_design(tmp_path):
    path = tmp_path / "results.json"
    results.store("kws", "build", {"design_hash": "a", "predicted_lut": 80}, path=path)
    results.store("kws", "synth", {}, "out of memory", path=path)
    assert results.misses(JOB, results.load(path)) == ["synth failed: out of memory"]
    results.store("kws", "synth", {"lut": 100, "fmax_mhz": 70}, path=path)
    results.store("kws", "build", {"design_hash": "a", "predicted_lut": 80}, path=path)
    assert results.misses(JOB, results.load(path)) == [
        "fmax_mhz is 70, below 75",
        "lut_error is -0.2, above 0.15",
    ]
    results.store("kws", "build", {"design_hash": "b", "predicted_lut": 80}, path=path)
    assert "lut" not in results.load(path)["kws"]


@pytest.mark.slow
def test_a_measured_job_reaches_the_page(tmp_path):
    case = shared("conformance/core/requantize_ties")
    job = Job("mine", "conformance", case, ("--budget", "dsp=8,lut=6000"))
    bench = steps.Bench(job, tmp_path)
    figures = steps.build(bench) | steps.simulate(bench)
    assert figures["build_megabytes"] > 20 and figures["codes_off"] == 0
    page = pages.render("results.md.jinja", [job], {"mine": figures})
    cycles = f"{figures['interval_cycles']:,} | {figures['predicted_interval_cycles']:,}"
    assert f"| `mine` | {cycles} | exact |" in page


@pytest.mark.parametrize(
    ("template", "page"),
    [("results.md.jinja", "docs/results.md"), ("headline.md.jinja", "README.md")],
)
def test_the_pages_show_the_stored_figures(template, page):
    shared("models")
    written = (pages.ROOT / page).read_text("utf-8")
    assert pages.render(template, all_jobs(), results.load()) in written
