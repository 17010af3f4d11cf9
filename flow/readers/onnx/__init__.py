"""Reads ONNX: float, QDQ, ONNX Runtime's QLinear operators, and Brevitas's QONNX.

`storage` opens the file and its tensors, by `skimming` if no weights are wanted, and `walk` visits
the nodes. `operators` is the table of rules, each a function of a `node.Node`; the other modules
hold them, a family each.

May import: flow, flow.nnef.files, flow.nnef.meaning, flow.readers, quant.
"""

from nnef_fpga.flow.readers.onnx.operators import FAMILIES, OPERATORS
from nnef_fpga.flow.readers.onnx.walk import read

__all__ = ["FAMILIES", "OPERATORS", "read"]
