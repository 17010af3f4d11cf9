"""Random programs for a shared engine, and what they give if one instruction runs at a time.

Each instruction waits only for those that touch its words, so the units overlap all that they may.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nnef_fpga.hw.shared import meaning
from nnef_fpga.hw.shared.instructions import (
    INSTRUCTION_BYTES,
    After,
    Axis,
    Compute,
    Fetch,
    Load,
    Region,
    Store,
    encode,
)
from nnef_fpga.hw.shared.passes import Mode, Pass, Rescale, Tap, encode_pass

KINDS = (Fetch, Load, Compute, Store)
LIST_BYTES = 8192
"""Of the image, for the directory and the lists. The scratch follows, and then the parameters."""


def places(start, step, transfer):
    return np.add.outer(start + step * np.arange(transfer.runs), np.arange(transfer.words)).ravel()


class RandomProgram:
    """It fills the `words` of the activation memory that it uses first, and stores them last.

    Without `arithmetic`, a `Compute` stands for taking as many words as it has passes.
    """

    def __init__(self, rng, engine, steps, *, arithmetic=True):
        self.rng, self.engine = rng, engine
        self.words = words = min(engine.memory_words, 256)
        self.scratch = LIST_BYTES // engine.lanes
        self.lists = {kind: [] for kind in KINDS}
        self.order, self.parameters = [], []
        self._readers, self._writers = defaultdict(dict), defaultdict(dict)

        self._transfer(Load(region=Region.INPUT, ddr=0, words=words))
        self._transfer(Store(ddr=self.scratch, words=words))
        draws = [self._load, self._store, self._compute if arithmetic else self._consume]
        for _ in range(steps):
            draws[rng.integers(len(draws))]()
        self._transfer(Store(region=Region.OUTPUT, ddr=words, words=words))

    def image(self):
        """`[words, lanes]`."""
        directory, lists = [], b""
        for kind in KINDS:
            directory += [INSTRUCTION_BYTES + len(lists), len(self.lists[kind])]
            lists += b"".join(map(encode, self.lists[kind]))
        head = np.array(directory, "<u4").tobytes() + lists
        assert len(head) <= LIST_BYTES
        head = head.ljust(LIST_BYTES + self.words * self.engine.lanes, b"\0")
        head = np.frombuffer(head, np.uint8).reshape(-1, self.engine.lanes)
        return np.concatenate([head, *self.parameters])

    def run(self, source, result):
        """The image and the `result` after a frame. The input has `words`, and the output twice."""
        regions = {Region.IMAGE: self.image(), Region.INPUT: source, Region.OUTPUT: result.copy()}
        memory = np.zeros((self.words, self.engine.lanes), np.uint8)
        model = meaning.ComputeModel(self.engine)
        for step, passes in self.order:
            if isinstance(step, Compute):
                model.run(step, passes, memory)
                continue
            ddr, chip = (
                places(step.ddr, step.ddr_step, step),
                places(step.chip, step.chip_step, step),
            )
            if isinstance(step, Load):
                memory[chip] = regions[step.region][ddr]
            else:
                regions[step.region][ddr] = memory[chip]
        return regions[Region.IMAGE], regions[Region.OUTPUT]

    def _upto(self, most):
        return int(self.rng.integers(1, most + 1))

    def _spread(self, words, runs, *, overlap):
        """The start and the step of so many runs, within `self.words`."""
        widest = (self.words - words) // max(runs - 1, 1)
        step = int(self.rng.integers(0 if overlap else min(words, widest), widest + 1))
        span = step * (runs - 1)
        start = self._upto(self.words - words - span + 1) - 1
        return (start, step) if self._upto(4) > 1 else (start + span, -step)

    def _draw(self, kind, regions):
        words = self._upto(self.rng.choice([2, 9, self.words // 4]))
        runs = self._upto(min(self.words // words, 4))
        region = regions[self.rng.integers(len(regions))]
        ddr, ddr_step = self._spread(words, runs, overlap=kind is Load)
        chip, chip_step = self._spread(words, runs, overlap=kind is Store)
        ddr += self.scratch * (region == Region.IMAGE)
        steps = {"ddr_step": ddr_step, "chip_step": chip_step}
        self._transfer(kind(region=region, ddr=ddr, chip=chip, words=words, runs=runs, **steps))

    def _load(self):
        self._draw(Load, list(Region))

    def _store(self):
        self._draw(Store, [Region.IMAGE, Region.OUTPUT])

    def _transfer(self, step):
        ddr = {(step.region, at) for at in places(step.ddr, step.ddr_step, step).tolist()}
        chip = set(places(step.chip, step.chip_step, step).tolist())
        self._add(step, *((ddr, chip) if isinstance(step, Load) else (chip, ddr)))

    def _fetch(self, words):
        start = self.scratch + self.words + sum(map(len, self.parameters))
        self.parameters.append(words)
        cut = self._upto(len(words))
        self.lists[Fetch].append(Fetch(ddr=start, words=cut))
        if rest := len(words) - cut:
            each = 2 - rest % 2 if rest < 9 else rest
            self.lists[Fetch].append(
                Fetch(ddr=start + cut, words=each, runs=rest // each, ddr_step=each)
            )

    def _consume(self):
        count = self._upto(40)
        self._fetch(self.rng.integers(0, 256, (count, self.engine.lanes), np.uint8))
        self.lists[Compute].append(Compute(passes=count, source=0, target=0))

    def _compute(self):
        """From one half of the memory to the other."""
        engine, half = self.engine, self.words // 2
        count = self._upto(min(engine.tile_pixels, half // 8))
        steps = {"source_step": self._upto(4), "target_step": self._upto(4)}
        source, target = (
            half * side + self._upto(half // 4) for side in self.rng.permutation(2).tolist()
        )
        passes = []
        for number in range(self._upto(3)):
            first = self._upto(half // 8)
            taps = tuple(Tap(first + slot) for slot in range(self._upto(engine.slots)))
            weights = self.rng.integers(-128, 128, (len(taps), engine.lanes, engine.lanes))
            passes.append(Pass(taps=taps, mode=Mode.ADD if number else Mode.FIRST, weights=weights))
        rescales = [Rescale(multiplier=self._upto(4000)) for _ in range(engine.lanes)]
        passes[-1] = replace(passes[-1], rescales=rescales, target=0)
        step = Compute(
            passes=len(passes), source=source, target=target, columns=Axis(count=count, **steps)
        )
        self._fetch(np.concatenate([encode_pass(engine, each) for each in passes]))
        read = {at for each in passes for tap in each.taps for at in meaning.reads(step, tap)}
        self._add(step, read, set(meaning.writes(step, 0)), passes)

    def _add(self, step, read, written, passes=()):
        earlier = [self._writers[at] for at in read | written]
        earlier += [self._readers[at] for at in written]
        after = After(*(max(users.get(kind, 0) for users in earlier) for kind in KINDS[1:]))
        own = self.lists[type(step)]
        own.append(replace(step, after=after))
        self.order.append((step, passes))
        for users, touched in ((self._readers, read), (self._writers, written)):
            for at in touched:
                users[at][type(step)] = len(own)
