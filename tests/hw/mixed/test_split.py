import numpy as np

from nnef_fpga.hw.mixed.split import plain_view, split, with_spare_lanes
from nnef_fpga.quant import network as net
from nnef_fpga.quant.reference import evaluate


def network(reads, outputs):
    """Each layer is the largest of the streams that it reads, or a table of one."""
    streams = {name: net.Stream(name, 1, 2, 3, 0, 7) for name in ("x", *reads)}
    rng = np.random.default_rng(0)
    layers = tuple(
        net.Extremum(tuple(streams[each] for each in inputs), streams[name], "max")
        if inputs[1:]
        else net.Table((streams[inputs],), streams[name], rng.permutation(8)[None])
        for name, inputs in reads.items()
    )
    views = tuple(plain_view(streams[name]) for name in outputs)
    return net.IntegerNetwork((plain_view(streams["x"]),), views, layers)


def names(part):
    return "".join(layer.name for layer in part.layers)


def test_a_tail_reaches_back_until_it_reads_one_stream():
    whole = network({"a": "x", "s": "a", "b": "a", "c": "b", "d": "c", "e": "db"}, "se")
    parts = split(whole, {"d"})
    assert (names(parts.body), names(parts.tail)) == ("asb", "cde")
    assert [view.name for view in parts.body.outputs] == ["s", "b"]

    x = np.random.default_rng(1).integers(0, 8, (4, 1, 2, 3))
    padded = np.pad(evaluate(parts.body, {"x": x})["b"], [(0, 0)] * 3 + [(0, 5)])
    found = evaluate(with_spare_lanes(parts.tail, 8), {"%in": padded})["e"]
    assert found.tolist() == evaluate(whole, {"x": x})["e"].tolist()


def test_a_tail_that_reads_the_input_leaves_no_body():
    whole = network({"a": "x", "b": "a", "c": "bx"}, "c")
    assert split(whole, {"b"}) is None
    assert split(whole, ()).body is whole
