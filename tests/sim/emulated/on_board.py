"""What users do on a board. Runs under `emulate`, on Python 3.10, in a build's deploy folder.

    python on_board.py INPUT.npz EXPECTED.npz SCENARIO...

It writes each scenario's traceback, or "" if it passed, to results.json.
"""

import json
import shutil
import signal
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pynq
from accelerator import Accelerator, AcceleratorError

from nnef_fpga.sim.emulated import dma

BOARD = pynq.Device.active_device
INPUT, EXPECTED = (dict(np.load(path)) for path in sys.argv[1:3])
CODES = next(iter(INPUT.values())).dtype.kind != "f"
COUNT = len(next(iter(INPUT.values())))


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def check(accelerator, samples=slice(None)):
    x = {name: array[samples] for name, array in INPUT.items()}
    y = accelerator.predict(x if len(x) > 1 else next(iter(x.values())), codes=CODES)
    assert isinstance(y, dict) == (len(accelerator.outputs) > 1)
    for name in accelerator.outputs:
        found, expected = y[name] if isinstance(y, dict) else y, EXPECTED[name][samples]
        assert found.shape == expected.shape and (found == expected).all(), (name, found, expected)


@contextmanager
def edited_copy(name, old, new):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(".", Path(scratch, "deploy")))
        content = (folder / name).read_bytes() if old else b""
        assert old in content
        (folder / name).write_bytes(content.replace(old, new))
        yield folder


def one_sample_a_long_batch_and_a_second_call():
    with Accelerator(".", batch_size=max((COUNT - 1) // 2, 1)) as accelerator:
        assert accelerator.batch_size < COUNT
        for samples in (0, slice(None), slice(0, 0), slice(1, 2), slice(None, None, -1)):
            check(accelerator, samples)


def more_samples_than_the_default_buffer():
    accelerator = Accelerator(".")
    check(accelerator, np.arange(2 * accelerator.batch_size + 1) % COUNT)


def self_test_and_benchmark():
    accelerator = Accelerator(".")
    assert accelerator.self_test()
    speed = accelerator.benchmark()
    predicted = accelerator.metadata["interval_cycles"]
    assert abs(speed.interval_cycles - predicted) < 0.1 * predicted, (speed, predicted)
    assert speed.latency_cycles >= speed.interval_cycles
    assert all("simulated" in line for line in str(speed).splitlines())


def the_clock_is_set():
    accelerator = Accelerator(".")
    assert abs(pynq.Clocks.fclk0_mhz - accelerator.metadata["clock_mhz"]) < 0.01
    design = accelerator.metadata["design_hash"]

    def load(design_hash, clock_mhz):
        timing = json.dumps({"version": 1, "design_hash": design_hash, "clock_mhz": clock_mhz})
        with edited_copy("timing.json", b"", timing.encode()) as folder:
            Accelerator(folder)
        return pynq.Clocks.fclk0_mhz

    assert abs(load(design, 50) - 50) < 0.01
    assert load("0" * 32, 50) == accelerator.clock_mhz
    with raises(AcceleratorError, "needs 96.5 MHz"):
        load(design, 96.5)


def dma_errors():
    accelerator = Accelerator(".")
    for side, activity in (("fail_send", "reading"), ("fail_receive", "writing")):
        for error in (dma.INTERNAL_ERROR, dma.SLAVE_ERROR, dma.DECODE_ERROR):
            setattr(BOARD.dma, side, error)
            with raises(AcceleratorError, f"error while {activity}"):
                check(accelerator)
            check(accelerator)


@contextmanager
def midway(action):
    """Calls `action` once, when a transfer has begun and has not ended."""
    run, before = BOARD.harness.run, BOARD.harness.status().input_taken
    acted = []

    def run_and_act(cycles, **limits):
        run(min(cycles, 500 if acted else 5), **limits)
        if not acted and BOARD.harness.status().input_taken > before + 2:
            acted.append(True)
            action()

    with mock.patch.object(BOARD.harness, "run", run_and_act):
        yield
    assert acted


def a_stall():
    accelerator = Accelerator(".", timeout=0.1)
    for port in ("input", "output"):
        stall = midway(lambda port=port: BOARD.harness.stall(**{port: 1}))
        with stall, raises(AcceleratorError, "stalled"):
            check(accelerator)
        BOARD.harness.stall()
        check(accelerator)


def an_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    accelerator = Accelerator(".")
    with midway(lambda: signal.raise_signal(signal.SIGINT)), raises(KeyboardInterrupt):
        check(accelerator)
    check(accelerator)


def bad_input():
    accelerator = Accelerator(".")
    (x,) = INPUT.values()
    with raises(ValueError, "transpose(0, 3, 1, 2)"):
        accelerator.predict(x.transpose(0, 2, 3, 1))
    with raises(ValueError, "NaN"):
        accelerator.predict(np.where(x == x.max(), np.nan, x))
    check(accelerator)


def a_wrong_bitstream():
    first = Accelerator(".")
    design = first.metadata["design_hash"]
    other = edited_copy("accelerator.json", design.encode(), design[::-1].encode())
    with other as folder, raises(AcceleratorError, f"holds design {design}"):
        Accelerator(folder)
    with raises(AcceleratorError, "replaced by another bitstream"):
        check(first)


def without_cache_maintenance():
    for method in ("flush", "invalidate"):
        accelerator = Accelerator(".")
        with mock.patch.object(BOARD, method), raises(AcceleratorError, "Self-test failed"):
            accelerator.self_test()


def without_flushing_the_weights():
    with mock.patch.object(BOARD, "flush"):
        accelerator = Accelerator(".")
    with raises(AcceleratorError, "Self-test failed"):
        accelerator.self_test()


def other_weights():
    start = Path("weights.bin").read_bytes()[:8]
    with edited_copy("weights.bin", start, bytes(8)) as folder, raises(AcceleratorError, "weights"):
        Accelerator(folder)


def a_read_error():
    accelerator = Accelerator(".")
    with midway(BOARD.harness.fail_reads), raises(AcceleratorError, "read error"):
        check(accelerator)
    BOARD.harness.stall(input=0.3, output=0.3, ddr=0.5)
    check(accelerator)


def state_goes_on_until_a_reset():
    accelerator = Accelerator(".", batch_size=2)
    for restart in (accelerator.reset, accelerator.self_test, accelerator.benchmark, lambda: None):
        for steps in (0, slice(1, 4), slice(4, None)):
            check(accelerator, steps)
        restart()


def state_is_lost_in_an_error():
    accelerator = Accelerator(".")
    check(accelerator, slice(2))
    with raises(ValueError):
        accelerator.predict(np.zeros(77))
    check(accelerator, 2)
    BOARD.dma.fail_receive = dma.SLAVE_ERROR
    with raises(AcceleratorError, "DMA"):
        check(accelerator)
    with raises(AcceleratorError, "reset()"):
        check(accelerator)
    accelerator.reset()
    check(accelerator)


def outcome(scenario):
    try:
        globals()[scenario]()
    except Exception:
        return traceback.format_exc()
    return ""


results = {name: outcome(name) for name in sys.argv[3:]}
Path("results.json").write_text(json.dumps(results))
sys.exit("".join(results.values()) or 0)
