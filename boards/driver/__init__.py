"""The driver, which runs an accelerator on a PYNQ board. A build copies it as `nnef_driver`.

There it has Python 3.10, NumPy 1.21 and `pynq`, so its imports are relative. NumPy's default
integer has 32 bits on some boards, so every type is named.

May import: nothing.
"""

from .accelerator import Accelerator, Benchmark
from .codec import Codec, Port
from .fabric import SHELL_CELL
from .files import BITSTREAM, METADATA, TIMING, VECTORS, WEIGHTS, AcceleratorError
from .tensor import Tensor

__all__ = [
    "BITSTREAM",
    "METADATA",
    "SHELL_CELL",
    "TIMING",
    "VECTORS",
    "WEIGHTS",
    "Accelerator",
    "AcceleratorError",
    "Benchmark",
    "Codec",
    "Port",
    "Tensor",
]
