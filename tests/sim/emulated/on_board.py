"""What users do on a board. Runs under `emulate`, on Python 3.10, in a build's deploy folder.

    python on_board.py INPUT.npz EXPECTED.npz SCENARIO...

It writes each scenario's traceback, or "" if it passed, to results.json.
"""

import gc
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pynq
from accelerator import Accelerator, AcceleratorError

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


@contextmanager
def warns(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert any(text in str(each.message) for each in caught), [str(w.message) for w in caught]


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
    for batch_size in (None, 1):
        accelerator = Accelerator(".", batch_size=batch_size)
        assert accelerator.self_test()
        speed = accelerator.benchmark()
        predicted = accelerator.metadata["interval_cycles"]
        assert abs(speed.interval_cycles - predicted) <= 0.01 * predicted, (speed, predicted)
        assert speed.latency_cycles >= speed.interval_cycles
        # One read and one write, each with DDR's latency and about a burst.
        delay = accelerator.metadata["board"]["ddr"]["latency_cycles"]
        assert 0 < speed.shell_latency_cycles - speed.latency_cycles - 2 * delay < 60, speed
        assert all("simulated" in line for line in str(speed).splitlines())


def timed(design_hash, fmax_mhz):
    """A copy of the folder, as if its bitstream had this Fmax."""
    record = {"design_hash": design_hash, "fmax_mhz": fmax_mhz, "clock_mhz": fmax_mhz}
    return edited_copy("timing.json", b"", json.dumps({"version": 1, **record}).encode())


def the_clock_follows_from_the_timing():
    accelerator = Accelerator(".")
    asked, design = (accelerator.metadata[key] for key in ("clock_mhz", "design_hash"))
    assert abs(pynq.Clocks.fclk0_mhz - asked) < 0.01
    # The simulated boards' PLLs have 1000 and 1500 MHz. Ten picoseconds cost one divisor.
    next_below = {142.86: 1000 / 8, 250: 1500 / 7}[asked]
    for design_hash, fmax_mhz, mhz in (
        (design, 1000 / (1000 / asked + 0.01), next_below),
        (design, 2 * asked, asked),
        (design, 10, 10),
        ("0" * 32, 50, asked),
    ):
        with timed(design_hash, fmax_mhz) as folder:
            assert abs(Accelerator(folder).clock_mhz - mhz) < 0.01
        assert abs(pynq.Clocks.fclk0_mhz - mhz) < 0.01
    unmade = edited_copy("accelerator.json", f": {asked}".encode(), b": 130")
    with unmade as folder, warns("cannot make 130 MHz. Running at 125 MHz"):
        Accelerator(folder)


@contextmanager
def failing_above(mhz):
    """At a faster clock, one bit of each batch of results comes out wrong."""
    invalidate = BOARD.invalidate

    def corrupt(address, *arguments):
        BOARD.memory.ddr[address][2] ^= pynq.Clocks.fclk0_mhz > mhz
        invalidate(address, *arguments)

    with mock.patch.object(BOARD, "invalidate", corrupt):
        yield


def a_design_that_fails_is_slowed_or_refused():
    with failing_above(70):
        with warns("fails at 142.86 MHz on this board, so it runs at 66.6"):
            accelerator = Accelerator(".")
        assert accelerator.clock_mhz == pynq.Clocks.fclk0_mhz
        check(accelerator)
        pynq.Clocks.fclk0_mhz = 100
        with raises(AcceleratorError, "clock was raised"):
            check(accelerator)
        with raises(AcceleratorError, "Self-test failed"):
            accelerator.self_test()
    pynq.Clocks.fclk0_mhz = 50
    for call in (lambda: check(accelerator), accelerator.benchmark):
        with raises(AcceleratorError, "no result can be trusted"):
            call()
    with failing_above(0), raises(AcceleratorError, "at every clock"):
        Accelerator(".")


def buffers_lie_where_the_shell_reaches():
    gc.collect()
    before = set(BOARD.memory.ddr)
    with Accelerator(".", batch_size=1) as accelerator:
        check(accelerator)
        buffers = {at: data for at, data in BOARD.memory.ddr.items() if at not in before}
    wide = accelerator.metadata["board"]["family"] == "zynq-ultrascale+"
    assert len(buffers) == 5
    assert all(len(data) >= 8192 and (at > 1 << 32) == wide for at, data in buffers.items())
    beyond = mock.patch.object(BOARD.memory, "start", (1 << 40 if wide else 512 << 20) - 4096)
    with beyond, raises(AcceleratorError, "reaches only"):
        Accelerator(".")
    with raises(AcceleratorError, "smaller batch_size"):
        Accelerator(".", batch_size=(1 << 30) // accelerator._codec.input_bytes)


def bus_errors():
    accelerator = Accelerator(".")
    activities = {"reads": "reading the input", "writes": "writing the output"}
    if accelerator.metadata["weights"] and "engine" not in accelerator.metadata:
        activities["weights"] = "reading the weights"
    for channel, activity in activities.items():
        BOARD.harness.fail(channel)
        with raises(AcceleratorError, f"bus error while {activity}"):
            check(accelerator)
        check(accelerator)
    BOARD.harness.stall(ddr=0.7)
    check(accelerator)


@contextmanager
def midway(action):
    """Calls `action` once, when a transfer has begun and has not ended."""
    run, before = BOARD.harness.run, BOARD.harness.status().ddr_beats
    acted = []

    def run_and_act(cycles):
        run(cycles if acted else 5)
        if not acted and BOARD.harness.status().ddr_beats > before + 2:
            acted.append(True)
            action()

    with mock.patch.object(BOARD.harness, "run", run_and_act):
        yield
    assert acted


def a_stall():
    accelerator = Accelerator(".", timeout=0.1)
    with midway(lambda: BOARD.harness.stall(ddr=1)), raises(AcceleratorError, "stalled"):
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
    with raises(ValueError, "saturate=True"):
        accelerator.predict(x * 255)
    clipped = accelerator.predict(np.clip(x * 255, *accelerator.inputs["x"].limits))
    assert (accelerator.predict(x * 255, saturate=True) == clipped).all()
    for arguments in ({"batch_size": 0}, {"batch_size": 1.5}, {"timeout": "2"}):
        with raises(ValueError, next(iter(arguments))):
            Accelerator(".", **arguments)
    check(accelerator)


def a_wrong_bitstream():
    first = Accelerator(".")
    design = first.metadata["design_hash"]
    other = edited_copy("accelerator.json", design.encode(), design[::-1].encode())
    with other as folder, raises(AcceleratorError, f"holds design {design}"):
        Accelerator(folder)
    with raises(AcceleratorError, "replaced by another bitstream"):
        check(first)


def another_process_takes_the_board():
    accelerator = Accelerator(".")
    program = "import pynq; pynq.Overlay('accelerator.bit')"
    subprocess.run([sys.executable, "-c", program], check=True)
    with mock.patch.object(BOARD, "harness", None):  # A look at a register would hang a board.
        with raises(AcceleratorError, "replaced by another bitstream"):
            check(accelerator)
        accelerator.close()

    # Of the same bitstream loaded again, pynq keeps no record.
    accelerator = Accelerator(".")
    BOARD.harness.reset()
    with raises(AcceleratorError, "replaced by another bitstream"):
        check(accelerator)


def without_cache_maintenance():
    for method in ("flush", "invalidate"):
        with mock.patch.object(BOARD, method), raises(AcceleratorError, "Self-test failed"):
            Accelerator(".")


def other_weights():
    start = Path("weights.bin").read_bytes()[:8]
    with edited_copy("weights.bin", start, bytes(8)) as folder, raises(AcceleratorError, "weights"):
        Accelerator(folder)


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
    BOARD.harness.fail("writes")
    with raises(AcceleratorError, "bus error"):
        check(accelerator)
    with raises(AcceleratorError, "reset()"):
        check(accelerator)
    accelerator.reset()
    check(accelerator)


def a_retrained_model_runs_on_the_same_bitstream():
    """`../../retrained` is a build with `--reuse`, and has its own samples and codes."""
    other = Path("../../retrained")
    with Accelerator(other / "deploy") as accelerator:
        codes = accelerator.predict(np.load(other / "x.npy"), codes=True)
    assert (codes == np.load(other / "y.npy")).all()
    check(Accelerator("."))


def an_engine_takes_its_frames_in_turn():
    accelerator = Accelerator(".")
    speed, predicted = accelerator.benchmark(2), accelerator.metadata["latency_cycles"]
    for cycles in (speed.interval_cycles, speed.latency_cycles, speed.shell_latency_cycles):
        assert abs(cycles - predicted) <= 0.05 * predicted, (speed, predicted)


def outcome(scenario):
    try:
        globals()[scenario]()
    except Exception:
        return traceback.format_exc()
    return ""


results = {name: outcome(name) for name in sys.argv[3:]}
Path("results.json").write_text(json.dumps(results))
sys.exit("".join(results.values()) or 0)
