"""A program as text: each unit's list, with what every instruction waits for."""

from collections.abc import Iterator

import numpy as np

from nnef_fpga.hw.shared.compiler.program import Compiled
from nnef_fpga.hw.shared.instructions import After, Axis, Compute, Fetch, Store, Transfer
from nnef_fpga.hw.shared.passes import OUTSIDE, Pass, Words, decode_pass, signed


def listing(compiled: Compiled, *, passes: bool = False) -> str:
    """Addresses count words. With `passes`, each `Compute` is followed by its own."""
    return "".join(f"{line}\n" for line in _lines(compiled, passes))


def _lines(compiled: Compiled, passes: bool) -> Iterator[str]:
    engine, program = compiled.engine, compiled.program
    yield f"# Addresses count words of {engine.lanes} bytes. Instructions count from 1."
    for number, load in enumerate(program.loads, 1):
        yield f"load {number}: {_transfer(load)}"
    each = zip(program.computes, compiled.passes, compiled.owners, strict=True)
    fetches = enumerate(program.fetches, 1)
    for number, (compute, fetch, owner) in enumerate(each, 1):
        words = fetch.words
        while words:
            count, piece = next(fetches)
            words -= piece.words * piece.runs
            yield f"fetch {count}: {_transfer(piece)}"
        yield f"compute {number}: {owner}: {_compute(compute)}"
        if passes:
            yield from (f"    {_pass(one)}" for one in _passes(compiled, fetch, compute.passes))
    for number, store in enumerate(program.stores, 1):
        yield f"store {number}: {_transfer(store)}"


def _after(after: After) -> str:
    units = {"load": after.loads, "compute": after.computes, "store": after.stores}
    waits = ", ".join(f"{unit} {count}" for unit, count in units.items() if count)
    return f"; after {waits}" if waits else ""


def _transfer(transfer: Transfer) -> str:
    def place(name: str, start: int, step: int) -> str:
        return f"{name}[{start}{f' + {step}n' if transfer.runs > 1 else ''}]"

    ddr = place(transfer.region.name.lower(), transfer.ddr, transfer.ddr_step)
    chip = (
        "queue" if isinstance(transfer, Fetch) else place("chip", transfer.chip, transfer.chip_step)
    )
    source, target = (chip, ddr) if isinstance(transfer, Store) else (ddr, chip)
    target = f"{transfer.stage.name.lower()} -> {target}" if transfer.stage else target
    return f"{transfer.runs} x {transfer.words} words, {source} -> {target}{_after(transfer.after)}"


def _bounds(name: str, axis: Axis) -> str:
    return (
        ""
        if axis.high == OUTSIDE and not axis.low and not axis.stride
        else (f", {axis.low} <= {axis.stride}{name} + tap < {axis.high}")
    )


def _compute(compute: Compute) -> str:
    rows, columns = compute.rows, compute.columns
    source = f"chip[{compute.source} + {rows.source_step}y + {columns.source_step}x]"
    target = f"chip[{compute.target} + {rows.target_step}y + {columns.target_step}x]"
    bounds = _bounds("y", rows) + _bounds("x", columns)
    flags = f", else {compute.fill}" * bool(bounds)
    flags += ", unsigned" * compute.unsigned + ", table" * compute.lookup
    tile = f"{compute.passes} passes over {rows.count} x {columns.count} pixels"
    return f"{tile}, {source} -> {target}{bounds}{flags}{_after(compute.after)}"


def _passes(compiled: Compiled, fetch: Fetch, count: int) -> Iterator[Pass]:
    words = np.frombuffer(compiled.image, np.uint8).reshape(-1, compiled.engine.lanes)[fetch.ddr :]

    def take(length: int) -> Words:
        nonlocal words
        taken, words = words[:length], words[length:]
        return taken

    return (decode_pass(compiled.engine, take) for _ in range(count))


def _pass(given: Pass) -> str:
    taps = ("fill" if tap.row == OUTSIDE else f"{signed(tap.offset, 16):+}" for tap in given.taps)
    text = f"{given.mode.name.lower()} {' '.join(taps)}, {given.matrix.name.lower()} weights"
    text += ", requantizers" * (given.rescales is not None) + ", tables" * (
        given.tables is not None
    )
    return text if given.target is None else f"{text} -> +{given.target}"
