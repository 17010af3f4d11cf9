"""The user's samples and labels: reading them, checking them against a model, scoring results.

May import: flow, flow.files, quant, boards.
"""

from nnef_fpga.flow.inputs.arrays import InputWarning, Samples, sample_shape, save_arrays
from nnef_fpga.flow.inputs.labels import Truth, load_truth
from nnef_fpga.flow.inputs.pictures import PerChannel
from nnef_fpga.flow.inputs.samples import load_codes, load_reals, load_samples, to_reals
from nnef_fpga.flow.inputs.scores import accuracy

__all__ = [
    "InputWarning",
    "PerChannel",
    "Samples",
    "Truth",
    "accuracy",
    "load_codes",
    "load_reals",
    "load_samples",
    "load_truth",
    "sample_shape",
    "save_arrays",
    "to_reals",
]
