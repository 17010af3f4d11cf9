import json
import shutil
from html.parser import HTMLParser

import pytest
from browser import browse
from cases import shared

from nnef_fpga import flow
from nnef_fpga.flow import report
from nnef_fpga.flow.report import dataflow

pytestmark = pytest.mark.slow

BUDGET = {"dsp": 8, "lut": 6000}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    model = shared("conformance/core/residual_long_skip")
    return flow.build(model, tmp_path_factory.mktemp("report"), board="pynq-z2", budget=BUDGET)


def test_a_browser_shows_layers_and_measured_figures_offline(built):
    page_url = (built.path / "report.html").as_uri()
    assert "not simulated yet" in (built.path / "report.html").read_text()
    simulation, synthesis, summary = flow.simulate(built), flow.synth(built), built.summary
    with browse(page_url) as (page, errors, requests):
        assert page.locator("#dataflow .layer title").all_text_contents() == list(summary.layers)
        assert page.locator(".bottleneck title").text_content() == summary.bottleneck
        deepest = max(fifo.depth for layer in built.plan.layers.values() for fifo in layer.fifos)
        assert f"FIFO {deepest}" in page.locator(".fifo").all_text_contents()
        latency = page.locator("[data-figure=latency_cycles]").inner_text()
        assert f"{summary.latency_cycles:,}\n{simulation.latency_cycles:,} simulated" in latency
        assert "exact" in page.locator("[data-figure=mismatches]").inner_text()
        assert (
            f"{summary.usage.lut_sites:,}\t{synthesis.lut_sites:,}"
            in page.locator("#resources").inner_text()
        )
        assert (errors, set(requests) - {page_url}) == ([], set())


def test_figures_of_another_design_are_not_shown(built, tmp_path):
    copy = type(built)(shutil.copytree(built, tmp_path / "copy"))
    for design_hash, shown in ((built.summary.design_hash, True), ("0" * 32, False)):
        stored = {"design_hash": design_hash, "lut_sites": 987_654}
        copy.store("synthesis.json", json.dumps(stored))
        assert ("987,654" in copy._repr_html_()) == shown


def test_names_stay_text(built):
    name = '"><script>alert(1)</script>'
    text = built.summary.model_dump_json().replace(
        json.dumps(built.summary.bottleneck), json.dumps(name)
    )
    summary = built.summary.model_validate_json(text).model_copy(update={"model": name})
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(report.page(summary, built.manifest, built))
    assert "svg" in tags and "script" not in tags


def test_edges_in_one_lane_never_overlap(built):
    edges = dataflow.lay_out(built.summary).edges
    stretches = [(edge.lane, row) for edge in edges for row in range(edge.source, edge.target)]
    assert len(edges) == sum(len(layer.inputs) for layer in built.summary.layers.values())
    assert len(set(stretches)) == len(stretches)
    assert any(edge.lane for edge in edges)
