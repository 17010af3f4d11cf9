"""Finds the loops of a graph, and the layers of a network that depend on each other's results."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.network import Delay, Layer, State


@dataclass(frozen=True)
class Loop:
    """Nodes that are evaluated once for each of `steps`, in order, with those at their ends."""

    steps: int
    nodes: tuple[g.Node, ...]

    def of_kind(self, kind: type) -> list[g.Node]:
        return [node for node in self.nodes if isinstance(node.operation, kind)]

    @property
    def inner(self) -> list[str]:
        """The tensors that have a value in each step."""
        return [node.output for node in self.nodes if not isinstance(node.operation, g.Collect)]

    @property
    def reads(self) -> list[str]:
        """The tensors that come from outside."""
        own = set(self.inner)
        return list(dict.fromkeys(x for node in self.nodes for x in node.inputs if x not in own))


def steps_of(nodes: Iterable[g.Node]) -> dict[str, int]:
    """For each tensor inside a loop, how many values it has in a frame."""
    steps: dict[str, int] = {}
    for node in nodes:
        if isinstance(node.operation, g.Step | g.Carry):
            steps[node.output] = node.operation.steps
        elif steps and not isinstance(node.operation, g.Collect):
            for name in filter(steps.__contains__, node.inputs):
                steps[node.output] = steps[name]
    return steps


def with_loops(nodes: Sequence[g.Node]) -> list[g.Node | Loop]:
    """The nodes in an order of evaluation in which each loop is one item."""
    if not any(isinstance(node.operation, g.Step | g.Carry | g.Collect) for node in nodes):
        return list(nodes)
    steps, makers = steps_of(nodes), {node.output: node for node in nodes}
    sources = {node.output: list(node.inputs) for node in nodes}
    for node in nodes:
        # With these edges back, a loop is exactly what can reach itself.
        for name in filter(steps.__contains__, node.inputs):
            sources[name].append(node.output)
    items: list[g.Node | Loop] = []
    for group in in_groups(sources):
        first = makers[group[0]]
        if isinstance(first.operation, g.Step | g.Carry | g.Collect):
            items.append(Loop(first.operation.steps, tuple(makers[name] for name in group)))
        else:
            items.append(first)
    return items


def layer_groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The layers in an order of evaluation. Those that a `Delay` joins in a cycle are one group."""
    if not any(isinstance(layer, Delay) for layer in layers):
        return [[layer] for layer in layers]
    named = {layer.name: layer for layer in layers}
    sources = {
        name: [] if isinstance(layer, State) else [stream.name for stream in layer.inputs]
        for name, layer in named.items()
    }
    return [[named[name] for name in group] for group in in_groups(sources)]


def in_groups(sources: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The keys, each with all that it both reads and is read by, directly or not.

    A group comes after those that it reads, and otherwise the order is kept. Sources that are no
    keys are ignored.
    """
    # SciPy takes a second to load, and most models have no loop.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    places = {name: place for place, name in enumerate(sources)}
    edges = [(places[x], places[name]) for name in sources for x in sources[name] if x in places]
    tails, heads = np.array(edges, int).reshape(-1, 2).T
    matrix = csr_array((np.ones(len(edges)), (tails, heads)), shape=(len(places),) * 2)
    labels = connected_components(matrix, connection="strong")[1].tolist()
    groups: dict[int, list[str]] = defaultdict(list)
    for name, label in zip(sources, labels, strict=True):
        groups[label].append(name)
    waits, followers = defaultdict(set), defaultdict(set)
    for tail, head in ((labels[a], labels[b]) for a, b in edges if labels[a] != labels[b]):
        waits[head].add(tail)
        followers[tail].add(head)
    ready = [places[group[0]] for label, group in groups.items() if not waits[label]]
    ordered = []
    while ready:
        label = labels[heapq.heappop(ready)]
        ordered.append(groups[label])
        for follower in followers[label]:
            waits[follower].remove(label)
            if not waits[follower]:
                heapq.heappush(ready, places[groups[follower][0]])
    return ordered
