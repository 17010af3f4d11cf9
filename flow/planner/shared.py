"""Plans a design with a shared engine: the engine's size, and the tail for what it cannot run."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil, inf

from pydantic import ValidationError

from nnef_fpga.flow import planner
from nnef_fpga.flow.planner.search import SLOWEST_CYCLES
from nnef_fpga.flow.target import Target
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.mixed import stage
from nnef_fpga.hw.mixed.design import SOFTMAX_UNIT, SharedDesign, engine_of, tail_resources
from nnef_fpga.hw.mixed.softmax import LoadedSoftmax
from nnef_fpga.hw.mixed.split import Split, products, split, weight_count, with_spare_lanes
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, Budget, Plan
from nnef_fpga.hw.shared import compiler
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.movers.cost import engine_resources
from nnef_fpga.hw.shell.transport import transport_resources
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.network import IntegerNetwork

TRY_LAYERS = " One block a layer may take it: pass --architecture layers."

_PORT_BYTES = {"zynq-7000": 8, "zynq-ultrascale+": 16}
_WIDEST_WORD_BYTES = 32
_TAIL_TRIALS = ((1 / 8, 1 / 8), (1 / 2, 1 / 8), (2, 1 / 8), (8, 1 / 4), (1000, 1 / 2))
"""The time for a tail's blocks, as a share of the body's, and their share of the budget."""
_BRIEF_CYCLES = 50_000
"""A softmax this quick always goes to the unit, which keeps the design fit for `--reuse`."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """An engine and a tail that fit, before the program is written. `cycles` is an estimate."""

    network: IntegerNetwork
    target: Target
    parts: Split
    engine: Engine
    blocks: Design | None
    softmax: LoadedSoftmax | None
    softmax_unit: bool
    cycles: int

    def compiled(self, until: tuple[str, ...]) -> SharedDesign:
        target, body = self.target, self.parts.body
        ddr = target.board.ddr.shared_at(target.clock_mhz)
        handed = [body.outputs[-1].stream.name] if self.parts.tail else []
        plan = Plan(
            board=target.board.name,
            clock_mhz=target.clock_mhz,
            toolchain=target.toolchain,
            budget=target.budget,
            until=until,
            architecture="shared",
            engine=self.engine.model_dump() | {SOFTMAX_UNIT: self.softmax_unit},
            layers=self.blocks.plan.layers if self.blocks else {},
        )
        program = compiler.compile_network(body, self.engine, ddr, pixel_major=handed)
        design = SharedDesign(
            self.network, self.parts, program, plan, ddr, self.blocks, self.softmax
        )
        if self.parts.tail and design.result_bytes > stage.MOST_BYTES:
            raise InputError(
                f"{handed[0]} and the outputs take {design.result_bytes:,} bytes, but the layers "
                f"after a shared engine reach {stage.MOST_BYTES:,}. Stop earlier with --until."
            )
        return design


def least_cycles(network: IntegerNetwork, target: Target) -> float:
    """No engine within the budget is faster. This takes no time, unlike a sketch."""
    ddr = target.board.ddr.shared_at(target.clock_mhz)
    most = most_multipliers(target.budget)
    return max(products(network) / max(most, 1), weight_count(network) / ddr.bytes_per_cycle)


def most_multipliers(budget: Budget) -> int:
    """Of the largest array that fits, with the least of all else."""
    sizes = []
    for lanes, slots in product((8, 16, _WIDEST_WORD_BYTES), (1, 2, 3)):
        bare = Engine.model_validate({"lanes": lanes, "slots": slots, "memory_words": 1024})
        rows = max(budget.dsp - engine_resources(bare).dsp, 0) // (lanes // 2)
        engine = bare.model_copy(update={"dsp_rows": min(rows, bare.rows)})
        if not planner.excess(engine_resources(engine), budget):
            sizes.append(engine.rows * lanes)
    return max(sizes, default=0)


def sketch(
    network: IntegerNetwork, target: Target, cycles: int | None = None, *, to_beat: float = inf
) -> Sketch:
    """The fastest engine that fits; with `cycles`, the smallest that takes no longer.

    No blocks are planned for a tail if the engine alone takes `to_beat` cycles.
    """
    parts = _split(network, compiler.unsupported(network))
    ddr = target.board.ddr.shared_at(target.clock_mhz)

    def choose(taken: Resources, cycles: float | None) -> tuple[Engine, int]:
        room = _less(target.budget, taken)
        width = _PORT_BYTES[target.board.family]
        engine = compiler.choose_engine(parts.body, room, ddr, port_bytes=width, cycles=cycles)
        return engine, compiler.estimate_cycles(parts.body, engine, ddr)

    if not parts.tail:
        engine, spent = choose(Resources(), cycles)
        return Sketch(network, target, parts, engine, None, None, False, spent)
    softmax = LoadedSoftmax.of(parts.tail)
    tail_cycles = softmax.cycles(_pixel_bytes(parts, _WIDEST_WORD_BYTES)) if softmax else 0
    engine, spent = choose(tail_resources(None, True), cycles and max(cycles - tail_cycles, 1))
    if softmax and tail_cycles <= min(
        max(_BRIEF_CYCLES, spent / 4), (cycles or SLOWEST_CYCLES) / 2
    ):
        return Sketch(network, target, parts, engine, None, softmax, True, spent + tail_cycles)

    if spent >= to_beat:
        raise InputError(f"A shared engine would take {spent:,} cycles, which is no gain.")

    # The tail's input is as wide as the engine's words, which depend on what the tail leaves.
    blocks, lanes = _blocks(parts, engine.lanes, target, spent), engine.lanes
    tail_cycles = blocks.estimate.latency_cycles
    engine, spent = choose(tail_resources(blocks, False), cycles and max(cycles - tail_cycles, 1))
    if _pixel_bytes(parts, lanes) != _pixel_bytes(parts, engine.lanes):
        left = _less(
            target.budget, engine_resources(engine) + stage.RESOURCES - transport_resources()
        )
        pace = blocks.estimate.interval_cycles
        blocks = _planned(parts, engine.lanes, replace(target, budget=left), pace)
    spent += blocks.estimate.latency_cycles
    return Sketch(network, target, parts, engine, blocks, None, False, spent)


def edited(network: IntegerNetwork, target: Target, given: Plan) -> Sketch:
    """With the engine and the tail of `given`, which are checked."""
    for field, plain in ("input_pixels", 1), ("strip_width", None), ("port_bits", PLAIN_PORT_BITS):
        if getattr(given, field) != plain:
            raise InputError(f"The plan's entry {field} is not for a shared engine. Leave it out.")
    engine, unit = _engine(given, target), bool(given.engine.get(SOFTMAX_UNIT))
    lacking = compiler.unsupported(network, engine)
    parts, blocks, softmax = _split(network, lacking), None, None
    if given.layers and (unit or not parts.tail):
        raise InputError(
            f"The design has blocks after its engine, for {', '.join(given.layers)}, and this "
            "model has no work for them. Plan a new design."
        )
    if parts.tail and given.layers:
        blocks = _planned(parts, engine.lanes, target, None, given)
    elif parts.tail and not (unit and (softmax := LoadedSoftmax.of(parts.tail))):
        raise InputError(f"{_named(network, lacking, 'This')} Plan a new design for the model.")
    taken = engine_resources(engine) + tail_resources(blocks, unit)
    if excess := planner.excess(taken, target.budget):
        raise InputError(f"The plan needs {excess}. Make its engine smaller, or raise --budget.")
    return Sketch(network, target, parts, engine, blocks, softmax, unit, 0)


def _engine(given: Plan, target: Target) -> Engine:
    if not given.engine:
        raise InputError(
            "The plan's architecture is shared, but it has no engine. For a plan with one, build "
            "with --architecture shared and without --plan."
        )
    try:
        engine = engine_of(given)
    except ValidationError as error:
        fault = error.errors()[0]
        entry = ".".join(map(str, ("engine", *fault["loc"])))
        raise InputError(f"The plan's entry {entry} cannot be built: {fault['msg']}.") from None
    most = min(_PORT_BYTES[target.board.family], engine.lanes)
    if engine.port_bytes > most:
        raise InputError(
            f"The plan's entry engine.port_bytes is {engine.port_bytes}, but the board's ports and "
            f"the engine's lanes allow {most}."
        )
    return engine


def _split(network: IntegerNetwork, lacking: dict[str, str]) -> Split:
    """A tail is for a model's last steps. It may not take most of the work."""
    if not network.layers:
        raise InputError("The model computes nothing, so a shared engine has no work." + TRY_LAYERS)
    parts = split(network, lacking)
    if parts is None or (parts.tail and products(parts.tail) > products(parts.body)):
        wide = any(layer.output.bits > 8 and layer.name in lacking for layer in network.layers)
        advice = ' A float model keeps to 8 bits with "nnef-fpga quantize --bits 8".' * wide
        raise InputError(_named(network, lacking, "A") + advice + TRY_LAYERS)
    return parts


def _named(network: IntegerNetwork, lacking: dict[str, str], article: str) -> str:
    layers = [layer for layer in network.layers if layer.name in lacking]
    first, more = layers[0], len(layers) - 1
    return (
        f"{article} shared engine cannot run {first.name} ({type(first).__name__}): "
        f"{lacking[first.name].rstrip('.')}." + f" Nor can it run {more} more." * bool(more)
    )


def _pixel_bytes(parts: Split, lanes: int) -> int:
    return ceil(parts.body.outputs[-1].stream.channels / lanes) * lanes


def _blocks(parts: Split, lanes: int, target: Target, body_cycles: int) -> Design:
    """As small as they can be while they add little to the body's time."""
    for time, share in _TAIL_TRIALS:
        limits = {key: int(most * share) for key, most in target.budget if most is not None}
        try:
            room = replace(target, budget=Budget(**limits))
            return _planned(parts, lanes, room, ceil(body_cycles * time))
        except InputError as error:
            refusal = error
    assert parts.tail
    raise InputError(
        f"The layers from {parts.tail.layers[0].name} on need blocks of their own after a shared "
        f"engine, and half of the budget is too little for them. {refusal}"
    )


def _planned(
    parts: Split, lanes: int, target: Target, cycles: int | None, given: Plan | None = None
) -> Design:
    assert parts.tail
    design = planner.plan(
        with_spare_lanes(parts.tail, _pixel_bytes(parts, lanes)),
        target.board,
        budget=target.budget,
        clock_mhz=target.clock_mhz,
        fps=cycles and target.clock_mhz * 1e6 / (cycles + 0.5),
        given=given,
    )
    if design.strips or design.estimate.ddr_bytes:
        raise InputError("Blocks after a shared engine can have no strips and no weights in DDR.")
    return design


def _less(budget: Budget, taken: Resources) -> Budget:
    left = {key: most - getattr(taken, key) for key, most in budget.limits.items()}
    return Budget(**{k.removesuffix("_sites"): max(int(n), 0) for k, n in left.items()})
