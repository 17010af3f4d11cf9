"""Chooses the engine for a network and a budget."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import inf
from typing import Any

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.plan import UNITS, Budget
from nnef_fpga.hw.shared.compiler.partition import Partition
from nnef_fpga.hw.shared.compiler.timing import Ddr
from nnef_fpga.hw.shared.config import ADDRESS_BITS, Engine
from nnef_fpga.hw.shared.movers.cost import engine_resources
from nnef_fpga.hw.shared.operations.lowering import Lowered, lower
from nnef_fpga.hw.shared.operations.refusals import ablest_engine, unsupported
from nnef_fpga.hw.shared.operations.tiles import effort
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork, MatMul, Multiply

_MEMORIES = sorted(
    {words << shift for words in (1024, 1536, 1792) for shift in range(ADDRESS_BITS - 10)}
    - {1536, 1792, 3072, 3584, 7168}
    | {1 << ADDRESS_BITS}
)
"""Sizes whose banks are a few whole block RAMs, each a power of two deep."""
_QUEUES = [512 << shift for shift in range(6)]
_WORTH_MORE = 0.97
"""A larger engine must bring the latency below this share."""
_ESTIMATE_ERROR = 1.05
_LOGIC_ERROR = 1.02
"""A faster softmax must leave room for the error of the cost models."""


def choose_engine(
    network: IntegerNetwork,
    budget: Budget,
    ddr: Ddr,
    *,
    port_bytes: int,
    cycles: float | None = None,
) -> Engine:
    """The fastest that fits, or else the smallest whose latency is estimated within `cycles`.

    `port_bytes` is the width of the processor's ports. Raises InputError if no engine fits, or if
    none can run the network.
    """
    ablest = ablest_engine(network)
    one_slope = unsupported(network, ablest.model_copy(update={"slopes": 1}))
    needs = {
        "products": any(isinstance(layer, Multiply) for layer in network.layers),
        "slopes": 1 + (one_slope != unsupported(network)),
        "transposes": any(isinstance(each, MatMul) and each.transposed for each in network.layers),
        "softmax_lanes": ablest.softmax_lanes,
    }
    arrays = list(_arrays(ddr, port_bytes, needs))
    fitting = [engine for array in arrays if (engine := _with_dsps(array, budget))]
    if not fitting:
        least = engine_resources(_with_dsps(arrays[0], budget, must_fit=False) or arrays[0])
        short = [f"{getattr(least, key):,.0f} {UNITS[key]}" for key in _beyond(least, budget)]
        raise InputError(f"The smallest shared engine needs {', '.join(short)}. Raise the budget.")
    timed: dict[Engine, float] = {}
    refusal = None
    for array in fitting if cycles else reversed(fitting):
        try:
            lowered = lower(network, array)
            engine = _with_memories(array, budget, lowered)
            if _least_cycles(engine, lowered) * _WORTH_MORE < min(timed.values(), default=inf):
                timed[engine] = Partition(lowered, engine, ddr).cycles()
        except InputError as error:
            refusal = refusal or error
        if cycles and timed and min(timed.values()) * _ESTIMATE_ERROR <= cycles:
            return min(timed, key=timed.__getitem__)
    if refusal and not timed:
        raise refusal
    good = [engine for engine in timed if timed[engine] * _WORTH_MORE <= min(timed.values())]
    return min(good, key=lambda engine: engine.rows * engine.lanes)


def _arrays(ddr: Ddr, port_bytes: int, needs: dict[str, Any]) -> Iterator[Engine]:
    """From the smallest, with the least memory and no more ports than DDR can fill."""
    for lanes, slots in product((8, 16, 32), (1, 2, 3)):
        width = min(port_bytes, lanes)
        ports = ceil_div(int(min(ddr.bytes_per_cycle, lanes)), width)
        fields = {"lanes": lanes, "slots": slots, "port_bytes": width, "memory_words": _MEMORIES[0]}
        yield Engine.model_validate(fields | needs | {"ports": 4 if ports > 2 else max(ports, 1)})


def _beyond(taken: Resources, budget: Budget) -> list[str]:
    return [key for key, limit in budget.limits.items() if getattr(taken, key) > limit]


def _grown(engine: Engine, budget: Budget, field: str, sizes: list[int]) -> Engine:
    """With the last of these sizes that fits, if any does."""
    larger = (engine.model_copy(update={field: size}) for size in reversed(sizes))
    return next((each for each in larger if not _beyond(engine_resources(each), budget)), engine)


def _with_dsps(array: Engine, budget: Budget, must_fit: bool = True) -> Engine | None:
    spare = budget.dsp - engine_resources(array).dsp
    rows = min(max(spare, 0) // (array.lanes // 2), array.rows)
    engine = array.model_copy(update={"dsp_rows": rows})
    taken = engine_resources(engine)
    padded = replace(taken, lut=taken.lut * _LOGIC_ERROR, carry4=taken.carry4 * _LOGIC_ERROR)
    if engine.softmax_lanes > 1 and _beyond(padded, budget):
        slower = array.model_copy(update={"softmax_lanes": array.softmax_lanes // 2})
        return _with_dsps(slower, budget, must_fit)
    return None if must_fit and _beyond(engine_resources(engine), budget) else engine


def _with_memories(engine: Engine, budget: Budget, lowered: Lowered) -> Engine:
    """Activations come first, up to what holds any operation's tensors twice over."""
    operations = lowered.operations
    enough = 2 * max(sum(t.whole.words for t in (*o.inputs, o.output)) for o in operations)
    sizes = [size for n, size in enumerate(_MEMORIES) if not n or _MEMORIES[n - 1] < enough]
    in_bram = _grown(engine, budget, "memory_words", sizes)
    uram = engine.model_copy(update={"memory": "uram"})
    deep = [size for size in _MEMORIES if size % (1 << 14) == 0 and size < enough + (1 << 14)]
    in_uram = _grown(uram, budget, "memory_words", deep)
    engine = in_uram if in_uram.memory_words >= max(in_bram.memory_words, 1 << 14) else in_bram
    # Large tiles fetch their weights less often, which matters where a matrix is large.
    if engine.lanes > 16:
        engine = _grown(engine, budget, "tile_pixels", [1024])
    return _grown(
        engine, budget, "queue_words", [n for n in _QUEUES if 4 * n <= engine.memory_words]
    )


def _least_cycles(engine: Engine, lowered: Lowered) -> float:
    return sum(effort(engine, o.sweeps, o.output.blocks).cycles for o in lowered.operations)
