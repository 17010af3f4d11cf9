"""The inputs that are indices into a table, such as the tokens of an embedding.

Such an input has no format. It holds whole numbers, and one beyond the table is an error.
"""

from nnef_fpga.quant import graph as g


def index_inputs(graph: g.Graph) -> dict[str, int]:
    """Each input whose items a `Gather` takes as indices, and how many rows its table has."""
    rows: dict[str, int] = {}

    def limit(name: str, count: int) -> None:
        rows[name] = min(rows.get(name, count), count)

    for node in reversed(graph.nodes):
        operation = node.operation
        relabels = isinstance(operation, g.Reshape | g.Transpose | g.Slice)
        if isinstance(operation, g.Gather):
            limit(node.inputs[1], graph.tensors[node.inputs[0]].shape[operation.axis])
        elif node.output in rows and (relabels or operation == g.Elementwise("copy")):
            limit(node.inputs[0], rows[node.output])
    return {name: rows[name] for name in graph.inputs if name in rows}


def unformatted_index_inputs(graph: g.Graph) -> dict[str, int]:
    """Those of `index_inputs` that stand for themselves."""
    found = index_inputs(graph)
    return {name: count for name, count in found.items() if graph.tensors[name].format is None}
