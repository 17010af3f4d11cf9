"""Reading and writing NNEF 1.0.5.

May import: flow, flow.nnef.files, flow.nnef.meaning, flow.nnef.syntax, quant.
"""

from nnef_fpga.flow.nnef.reader import model_files, read, read_files
from nnef_fpga.flow.nnef.writer import write_files

__all__ = ["model_files", "read", "read_files", "write_files"]
