"""Lowers a graph of real-valued operations to layers of integer arithmetic with the same codes.

`walk` visits the nodes. Each tensor becomes a `value.Value`: an exact function of streams
(`expression`) and a place in their frames (`layout`). Layers appear only where they must: for a sum
of products, where a format rounds (`rounding`), and where an order must change (`routing`).

May import: quant, quant.lower.operations, quant.lower.values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from nnef_fpga.quant.cutting import chosen_outputs
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph
from nnef_fpga.quant.lower.advice import with_advice
from nnef_fpga.quant.lower.scales import check_scales
from nnef_fpga.quant.lower.structure import Structure
from nnef_fpga.quant.lower.survey import Row, Survey, check_meaning, survey
from nnef_fpga.quant.lower.values.problems import Problem
from nnef_fpga.quant.lower.walk import Walk
from nnef_fpga.quant.network import IntegerNetwork, Ints
from nnef_fpga.quant.reference import evaluate, from_frames

__all__ = ["Problem", "Row", "Survey", "check_meaning", "check_scales", "dump", "lower", "survey"]


def lower(graph: Graph, *, until: Sequence[str] = ()) -> IntegerNetwork:
    """The network that gives the graph's outputs, or the tensors `until`.

    Raises InputError at the first tensor that has no exact hardware. Variables whose data was not
    read get stand-ins, which give the right structure and meaningless codes.
    """
    check_scales(graph)
    outputs = chosen_outputs(graph, until)
    return Walk(graph, outputs, partial(_refuse, replace(graph, outputs=outputs))).run()


def dump(graph: Graph, codes: Mapping[str, Ints], until: Sequence[str] = ()) -> dict[str, Ints]:
    """The codes of the outputs and of each formatted tensor before them, in the model's layout."""
    outputs = chosen_outputs(graph, until)
    structure = Structure(graph, outputs)
    flowing = dict.fromkeys(structure.changing)
    for node in structure.nodes:
        if any(name in flowing for name in node.inputs):
            flowing[node.output] = None
    names = [n for n in flowing if graph.tensors[n].format is not None and not n.startswith("%")]
    network = lower(graph, until=[*names, *outputs])
    streams = evaluate(network, codes)
    return {view.name: from_frames(view, streams[view.stream.name]) for view in network.outputs}


def _refuse(graph: Graph, problem: Problem) -> NoReturn:
    check_meaning(graph)  # Calibration would not get past such a node either.
    raise InputError(str(with_advice(graph, problem, ()))) from None
