"""Takes instructions in an order that is right, and adds the waits that let the units overlap."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.shared.compiler.program import Program
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import (
    COUNT_BITS,
    After,
    Compute,
    Fetch,
    Load,
    Region,
    Stage,
    Store,
    Transfer,
)
from nnef_fpga.quant.network import Ints

_EPOCH = 1 << (COUNT_BITS - 3)
"""After so many instructions all units meet, so that no count that is waited for is ambiguous."""


def addresses(start: int, step: int, transfer: Transfer) -> Ints:
    return np.add.outer(start + step * np.arange(transfer.runs), np.arange(transfer.words)).ravel()


def landings(load: Load) -> Ints:
    """The words of the activation memory that a load writes."""
    return addresses(load.chip, load.chip_step, load)[: 1 if load.stage == Stage.SETUP else None]


def _latest(uses: NDArray[np.integer[Any]], words: Ints) -> int:
    return int(uses[words].max(initial=0))


class Assembler:
    """For each word, it keeps how many instructions of a unit must finish to cover its last use.

    Addresses in `Region.IMAGE` are those of a scratch at 0, whose first word is spare.
    """

    def __init__(self, engine: Engine, region_words: Mapping[Region, int]) -> None:
        self.fetches: list[Fetch] = []
        self.passes: list[Fetch] = []
        """For each `Compute`, its fetches as if they were one."""
        self._from_scratch: set[int] = set()
        self.loads: list[Load] = []
        self.computes: list[Compute] = []
        self.stores: list[Store] = []
        self._spare = engine.memory_words - 1
        chip = np.zeros((4, engine.memory_words), np.int64)
        self._loaded, self._computed, self._used, self._stored = chip
        self._ddr_read = {region: np.zeros(n, np.int32) for region, n in region_words.items()}
        self._ddr_written = {region: np.zeros(n, np.int32) for region, n in region_words.items()}
        self._met = After()

    def _after(self, loads: int = 0, computes: int = 0, stores: int = 0) -> After:
        met = self._met
        return After(max(loads, met.loads), max(computes, met.computes), max(stores, met.stores))

    def _keep_in_step(self) -> None:
        now = After(len(self.loads), len(self.computes), len(self.stores))
        if sum(vars(now).values()) - sum(vars(self._met).values()) >= _EPOCH:
            self._met = now
            self.loads.append(Load(after=now, ddr=0, words=1, chip=self._spare))
            self.stores.append(
                Store(after=self._after(now.loads + 1), ddr=0, words=1, chip=self._spare)
            )
            self._met = After(now.loads + 1, now.computes, now.stores + 1)

    def load(self, load: Load) -> None:
        self._keep_in_step()
        chip = landings(load)
        ddr = addresses(load.ddr, load.ddr_step, load)
        stores = max(_latest(self._stored, chip), _latest(self._ddr_written[load.region], ddr))
        self.loads.append(replace(load, after=self._after(0, _latest(self._used, chip), stores)))
        self._loaded[chip] = self._ddr_read[load.region][ddr] = len(self.loads)

    def store(self, store: Store) -> None:
        self._keep_in_step()
        chip = addresses(store.chip, store.chip_step, store)
        ddr = addresses(store.ddr, store.ddr_step, store)
        written = self._ddr_written[store.region]
        loads = max(_latest(self._ddr_read[store.region], ddr), _latest(self._loaded, chip))
        after = self._after(loads, _latest(self._computed, chip), _latest(written, ddr))
        self.stores.append(replace(store, after=after))
        self._stored[chip] = written[ddr] = len(self.stores)

    def compute(
        self,
        compute: Compute,
        fetch: Fetch,
        reads: Ints,
        writes: Ints,
        splices: Mapping[int, Fetch],
    ) -> None:
        """`fetch` brings its passes, but for the words that `splices` bring from the scratch."""
        self._keep_in_step()
        loads = max(_latest(self._loaded, reads), _latest(self._loaded, writes))
        spliced = [addresses(each.ddr, each.ddr_step, each) for each in splices.values()]
        ready = max((_latest(self._ddr_written[Region.IMAGE], each) for each in spliced), default=0)
        stores = max(_latest(self._stored, writes), ready)
        after = self._after(loads, _latest(self._computed, reads), stores)
        self.passes.append(replace(fetch, after=self._after(stores=ready)))
        done = 0
        for start, splice in (*splices.items(), (fetch.words, None)):
            if start > done:
                self.fetches.append(
                    Fetch(after=self._met, ddr=fetch.ddr + done, words=start - done)
                )
            if splice:
                self._from_scratch.add(len(self.fetches))
                self.fetches.append(replace(splice, after=self.passes[-1].after))
                done = start + splice.words * splice.runs
        self.computes.append(replace(compute, after=after))
        self._used[reads] = self._used[writes] = self._computed[writes] = len(self.computes)

    def program(self, scratch: int) -> Program:
        """With the scratch at that word of the image."""

        def moved(transfer: Any) -> Any:
            return replace(transfer, ddr=transfer.ddr + scratch * (transfer.region == Region.IMAGE))

        loads, stores = (list(map(moved, each)) for each in (self.loads, self.stores))
        fetches = [moved(f) if n in self._from_scratch else f for n, f in enumerate(self.fetches)]
        return Program(fetches, loads, self.computes, stores)
