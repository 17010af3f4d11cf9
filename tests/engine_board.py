"""A shared engine's shell in Verilator, driven through its registers."""

import numpy as np

from nnef_fpga.hw.shared.movers.bursts import ALIGNMENT
from nnef_fpga.hw.shared.movers.control import EngineRegister
from nnef_fpga.hw.shared.movers.rtl import generate
from nnef_fpga.hw.shell.registers import Register
from nnef_fpga.hw.shell.transport import TransferRegister
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.harness import Harness

BUSY, RESETTING, READ_ERROR, WRITE_ERROR = 1, 2, 4, 8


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


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)
