"""A model's own tensor names, where NNEF's identifiers cannot spell them.

They stand in comments of `graph.nnef`, so that the file stays standard and they travel with it:

    # name conv_1_0 = "conv/1:0"
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from nnef_fpga.flow.nnef.files.source import GRAPH
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Graph

_HEADING = "# The model's own names for tensors. nnef-fpga uses them in place of the identifiers.\n"
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++"'
_ENTRY = re.compile(rf"^# name (\w+) = ({_STRING})[ \t]*$", re.MULTILINE)


def comments(names: Mapping[str, str]) -> str:
    """The lines that record each identifier's name."""
    lines = [f"# name {identifier} = {json.dumps(name)}\n" for identifier, name in names.items()]
    return "".join([_HEADING, *lines]) if lines else ""


def restore(graph: Graph, text: str) -> Graph:
    """The graph that was read from `text`, with the names that its comments record."""
    own = {key: json.loads(name) for key, name in _ENTRY.findall(text) if key in graph.tensors}
    if not own:
        return graph
    names = {name: own.get(name, name) for name in graph.tensors}
    recorded, taken = set(own.values()), set(names.values())
    for name in graph.tensors:
        if name.startswith("%") and name in recorded:
            while names[name] in taken:
                names[name] += "'"
            taken.add(names[name])
    owners: dict[str, str] = {}
    for identifier, name in names.items():
        if owners.setdefault(name, identifier) != identifier:
            raise InputError(
                f"{GRAPH}: its comments give {owners[name]} and {identifier} one name, {name}. "
                "Change one."
            )

    def renamed(identifiers: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[each] for each in identifiers)

    return Graph(
        graph.name,
        renamed(graph.inputs),
        renamed(graph.outputs),
        {names[key]: replace(each, name=names[key]) for key, each in graph.tensors.items()},
        tuple(replace(n, inputs=renamed(n.inputs), output=names[n.output]) for n in graph.nodes),
    )
