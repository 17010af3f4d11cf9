from dataclasses import replace

import numpy as np
import pytest
from amaranth.sim import Simulator

from nnef_fpga.hw.shared import cycles
from nnef_fpga.hw.shared.compute.unit import ComputeUnit
from nnef_fpga.hw.shared.config import BANKS, READ_CYCLES, Engine
from nnef_fpga.hw.shared.instructions import COMPUTE, Axis, Compute, encode
from nnef_fpga.hw.shared.meaning import ComputeModel
from nnef_fpga.hw.shared.passes import OUTSIDE, Mode, Pass, Rescale, Tap, encode_pass

SOURCES = 256
"""Words that the programs read. They write beyond those, each word once."""
TILE = 32


def extreme(rng, shape):
    """Bytes, often all at the ends of their range, where a packed sum would overflow."""
    choices = [np.arange(-128, 128)] * 3 + [[-128], [127], [-128, 127, -1]]
    return rng.choice(choices[rng.integers(len(choices))], shape)


def random_rescale(rng, engine, bits):
    """For accumulators of about so many bits, most of which give neither clamp."""
    shift = int(rng.integers(20, min(26 + bits, 52)))
    reach = 1 << (shift + 7 - min(bits, 25))

    def line():
        return int(rng.integers(-reach, reach)), int(rng.integers(-(1 << 39), 1 << 39)) >> max(
            34 - shift, 0
        )

    ends = rng.choice([0, 1, 90, 127, 200, 255, 255, 255], 2).tolist()
    bias = int(rng.integers(-(1 << bits), 1 << bits)) // 2
    lower = line() if engine.slopes == 2 else None
    return Rescale(bias, *line(), shift, int(rng.integers(256)), *ends, lower)


def random_taps(rng, count):
    offsets = rng.permutation(BANKS)[:count] + BANKS * rng.integers(8, size=count)
    if rng.random() < 0.2:
        offsets[0] = offsets[-1]
    rows = rng.choice([0, 1, 1, 2, 2, 2, OUTSIDE], count)
    return tuple(
        Tap(int(n), int(row), int(rng.integers(3))) for n, row in zip(offsets, rows, strict=True)
    )


def random_passes(rng, engine, modes):
    """Each writes, so that every accumulator shows."""
    narrow = Mode.PRODUCT in modes or Mode.LARGEST in modes
    bits = 8 if narrow else 15
    for index, mode in enumerate(modes):
        taps = random_taps(rng, int(rng.choice([engine.slots, rng.integers(engine.slots) + 1])))
        shape = (len(taps), engine.lanes, engine.lanes)
        weights = extreme(rng, shape[: rng.choice([2, 3, 3])])
        if narrow:
            weights = rng.integers(-1, 2, shape[:2])
        bits += {Mode.UP: 8, Mode.PRODUCT: 6}.get(mode, 0)
        rescales = [random_rescale(rng, engine, bits) for _ in range(engine.lanes)]
        yield Pass(
            taps=taps,
            mode=mode,
            weights=weights if not index or rng.random() < 0.7 else None,
            rescales=rescales if not index or rng.random() < 0.7 else None,
            target=index * TILE if rng.random() < 0.9 else None,
        )


def random_program(rng, engine, count):
    sequences = [[Mode.ADD, Mode.ADD], [Mode.UP, Mode.DOWN], [Mode.UP, Mode.UP], [Mode.LARGEST] * 3]
    sequences += [[Mode.PRODUCT, Mode.ADD]] * engine.products
    program = []
    for index in range(count):
        passes = list(random_passes(rng, engine, [Mode.FIRST, *sequences[index % len(sequences)]]))
        if index == 2:
            passes[1] = replace(passes[1], tables=rng.integers(256, size=(256, engine.lanes)))
        height, width = (int(rng.integers(1, most + 1)) for most in (4, 8))
        rows, columns = (
            Axis(
                count=extent,
                source_step=int(rng.integers(-4, 9)),
                target_step=step,
                stride=int(rng.integers(3)),
                low=int(rng.integers(2)),
                high=int(rng.integers(2, 3 * extent + 3)),
            )
            for extent, step in ((height, width), (width, 1))
        )
        instruction = Compute(
            passes=len(passes),
            source=int(rng.integers(48, 128)),
            target=SOURCES + index * 4 * TILE,
            rows=rows,
            columns=columns,
            fill=int(rng.integers(256)),
            unsigned=bool(rng.integers(2)),
            lookup=index > 2 and bool(rng.integers(2)),
        )
        program.append((instruction, passes))
    return program


def predicted_finishes(engine, program):
    start, pixels, finishes = -1, 0, []
    for instruction, passes in program:
        for step in passes:
            has = {part: getattr(step, part) is not None for part in ("weights", "rescales")}
            setup = cycles.setup_cycles(engine, **has)
            if step.tables is not None:
                setup = max(setup, pixels + cycles.FINISH_CYCLES) + len(step.tables)
            start += max(setup, pixels and cycles.walk_cycles(pixels))
            pixels = instruction.pixels
        finishes.append(start + pixels + cycles.FINISH_CYCLES)
    return finishes


def simulate(engine, program, memory, rng, stalls):
    """Changes `memory`, and gives the cycle in which each instruction finished."""
    unit = ComputeUnit(engine)
    words = np.concatenate([encode_pass(engine, p) for _, passes in program for p in passes])
    queues = [
        (unit.instructions, [encode(instruction) for instruction, _ in program]),
        (unit.parameters, [word.tobytes() for word in words]),
    ]
    finishes = []

    async def bench(ctx):
        answers = [[0] * BANKS] * READ_CYCLES
        offered = [False] * len(queues)
        for cycle in range(20_000):
            for index, (port, queue) in enumerate(queues):
                offered[index] = bool(queue) and (offered[index] or rng.random() >= stalls)
                given = queue[0] if offered[index] else rng.bytes(COMPUTE.size // 8)
                payload = port.payload.as_value() if port is unit.instructions else port.payload
                ctx.set(payload, int.from_bytes(given, "little"))
                ctx.set(port.valid, offered[index])
            for index, (port, queue) in enumerate(queues):
                if offered[index] and ctx.get(port.ready):
                    offered[index] = False
                    del queue[0]
            for port, word in zip(unit.reads, answers.pop(0), strict=True):
                ctx.set(port.data, word)
            answers.append(
                [
                    int.from_bytes(memory[ctx.get(port.addr) * BANKS + bank].tobytes(), "little")
                    if ctx.get(port.en)
                    else 0
                    for bank, port in enumerate(unit.reads)
                ]
            )
            if ctx.get(unit.write.en):
                word = ctx.get(unit.write.data).to_bytes(engine.lanes, "little")
                memory[ctx.get(unit.write.addr)] = list(word)
            finishes.extend([cycle] * ctx.get(unit.finished))
            if len(finishes) == len(program):
                return
            await ctx.tick()

    simulator = Simulator(unit)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return finishes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "stalls"),
    [
        ({"lanes": 2, "slots": 3, "dsp_rows": 3, "slopes": 2, "products": True}, 0),
        ({"lanes": 2, "slots": 1, "dsp_rows": 0}, 0.3),
        ({"lanes": 4, "slots": 2, "dsp_rows": 8}, 0),
    ],
)
def test_the_unit_equals_its_model_in_the_cycles_that_it_states(size, stalls):
    rng = np.random.default_rng(list(map(int, size.values())))
    engine = Engine(tile_pixels=TILE, **size)
    program = random_program(rng, engine, 6)
    memory = np.zeros((SOURCES + len(program) * 4 * TILE, engine.lanes), np.uint8)
    for start in range(0, SOURCES, 32):
        memory[start : start + 32] = extreme(rng, (32, engine.lanes)) % 256
    expected, model = memory.copy(), ComputeModel(engine)
    for instruction, passes in program:
        model.run(instruction, passes, expected)
    assert len(np.unique(expected[SOURCES:])) > 50

    finishes = simulate(engine, program, memory, rng, stalls)

    assert np.argwhere(memory != expected).tolist() == []
    assert len(finishes) == len(program)
    if not stalls:
        assert finishes == predicted_finishes(engine, program)
