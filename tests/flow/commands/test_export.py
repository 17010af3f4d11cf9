import pytest
from browser import browse
from cases import shared
from command_line import cli

from nnef_fpga import flow
from nnef_fpga.flow.commands.demo import MODEL


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return flow.build(MODEL, folder, board="pynq-z2", budget={"dsp": 8, "lut": 6000})


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["read", "lowered", "planned"])
def test_each_stage_is_a_graph_in_order(built, stage):
    graph = flow.export(built, stage=stage)
    nodes = graph["nodes"]
    assert graph["arg_nodes"] == [n for n, node in enumerate(nodes) if node["op"] == "null"] != []
    for index, node in enumerate(nodes):
        assert all(source < index for source, _, _ in node["inputs"])
        assert all(isinstance(value, str) for value in node["attrs"].values())
    assert graph["heads"] == [[len(nodes) - 1, 0, 0]]
    assert {node["name"]: node["attrs"] for node in nodes}["logits"]["format"].startswith("int")


@pytest.mark.slow
def test_a_build_is_exported_with_its_plan(built):
    attrs = {node["name"]: node["attrs"] for node in flow.export(built)["nodes"]}
    for name, fold in built.plan.layers.items():
        assert (attrs[name]["pe"], attrs[name]["tile"]) == (str(fold.pe), str(fold.tile))


def test_a_model_has_no_plan(tmp_path):
    result = cli("export", MODEL, "-o", tmp_path / "graph.json", "--stage", "planned", status=2)
    assert "only a build folder" in result.stderr


def test_netron_shows_every_layer(tmp_path):
    netron = pytest.importorskip("netron")
    graph = flow.export(shared("models/mlperf-tiny/resnet8"), tmp_path / "graph.json")
    layers = {node["name"] for node in graph["nodes"] if node["op"] != "null"}
    assert {f"conv{n}" for n in range(1, 10)} < layers
    host, port = netron.start(str(tmp_path / "graph.json"), ("127.0.0.1", 0), browse=False)
    try:
        with browse(f"http://{host}:{port}/") as (page, _, _):
            accept, nodes = page.get_by_role("button", name="Accept"), page.locator("g.graph-node")
            accept.or_(nodes).first.wait_for()
            if accept.is_visible():
                accept.click()
            nodes.first.wait_for()
            shown = {node.get_attribute("id").removeprefix("node-name-") for node in nodes.all()}
    finally:
        netron.stop()
    assert shown == layers
