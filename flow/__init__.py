"""The public API: one function a command, and the two errors that they raise.

Each is imported when first used, so that the command line starts quickly.

May import: flow.commands, flow.files, flow.inputs, hw, quant, boards.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nnef_fpga.quant.errors import CheckError, InputError

if TYPE_CHECKING:
    from nnef_fpga.flow.commands.bitstream import bitstream
    from nnef_fpga.flow.commands.build import build
    from nnef_fpga.flow.commands.compare import compare
    from nnef_fpga.flow.commands.convert import convert
    from nnef_fpga.flow.commands.demo import demo
    from nnef_fpga.flow.commands.emulate import emulate
    from nnef_fpga.flow.commands.explore import explore
    from nnef_fpga.flow.commands.export import export
    from nnef_fpga.flow.commands.inspect import inspect
    from nnef_fpga.flow.commands.quantize import quantize
    from nnef_fpga.flow.commands.run import run
    from nnef_fpga.flow.commands.simulate import simulate, simulate_layers
    from nnef_fpga.flow.commands.synth import synth

__all__ = [
    "CheckError",
    "InputError",
    "bitstream",
    "build",
    "compare",
    "convert",
    "demo",
    "emulate",
    "explore",
    "export",
    "inspect",
    "quantize",
    "run",
    "simulate",
    "simulate_layers",
    "synth",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.commands.{name.removesuffix('_layers')}"), name)


def __dir__() -> list[str]:
    return __all__
