"""Small NNEF models from text, for the tests of the reader and the writer."""

import struct

import numpy as np

from nnef_fpga.flow.nnef import read
from nnef_fpga.flow.nnef.files import dat
from nnef_fpga.quant import real

EXTENSIONS = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
TRACT = "extension tract_registry tract_core;"
INT8 = (
    "zero_point_linear_quantize(zero_point = 0, scale = {}, bits = 8, signed = true, "
    "symmetric = false)"
)


def document(body, *, shape=(1, 4), head="", outputs="y"):
    """A graph of one input, `x`. The body starts on line 5."""
    return (
        f"version 1.0;\n{EXTENSIONS} {head}\ngraph net(x) -> ({outputs}) {{\n"
        f"x = external(shape = {list(shape)});\n{body}\n}}\n"
    )


def quant(**formats):
    return "".join(f'"{name}": {quantizer};\n' for name, quantizer in formats.items())


def save(folder, files):
    """Writes text, bytes, and arrays as tensor files."""
    for name, content in files.items():
        if isinstance(content, np.ndarray):
            content = dat.encode(content, codes=content.itemsize == 1)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)  # Overwriting waits for the disk.
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def model(folder, body, *, formats=None, tensors=None, **options):
    files = {"graph.nnef": document(body, **options), "graph.quant": quant(**formats or {})}
    return save(folder, files | {f"{label}.dat": x for label, x in (tensors or {}).items()})


def graph(folder, body, **options):
    return read(model(folder, body, **options))


def outputs_of(graph, x):
    """The graph's outputs for one value of its first input."""
    found = real.evaluate(graph, {graph.inputs[0]: np.asarray(x, np.float64)[None]})
    return [values[0] for values in found.values()]


def tensor_file(shape, bits, item, body, parameters=b""):
    extents = [*shape, *[0] * (8 - len(shape))]
    header = struct.pack("<4B12I", 0x4E, 0xEF, 1, 0, len(body), len(shape), *extents, bits, item)
    return header + parameters.ljust(76, b"\0") + body


def summary(graph):
    """Everything in a graph, in a form that compares with ==."""
    with np.printoptions(threshold=1 << 30, floatmode="unique"):
        tensors = [
            (
                t.name,
                t.shape,
                t.constant,
                repr(t.format),
                None if t.data is None else t.data.tobytes(),
            )
            for t in graph.tensors.values()
        ]
    nodes = [(n.operation, n.inputs, n.output, n.spelling) for n in graph.nodes]
    return graph.name, graph.inputs, graph.outputs, tensors, nodes
