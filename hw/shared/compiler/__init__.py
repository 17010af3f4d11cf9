"""The shared engine's compiler, with the printer, the interpreter and the timing of its programs.

It starts from the operations of `hw.shared.operations`.
`partition` fuses those into `groups` and cuts them to fit the chip, and `buffers` gives addresses.
The `writer` makes tiles and their `parameters`, and the `assembler` adds the waits between units.
`sizing` chooses the engine itself.

May import: hw, hw.shared, hw.shared.movers, hw.shared.operations, hw.shared.stages, quant.
"""

from nnef_fpga.hw.shared.compiler.compile import compile_network, estimate_cycles
from nnef_fpga.hw.shared.compiler.interpreter import interpret
from nnef_fpga.hw.shared.compiler.printer import listing
from nnef_fpga.hw.shared.compiler.program import Compiled, LayerProfile, Port, Program
from nnef_fpga.hw.shared.compiler.sizing import choose_engine
from nnef_fpga.hw.shared.compiler.timing import Ddr
from nnef_fpga.hw.shared.operations.refusals import unsupported

__all__ = [
    "Compiled",
    "Ddr",
    "LayerProfile",
    "Port",
    "Program",
    "choose_engine",
    "compile_network",
    "estimate_cycles",
    "interpret",
    "listing",
    "unsupported",
]
