"""Runs under cocotb, started by test_shell.py: cocotbext-axi is the processor and its DDR.

Its slaves themselves fail a burst that crosses 4 KB or has WLAST in the wrong place.
"""

import logging
import random

import cocotb
import numpy as np
from block_bench import random_codes
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext import axi
from hand_design import port_of, tangle

from nnef_fpga.hw.shell.registers import IDENTITY, Register
from nnef_fpga.hw.shell.transport import TransferRegister as Transfer
from nnef_fpga.quant.reference import evaluate

AXI3 = cocotb.plusargs["bus"] == "axi3"
# Each starts one burst before a 4 KB boundary. With AXI4, that is also a multiple of 4 GB.
WEIGHTS, SOURCE, RESULT = (n * (1 << 29 if AXI3 else 25 << 32) - 128 for n in (2, 5, 7))
START, RESET = 1, 2
BUSY, RESETTING, READ_ERROR, WRITE_ERROR = 1, 2, 4, 8
HELD = {
    "m_axi_ar": ("addr", "len"),
    "m_axi_aw": ("addr", "len"),
    "m_axi_w": ("data", "last"),
    "s_axi_r": ("data",),
    "s_axi_b": (),
}


def pauses(seed):
    rng = random.Random(seed)
    while True:
        odds = rng.choice([0, 0, 0.3, 0.9])
        yield from (rng.random() < odds for _ in range(rng.randint(3, 40)))


class Buffer:
    """`strays` lists the accesses outside it, and `broken` is the offset at which one fails."""

    def __init__(self, start, content=b""):
        self.start, self.content, self.broken, self.strays = start, bytearray(content), None, []

    def _locate(self, address, length):
        at = address - self.start
        if not 0 <= at <= len(self.content) - length:
            self.strays.append(address)
        elif at != self.broken:
            return slice(at, at + length)
        raise OSError(f"nothing at {address:#x}")

    async def read(self, address, length):
        return self.content[self._locate(address, length)]

    async def write(self, address, data):
        self.content[self._locate(address, len(data))] = data


class Host:
    def __init__(self, dut):
        self.ps, self.network = dut.ps, tangle()[0]
        self.weights = Buffer(WEIGHTS, bytes.fromhex(cocotb.plusargs["weights"]))
        self.source, self.result = Buffer(SOURCE), Buffer(RESULT)
        self.rng = np.random.default_rng(0)
        self.cycle = self.unanswered = self.last_response = 0

    async def start(self):
        ps = self.ps
        logging.getLogger(f"cocotb.{ps._name}").setLevel(logging.ERROR)
        ps.aresetn.value = 0
        ps.s_axi_awvalid.value = ps.s_axi_wvalid.value = ps.s_axi_arvalid.value = 0
        Clock(ps.aclk, 10).start()
        await ClockCycles(ps.aclk, 8)

        def attach(model, bus, prefix, **options):
            wires = bus.from_prefix(ps, prefix)
            return model(wires, ps.aclk, ps.aresetn, reset_active_level=False, **options)

        if AXI3:
            self.control = attach(axi.AxiMaster, axi.AxiBus, "s_axi", max_burst_len=16)
        else:
            self.control = attach(axi.AxiLiteMaster, axi.AxiLiteBus, "s_axi")
        models = [
            self.control.write_if,
            self.control.read_if,
            attach(axi.AxiSlaveRead, axi.AxiReadBus, "m_axi_weights", target=self.weights),
            attach(axi.AxiSlaveRead, axi.AxiReadBus, "m_axi", target=self.source),
            attach(axi.AxiSlaveWrite, axi.AxiWriteBus, "m_axi", target=self.result),
        ]
        names = [f"{name}_channel" for name in ("aw", "w", "b", "ar", "r")]
        channels = [getattr(m, name) for m in models for name in names if hasattr(m, name)]
        for seed, channel in enumerate(channels):
            channel.set_pause_generator(pauses(seed))
            channel.queue_occupancy_limit = 20
        await ClockCycles(ps.aclk, 2)
        ps.aresetn.value = 1
        await ClockCycles(ps.aclk, 16)
        cocotb.start_soon(self._watch())
        await self.control.write_qword(Register.WEIGHTS, WEIGHTS)
        await self.control.write_qword(Transfer.SOURCE, SOURCE)
        await self.control.write_qword(Transfer.RESULT, RESULT)
        return self

    async def _watch(self):
        """What is offered holds still until it is taken, and a burst of results has no gap."""
        ps, waiting, in_burst = self.ps, {}, False
        wires = {
            name: [ps[name + end] for end in ("valid", "ready", *ends)]
            for name, ends in HELD.items()
        }
        while True:
            await RisingEdge(ps.aclk)
            self.cycle += 1
            assert ps.m_axi_wvalid.value or not in_burst
            for name, (valid, ready, *payload) in wires.items():
                offer = [wire.value for wire in payload] if valid.value else None
                assert waiting.pop(name, offer) == offer, name
                if offer is None:
                    continue
                if not ready.value:
                    waiting[name] = offer
                elif name.startswith("m_axi_a"):
                    assert int(offer[1]) < 16
                    self.unanswered += 1
                elif name == "m_axi_w":
                    in_burst = not offer[1]
            if ps.m_axi_rvalid.value and ps.m_axi_rlast.value:
                self.unanswered -= 1
            if ps.m_axi_bvalid.value:
                self.unanswered, self.last_response = self.unanswered - 1, self.cycle

    def frames(self, count):
        """Rows of bytes: random input frames, and those expected of them after a reset."""
        network = self.network
        codes = {view.name: random_codes(view.stream, count, self.rng) for view in network.inputs}
        streams = evaluate(network, codes)
        outputs = {view.name: streams[view.stream.name] for view in network.outputs}
        return port_of(network.inputs).pack(codes), port_of(network.outputs).pack(outputs)

    async def begin(self, given, room):
        self.source.content, self.result.content = bytearray(given.tobytes()), bytearray(room)
        for register, value in (
            (Transfer.SOURCE_LAST, SOURCE + given.size - 8),
            (Transfer.RESULT_LAST, RESULT + room - 8),
            (Register.FRAMES, len(given)),
            (Register.CONTROL, START),
            (Transfer.CONTROL, START),
        ):
            await self.control.write_dword(register, value % 2**32)

    async def settle(self, register=Transfer.STATUS):
        """The errors, once nothing is under way."""
        while (status := await self.control.read_dword(register)) & (BUSY | RESETTING):
            pass
        assert not self.source.strays + self.result.strays + self.weights.strays
        return status

    async def check(self, given, expected):
        await self.begin(given, expected.size)
        assert await self.settle() == 0
        assert (self.unanswered, self.result.content) == (0, expected.tobytes())

    async def reset(self):
        for registers in (Register, Transfer):
            await self.control.write_dword(registers.CONTROL, RESET)
            assert await self.settle(registers.STATUS) == 0
        assert self.unanswered == 0


test = cocotb.test(timeout_time=500_000, timeout_unit="step")


@test
async def the_accelerators_registers_answer_words_and_bursts(dut):
    control = (await Host(dut).start()).control
    await control.write_dwords(Register.STATUS, [0, 0x11223344])
    await control.write(Register.FRAMES + 1, b"\xaa")
    reads = [cocotb.start_soon(control.read_dwords(at, 8)) for at in (0, 0, 0x40)]
    first, again, transfer = [await read for read in reads]
    assert first == again and first[:4] == [IDENTITY, 0, 0, 0x1122AA44]
    assert "".join(f"{word:08x}" for word in first[4:]) == cocotb.plusargs["hash"]
    assert transfer == [0] * 8
    assert await control.read_qword(Register.WEIGHTS) == WEIGHTS


@test
async def batches_of_any_length_are_exact_and_timed(dut):
    host = await Host(dut).start()
    given, expected = host.frames(19)
    for frames in (slice(1), slice(1, 3), slice(3, 19)):
        before = host.cycle
        await host.check(given[frames], expected[frames])
        cycles = await host.control.read_dword(Transfer.CYCLES)
        assert await host.control.read_dword(Register.CYCLES) < cycles
        assert cycles < host.last_response - before


@test
async def results_that_have_no_room_are_not_written(dut):
    host = await Host(dut).start()
    given, expected = host.frames(2)
    for beats in (1, 15, 16, 17):
        await host.begin(given, 8 * beats)
        # Nor can a transfer be sent elsewhere while it runs.
        await host.control.write_dword(Transfer.RESULT_LAST, 0)
        await ClockCycles(host.ps.aclk, 300)
        await host.reset()
        assert host.result.content == expected.tobytes()[: 8 * beats]


@test
async def a_reset_at_any_time_leaves_nothing_behind(dut):
    host = await Host(dut).start()
    for cycles in (1, 11, 40, 90, 170):
        given, expected = host.frames(30)
        await host.begin(given, expected.size)
        await ClockCycles(host.ps.aclk, cycles)
        await host.reset()
        await host.check(*host.frames(1))
        await host.reset()


@test
async def an_error_response_stays_until_a_reset(dut):
    host = await Host(dut).start()
    for buffer, error in ((host.source, READ_ERROR), (host.result, WRITE_ERROR)):
        given, expected = host.frames(1)
        for buffer.broken in (8, None):
            await host.begin(given, expected.size)
            assert await host.settle() == error
        await host.reset()
    await host.check(*host.frames(1))
