from pathlib import Path

import numpy as np
import pytest
from nnef_text import TRACT, graph

from nnef_fpga import flow
from nnef_fpga.flow import readers
from nnef_fpga.quant import real
from nnef_fpga.quant.lower import check_meaning

WRITTEN = Path(__file__).with_name("tract")
RANDOM = np.random.default_rng(0)
SUMS = f"""{TRACT} fragment cell(_0_v: tensor<scalar>, s: tensor<scalar>) -> (n: tensor<scalar>)
    {{ n = _0_v + s; }}"""


def summed(folder, chunk, skip=0, body="cell"):
    scan = f"""tract_core_scan(body = "{body}", scan = [("0.v", x, 1, {chunk})], full = [],
        state = [("s", [[0.0, 0.0]], "n")], output = [("n", "full", 1, {chunk})], skip = {skip})"""
    return graph(folder, f"y = {scan};", shape=(1, 6), head=SUMS)


@pytest.mark.parametrize("source", sorted(WRITTEN.glob("*.onnx")), ids=lambda path: path.stem)
def test_what_tract_writes_of_a_layer_means_that_layer(source):
    layer, written = map(readers.read, (source, source.with_suffix(".nnef.tgz")))
    x = {"x": RANDOM.normal(size=(2, *layer.tensors["x"].shape))}
    found = real.evaluate(written, x)
    for name, expected in real.evaluate(layer, x).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("chunk", "expected"), [(2, [1, 2, 4, 6, 9, 12]), (-2, [9, 12, 8, 10, 5, 6])]
)
def test_a_scan_takes_chunks_in_either_order(tmp_path, chunk, expected):
    found = real.evaluate(summed(tmp_path, chunk), {"x": np.arange(1.0, 7)[None]})
    assert found["y"].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk": 4}, "pieces of 4"),
        ({"chunk": 3}, "do not broadcast"),
        ({"chunk": 2, "skip": 1}, "without a pulse"),
        ({"chunk": 2, "body": "absent"}, "name of a fragment"),
    ],
)
def test_a_scan_that_cannot_be_built_is_refused(tmp_path, options, message):
    with pytest.raises(flow.InputError, match=message):
        check_meaning(summed(tmp_path, **options))


@pytest.mark.parametrize("formula", ["mk,nk->mn", "bkm,bnk->nbm", "mkj,jnk->mn", "m,n->nm"])
def test_einsum(tmp_path, formula):
    extents = dict(b=2, m=3, n=4, k=5, j=2)
    first, second = ([extents[c] for c in side] for side in formula.split("->")[0].split(","))
    x, w = RANDOM.normal(size=first), RANDOM.normal(size=second)
    body = f"""w = variable(shape = {second}, label = 'w');
        y = tract_core_einsum([x, w], expr = "{formula}", acc = "f32", output = "");"""
    read = graph(tmp_path, body, shape=first, head=TRACT, tensors={"w": w})
    np.testing.assert_allclose(
        real.evaluate(read, {"x": x[None]})["y"][0], np.einsum(formula, x, w)
    )
