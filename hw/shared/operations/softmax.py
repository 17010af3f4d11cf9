"""A softmax, which a `Load` computes."""

from dataclasses import dataclass, replace
from typing import Final

from nnef_fpga.hw.shared.fitting import Fitted
from nnef_fpga.hw.shared.operations.kernels import Site
from nnef_fpga.hw.shared.operations.operation import Kernel, Operation, Refused, Tensor
from nnef_fpga.hw.shared.passes import Matrix
from nnef_fpga.hw.shared.stages.meaning import softmax_setup
from nnef_fpga.hw.shared.stages.softmax import word_cycles
from nnef_fpga.quant import network as net
from nnef_fpga.quant.network import IntegerNetwork, Ints

MOST_SOFTMAX_LANES: Final = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedSoftmax(Operation):
    """Its input is stored in `scratch`, and loaded as its result after the constant `setup`.

    All three have each pixel's words side by side. Its kernel only says how long that takes.
    """

    setup: Tensor


def has_inner_softmax(network: IntegerNetwork) -> bool:
    """Whether products follow a softmax. One at the end is cheaper after the engine than in it."""
    later: set[str] = set()
    for layer in network.layers:
        follows = any(stream.name in later for stream in layer.inputs)
        if follows and isinstance(layer, net.Conv | net.MatMul):
            return True
        if follows or isinstance(layer, net.Softmax):
            later.add(layer.name)
    return False


def loaded_softmax(site: Site, layer: net.Softmax) -> tuple[LoadedSoftmax, Ints]:
    """The operation, and the bytes of its `setup`."""
    engine = site.engine
    if not engine.softmax_lanes:
        raise Refused("the engine has no Softmax operation")
    words = softmax_setup(engine, layer)
    setup = Tensor(layer.name, 1, len(words), engine.lanes, 1)
    kernel = Kernel(lambda block: [], word_cycles(engine) + 1, Matrix.KEPT)
    plain = site.operation(site.each_pixel(kernel), lambda: Fitted([]))
    plain = replace(plain, scratch=replace(site.inputs[0]), divisible=False)
    return LoadedSoftmax(**vars(plain), setup=setup), words[None].astype(int)
