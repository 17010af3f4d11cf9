"""Reads TensorFlow Lite (LiteRT) models with their published schema.

Each tensor keeps its name, shape and layout. An operator on images is a transpose to channels
first, NNEF's operation, and a transpose back. The lowering folds those into its indices at no cost.

May import: flow.nnef.files, flow.readers, quant.
"""

from nnef_fpga.flow.readers.tflite.walk import FAMILIES, OPERATORS, read, tensor_names

__all__ = ["FAMILIES", "OPERATORS", "read", "tensor_names"]
