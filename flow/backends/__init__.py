"""The back ends: each turns a planned design into files, and runs them against the reference.

May import: flow, flow.folder, flow.inputs, flow.files, sim, hw, quant, boards.
"""

from collections.abc import Mapping

from nnef_fpga.flow.backends.backend import Backend
from nnef_fpga.flow.backends.hls import Hls4ml
from nnef_fpga.flow.backends.verilog import Verilog
from nnef_fpga.flow.folder.summary import BackendName

BACKENDS: Mapping[BackendName, Backend] = {"amaranth": Verilog(), "hls4ml": Hls4ml()}
"""By the name that `--backend` takes and `summary.json` stores."""
