"""A shared engine's shell in Verilator, driven through its registers."""

from functools import cache

import numpy as np
from random_layers import pick
from shared_networks import draw_engine

from nnef_fpga.hw.shared.movers.bursts import ALIGNMENT
from nnef_fpga.hw.shared.movers.control import EngineRegister
from nnef_fpga.hw.shared.movers.rtl import generate
from nnef_fpga.hw.shell.registers import Register
from nnef_fpga.hw.shell.transport import TransferRegister
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.harness import Harness

BUSY, RESETTING, READ_ERROR, WRITE_ERROR = 1, 2, 4, 8
FIRST_SEED = 11
"""Its engine and the next are small, so they compile soon."""


class EngineBoard:
    """Its buffers start just below a multiple of 4 KB, and on an UltraScale+ above 4 GB."""

    def __init__(self, engine, bus):
        self.engine = engine
        files, self.design_hash = generate(engine, bus)
        self._library = verilator.engine_library(files, lambda _: None, long_run=False)
        first = (0x8_0000_0000 if bus == "axi4" else 0) + 0x1000_0000 - ALIGNMENT
        self._addresses = [first + (number << 27) for number in range(3)]

    def power_up(self, seed=0, *, stall=0.0, bytes_per_cycle=14, latency_cycles=40):
        self.harness = Harness(self._library, ".", seed)
        self.harness.stall(ddr=stall)
        self.harness.set_ddr(
            bytes_per_cycle=bytes_per_cycle, latency_cycles=latency_cycles, shared=True
        )

    def start(self, image, sources, results):
        """The hardware works on these arrays in place. The last two have a row for each frame."""
        write = self.harness.write
        registers = Register.WEIGHTS, TransferRegister.SOURCE, TransferRegister.RESULT
        for register, address, array in zip(
            registers, self._addresses, (image, sources, results), strict=True
        ):
            self.harness.map(address, array)
            write(register, address % 2**32)
            write(register + 4, address >> 32)
        write(EngineRegister.SOURCE_STRIDE, sources[0].nbytes)
        write(EngineRegister.RESULT_STRIDE, results[0].nbytes)
        write(Register.FRAMES, len(sources))
        write(Register.CONTROL, 1)
        write(TransferRegister.CONTROL, 1)

    def wait(self, bit=BUSY, cycles=2_000_000):
        """The transfer's status, once `bit` is clear."""
        for _ in range(cycles // 100):
            if not (status := self.harness.read(TransferRegister.STATUS)) & bit:
                return status
            self.harness.run(100)
        raise TimeoutError(f"the status stays {status:#x}")

    def predict(self, compiled, frames, rng):
        """The outputs of a compiled network, for one frame of each input. Buffers start random."""
        image = np.append(
            np.frombuffer(compiled.image, np.uint8), noise(rng, compiled.scratch_bytes)
        )
        results = noise(rng, 1, compiled.output_bytes)
        self.start(image, compiled.pack(frames)[None], results)
        assert self.wait(cycles=50 * compiled.latency_cycles) == 0
        return compiled.unpack(results[0])

    def reset(self):
        for register in (Register.CONTROL, TransferRegister.CONTROL):
            self.harness.write(register, 2)
            assert self.wait(RESETTING) == 0


@cache
def drawn_board(seed):
    """Few of its rows are in LUTs, which are slow to compile."""
    rng = np.random.default_rng(seed)
    engine, bus = draw_engine(rng), pick(rng, ["axi3", "axi4"])
    drawn = {
        "dsp_rows": engine.rows - int(rng.integers(4)),
        "slopes": pick(rng, [1, 2]),
        "memory": pick(rng, ["bram", "uram"]),
        "queue_words": pick(rng, [16, 512, 1536]),
        "ports": pick(rng, [1, 2, 4]),
        "port_bytes": pick(rng, [8, 16]) if bus == "axi4" and engine.lanes > 8 else 8,
    }
    return EngineBoard(engine.model_copy(update=drawn), bus)


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)
