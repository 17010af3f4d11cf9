"""Every file format behind one interface, and what the readers of TFLite and ONNX share.

A format is a module with `read(path, shapes, data) -> Graph`. It walks the nodes and calls
`builder.Builder.convert` with a rule for each. Rules are written with `ops`, `windows`, `resizing`
and `formulas`, which have NumPy's conventions and emit NNEF's primitives. Nothing after `read`
knows which format a model came in.

May import: flow, flow.files, flow.nnef, flow.nnef.files, flow.nnef.meaning, flow.readers.onnx,
flow.readers.tflite, quant.
"""

from nnef_fpga.flow.readers.choice import Shapes, read, source_format, stored
from nnef_fpga.flow.readers.streaming import States, state_notes

__all__ = ["Shapes", "States", "read", "source_format", "state_notes", "stored"]
