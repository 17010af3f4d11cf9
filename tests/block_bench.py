"""The bench that all blocks share, in Amaranth's own simulator: keep the cases tiny."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from amaranth import ClockDomain, Module, Value
from amaranth.sim import Simulator
from block_timing import Passage, lateness, least_buffer, release_cycles

from nnef_fpga.hw.manifest import Beats
from nnef_fpga.quant.network import Constant, IntegerNetwork, State, Stream, View
from nnef_fpga.quant.reference import evaluate
from nnef_fpga.sim.checking.beats import from_beats, to_beats


@dataclass(frozen=True)
class Measured:
    """Without stalls: the steady cycles a frame, and the cycles until the first frame is out."""

    interval: int
    first_end: int


def check_circuit(circuit, fold, *, frames=3, seed=0, slack=4, inputs=None):
    """Holds one block to the reference and to its cost model, and returns what it measured.

    The block runs flat out with more frames coming, under random stalls with no more, and on one
    frame whose pixels come late. `slack` is how many cycles it may lie from `timing`; None skips
    that check. `inputs` gives `{stream name: [frames, H, W, C]}` in place of random codes.
    """
    circuit.check(fold)
    layer, rng = circuit.layer, np.random.default_rng(seed)
    inputs = inputs or {stream.name: random_codes(stream, frames, rng) for stream in layer.inputs}
    expected = layer_reference(layer, inputs, frames)
    lanes = circuit.input_lanes(fold)
    sources = {
        f"i{index}": to_beats(Beats.of(stream, lanes[index]), inputs[stream.name], rng)
        for index, stream in enumerate(layer.inputs)
    }
    bench = _Bench(circuit, fold, sources, frames)

    codes, ends = bench.run(rng, stalls=False)
    _compare(codes, expected, f"{fold!r}, without stalls")
    measured = Measured(ends[-1] - ends[-2] if frames > 1 else 0, ends[0])
    if frames > 1:
        assert measured.interval == circuit.cycles(fold), (
            f"frames end at cycles {ends}, but cycles() is {circuit.cycles(fold)}: {fold!r}"
        )
    if slack is not None:
        earliest, latest = predicted_first_end(circuit, fold)
        assert earliest - slack <= ends[0] <= latest + slack, (
            f"the first frame ends at cycle {ends[0]}, timing() says {earliest}..{latest}: {fold!r}"
        )

    codes, _ = bench.run(rng, stalls=True)
    _compare(codes, expected, f"{fold!r}, with stalls")
    if slack is not None:
        _check_each_pixel(circuit, fold, bench, rng, slack)
    return measured


def _check_each_pixel(circuit, fold, bench, rng, slack):
    timing, cycles = circuit.timing(fold), circuit.cycles(fold)
    layouts = list(map(Beats.of, circuit.layer.inputs, circuit.input_lanes(fold)))
    # A state sends its initial frame first, and the input's frame after it.
    is_state = isinstance(circuit.layer, State)
    head_start = (cycles + 8) * is_state
    releases = [release_cycles(layout, cycles, rng) + head_start for layout in layouts]
    taking, giving = bench.run_released(releases, 1 + is_state)
    released, taken = (
        [Passage.of(beats, layout.per_pixel) for beats, layout in zip(each, layouts, strict=True)]
        for each in (releases, taking)
    )
    given = Passage.of(giving[-bench.output.per_frame :], bench.output.per_pixel)
    room = max(fold.buffer_pixels, least_buffer(timing)) if timing.stored else 0
    for event, late in lateness(timing, room, released, taken, given).items():
        assert late.max() <= slack, (
            f"{event} {late.argmax()} is {late.max():g} cycles later than timing() says: {fold!r}"
        )


def random_codes(stream, frames, rng):
    """Uniform codes, with some pixels and some single codes at the ends of the range."""
    shape = (frames, stream.height, stream.width, stream.channels)
    codes = rng.integers(stream.low, stream.high, size=shape, endpoint=True)
    for part in (shape, (*shape[:3], 1)):
        extremes = rng.choice([stream.low, stream.high], size=part)
        codes = np.where(rng.random(part) < 0.12, extremes, codes)
    return codes


def plain_view(stream):
    """A model tensor that is the stream's frame as it stands."""
    shape = (stream.height, stream.width, stream.channels)
    return View(stream.name, (1, *shape), None, stream, shape, (0, 1, 2))


def layer_reference(layer, inputs, frames):
    """The frames `[frames, H, W, C]` that one layer gives for `{stream name: frames}`."""
    streams = {stream.name: stream for stream in layer.inputs}
    if not streams:
        streams = {"count": Stream("count", 1, 1, 1, 0, 1)}
        inputs = {"count": np.zeros((frames, 1, 1, 1), np.int64)}
    views = tuple(plain_view(stream) for stream in streams.values())
    network = IntegerNetwork(views, (plain_view(layer.output),), (layer,))
    return evaluate(network, inputs)[layer.name]


def predicted_first_end(circuit, fold):
    """By `timing`, with inputs at a beat a cycle: with a boundless buffer, and with the fold's."""
    timing = circuit.timing(fold)
    last_step, delay = int(timing.output.last[-1]), int(np.ravel(timing.last_delay)[-1])
    if not timing.stored:
        end = round(float(np.sum(timing.step_cycles[: last_step + 1]))) + delay
        return end, end
    span, steps = timing.inputs[0], np.arange(len(timing.step_cycles))
    needed = np.searchsorted(span.first, steps, side="right")
    pixel_cycles = Beats.of(circuit.layer.inputs[0], circuit.input_lanes(fold)[0]).per_pixel

    def end(capacity):
        ends, arrived, arrival = [0.0], 0, 0.0
        for step in range(last_step + 1):
            for pixel in range(arrived, needed[step]):
                room = ends[span.last[pixel - capacity] + 1] if pixel >= capacity else 0
                arrival = max(arrival, room) + pixel_cycles
            arrived = needed[step]
            ends.append(max(ends[-1], arrival) + timing.step_cycles[step])
        return round(ends[-1]) + delay

    return end(len(span.first)), end(max(least_buffer(timing), fold.buffer_pixels))


def _compare(codes, expected, context):
    codes = codes.reshape(expected.shape)
    wrong = np.argwhere(codes != expected)
    assert not len(wrong), (
        f"{len(wrong)} of {expected.size} codes differ, first at [frame, y, x, channel] = "
        f"{wrong[0].tolist()}: {codes[tuple(wrong[0])]} for {expected[tuple(wrong[0])]}; {context}"
    )


def _pauses(rng, stalls):
    """Whether to hold back, cycle by cycle. The odds change now and then, to fill and to drain."""
    while True:
        odds = rng.choice([0.0, 0.2, 0.5, 0.95]) if stalls else 0.0
        yield from (rng.random(rng.integers(4, 40)) < odds).tolist()


class _Source:
    def __init__(self, port, payloads, pauses, rng):
        self.port, self.payloads, self.pauses = port, iter(payloads), pauses
        self.word = Value.cast(port.payload).as_unsigned()
        self.noise = cycle(int.from_bytes(rng.bytes(len(self.word) // 8 + 1)) for _ in range(7))
        self.valid = False

    def drive(self, ctx, taken):
        if self.valid and not taken:
            return
        payload = None if next(self.pauses) else next(self.payloads, None)
        if self.valid != (payload is not None):
            self.valid = not self.valid
            ctx.set(self.port.valid, self.valid)
        ctx.set(self.word, payload if self.valid else next(self.noise))


class _Bench:
    def __init__(self, circuit, fold, sources, frames):
        self.block, self.sources, self.frames = circuit.block(fold), sources, frames
        self.output = Beats.of(circuit.layer.output, fold.lanes)
        self.weights = np.frombuffer(circuit.weight_image(fold), "<u8").tolist()
        self.runs_ahead = isinstance(circuit.layer, Constant | State)
        self.patience = 12 * circuit.cycles(fold) + 1000
        m = Module()
        m.domains.sync = ClockDomain()
        m.submodules.block = self.block
        self.simulator = Simulator(m)
        self.simulator.add_clock(1e-8)
        self.simulator.add_testbench(self._drive)
        self.releases = None

    def run(self, rng, *, stalls):
        """The output's codes, and the cycle at which each frame ended. Stalls come second."""
        self.rng, self.stalls, self.payloads, self.ends = rng, stalls, [], []
        if stalls:
            self.simulator.reset()
        self.simulator.run()
        return from_beats(self.output, self.payloads), self.ends

    def run_released(self, releases, frames):
        """Offers each beat of one frame from its cycle in `releases` on, and stalls nothing.

        Gives the cycles in which each input's beats were taken, and those of the output's beats.
        """
        self.releases, self.frames = releases, frames
        self.taking, self.giving = [[] for _ in releases], []
        self.simulator.reset()
        self.simulator.run()
        return self.taking, self.giving

    async def _drive_released(self, ctx):
        ports = [getattr(self.block, name) for name in self.sources]
        inputs = list(zip(ports, self.releases, self.taking, strict=True))
        ctx.set(self.block.o.ready, 1)
        if self.weights:
            weights = _Source(self.block.w, cycle(self.weights), cycle([False]), self.rng)
            ports.append(self.block.w)
        wanted, readies = self.frames * self.output.per_frame, [False]
        for now in range(1, self.patience + max((beats[-1] for beats in self.releases), default=0)):
            offers = [len(done) < len(due) and due[len(done)] <= now for _, due, done in inputs]
            for port, offer in zip(ports, offers, strict=False):
                ctx.set(port.valid, bool(offer))
            if self.weights:
                weights.drive(ctx, readies[-1])
            watched = self.block.o.valid, *(port.ready for port in ports)
            _, _, valid, *readies = await ctx.tick().sample(*watched)
            for taken, offer, ready in zip(self.taking, offers, readies, strict=False):
                taken += [now] * bool(offer and ready)
            self.giving += [now] * (valid and len(self.giving) < wanted)
            if len(self.giving) == wanted and all(len(done) == len(due) for _, due, done in inputs):
                return
        raise AssertionError("one frame alone does not pass")

    async def _drive(self, ctx):
        if self.releases is not None:
            return await self._drive_released(ctx)
        feeds = {
            name: beats if self.stalls else cycle(beats) for name, beats in self.sources.items()
        }
        if self.weights:
            feeds["w"] = cycle(self.weights)
        sources = [
            _Source(getattr(self.block, name), beats, _pauses(self.rng, self.stalls), self.rng)
            for name, beats in feeds.items()
        ]
        o, pauses = self.block.o, _pauses(self.rng, self.stalls)
        word = Value.cast(o.payload).as_unsigned()
        watched = [o.valid, word, *(source.port.ready for source in sources)]
        taken, held, now, last_beat = [False] * len(sources), None, 0, 0
        while len(self.ends) < self.frames:
            for source, was_taken in zip(sources, taken, strict=True):
                source.drive(ctx, was_taken)
            ready = not next(pauses)
            ctx.set(o.ready, ready)
            _, _, valid, payload, *taken = await ctx.tick().sample(*watched)
            now += 1
            assert held is None or (valid and payload == held), (
                f"cycle {now}: a stalled beat changed"
            )
            held = payload if valid and not ready else None
            if valid and ready:
                self.payloads.append(payload)
                last_beat = now
                if len(self.payloads) % self.output.per_frame == 0:
                    self.ends.append(now)
            assert now - last_beat < self.patience, (
                f"no progress after {len(self.payloads)} beats of {self.output.per_frame} a frame, "
                f"{'with' if self.stalls else 'without'} stalls"
            )
        if self.stalls and not self.runs_ahead:
            for _ in range(8):
                for source, was_taken in zip(sources, taken, strict=True):
                    source.drive(ctx, was_taken)
                _, _, valid, _, *taken = await ctx.tick().sample(*watched)
                assert not valid, "a beat follows the last frame"
