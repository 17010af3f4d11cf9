"""The line buffer: a ring of input pixels, read in the order that an engine works in."""

from dataclasses import dataclass

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.block import Resources, ceil_div
from nnef_fpga.hw.costs import adder, fitted
from nnef_fpga.hw.engine.sweep import Sweep
from nnef_fpga.hw.logic import around, counter, flagged, lookup, member, named, registered, select
from nnef_fpga.hw.parts.memory import ram, ram_resources, roomy_depth
from nnef_fpga.hw.plan import Storage
from nnef_fpga.quant.network import bits_for

WINDOW_LATENCY = 2
"""From the read of a word to its place on the output."""


@dataclass(frozen=True)
class Reads:
    """What a `LineBuffer` reads at once, and in which order.

    A word is `simd` channels of one pixel. Each cycle reads one word for each of `pixels` windows
    and `taps` taps. For each group of the sweep, the loops are, outermost first: `passes`, tap
    steps, words, and the `tile`. If `depthwise`, each pass reads one word instead of all.
    """

    sweep: Sweep
    fill: tuple[int, ...]
    bits: int
    simd: int
    taps: int
    pixels: int
    passes: int
    depthwise: bool
    storage: Storage
    buffer_pixels: int
    eager: bool = False
    """For a frame of one pixel: whether each word is read as soon as it is in."""

    @property
    def tile(self) -> int:
        return self.sweep.group // self.pixels

    @property
    def words(self) -> int:
        """A pixel."""
        return ceil_div(len(self.fill), self.simd)

    @property
    def tap_steps(self) -> int:
        return ceil_div(self.sweep.window.taps, self.taps)

    @property
    def steps(self) -> int:
        """A pass."""
        return self.tap_steps * (1 if self.depthwise else self.words)

    @property
    def word_bits(self) -> int:
        return self.simd * self.bits

    @property
    def depth(self) -> int:
        words = max(self.buffer_pixels, self.sweep.least_pixels) * self.words
        return roomy_depth(max(words, 2), self.word_bits, self.storage)

    @property
    def layout(self) -> data.StructLayout:
        """`first` and `last` mark the steps of a pass, `tile_end` a step's last pixel."""
        codes = self.pixels * self.taps * self.word_bits
        return data.StructLayout({"codes": codes, "first": 1, "last": 1, "tile_end": 1})


def line_buffer_resources(reads: Reads) -> Resources:
    sweep, depth = reads.sweep, reads.depth
    address = (depth - 1).bit_length()
    wraps = depth.bit_count() > 1
    ports = reads.pixels * reads.taps
    counters = sum(n.bit_length() + 1 for n in (*sweep.target, reads.passes, reads.steps) if n > 1)
    tap_bits = reads.taps * address * (reads.tap_steps > 1)
    port_bits = ports * address * (ports > 1 or sweep.window.taps > 1)
    logic = fitted(
        "line_buffer",
        fixed=1,
        counter_bits=counters,
        wrapping_bits=address * wraps,
        tiled=reads.tile > 1,
        tile_bits=address * (reads.tile > 1),
        window_bits=address * (sweep.window.taps > 1),
        border_tests=reads.pixels * (sum(sweep.window.size) - 2),
        tap_bits=tap_bits,
        tap_table_bits=tap_bits * reads.tap_steps,
        corner_bits=(reads.pixels - 1) * address,
        ports=ports,
        wrapping_port_bits=port_bits * wraps,
        fill_bits=ports * reads.word_bits * (len(set(reads.fill)) > 1),
    )
    if reads.eager:
        logic += adder(address + 1)
    return logic + ram_resources(depth, reads.word_bits, reads.storage) * ports


@dataclass(frozen=True)
class _Cursor:
    """Where the loops stand. `row` and `column` are those of the first window being read."""

    row: Value
    column: Value
    offset: Value
    tap_step: Value
    word: Value
    passes: Value
    flags: Value
    group_start: Value
    group_end: Value
    move: Value


class LineBuffer(wiring.Component):
    """Stores words of pixels, and emits the words under a sliding window, padded with the fill.

    One read a cycle, with no gap between groups or frames. A group starts as soon as its last pixel
    is in. Each word read at once has a copy of the ring to itself, so any stride and dilation work.
    """

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        sweep = reads.sweep
        plain = sweep.group * sweep.window.stride[1]
        plain += sweep.group // sweep.target[1] * sweep.row_jump
        last = int(sweep.positions[-1] - sweep.positions[-2])
        moves = (plain, plain + sweep.row_jump, last, last) if sweep.groups > 1 else (last,) * 4
        self._moves = [move * reads.words for move in moves]
        self._address_bits = (reads.depth - 1).bit_length()
        super().__init__(
            {"i": In(stream.Signature(reads.word_bits)), "o": Out(stream.Signature(reads.layout))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reads = self._reads
        emit = Signal()
        walk = Signal()
        write = named(m, self.i.valid & self.i.ready, "write")
        cursor = self._walk(m, walk)
        addresses, stages = self._addresses(m, cursor, walk)

        def at_read(value: Value) -> Value:
            return registered(m, value, stages, when=walk)

        primed = flagged(m, Const(1), stages, when=walk)
        read = Signal()
        moves = [-move for move in self._moves]
        loss = lookup(
            registered(m, cursor.move, stages - 1, when=walk),
            moves,
            signed(bits_for(min(-1, *moves), max(moves))),
        )
        ends = flagged(m, cursor.group_end, stages - 1, when=walk)
        # A reset keeps the flags that steer out of shift registers, whose outputs come late.
        frame_end = flagged(m, cursor.group_end & cursor.move[1], stages, when=walk)
        lost = Signal(loss.shape())
        with m.If(walk):
            m.d.sync += lost.eq(Mux(ends, loss, 0))
        available = self._guard(m, write, read, lost, frame_end)
        starved = flagged(m, cursor.group_start, stages, when=walk) & ~available
        if reads.eager:
            first_pass = flagged(m, cursor.passes == 0, stages, when=walk)
            starved = first_pass & self._awaits_word(m, write, read & first_pass)
        m.d.comb += [
            emit.eq(~self.o.valid | self.o.ready),
            walk.eq(emit & ~starved),
            read.eq(walk & primed),
        ]

        fill = self._fill(m, at_read(cursor.word), emit)
        place, _ = counter(m, reads.depth, write, "place")
        words = []
        for port, (address, outside) in enumerate(
            zip(addresses, self._outside(m, cursor), strict=True)
        ):
            m.submodules[f"ring{port}"] = ring = ram(reads.depth, reads.word_bits, reads.storage)
            writer, reader = ring.write_port(), ring.read_port()
            m.d.comb += [
                writer.addr.eq(place),
                writer.data.eq(self.i.payload),
                writer.en.eq(write),
                reader.addr.eq(address),
                reader.en.eq(emit),
            ]
            word: Value = reader.data
            if outside is not None:
                word = Mux(registered(m, at_read(outside), when=emit), fill, word)
            words.append(registered(m, word, when=emit))
        early = registered(m, at_read(cursor.flags), WINDOW_LATENCY - 1, when=emit)
        flags = [flagged(m, flag, when=emit) for flag in early]
        m.d.comb += [
            self.o.payload.eq(Cat(words, flags)),
            self.o.valid.eq(flagged(m, read, WINDOW_LATENCY, when=emit)),
        ]
        return m

    def _walk(self, m: Module, walk: Value) -> _Cursor:
        reads, sweep = self._reads, self._reads.sweep
        height, width = sweep.target
        _, tile_end = counter(m, reads.tile, walk, "tile")
        inner = 1 if reads.depthwise else reads.words
        word, word_end = counter(m, inner, walk & tile_end, "word")
        tap_step, tap_end = counter(m, reads.tap_steps, walk & tile_end & word_end, "tap_step")
        last = named(m, word_end & tap_end, "last")
        passes, pass_end = counter(m, reads.passes, walk & tile_end & last, "pass")
        group_end = named(m, tile_end & last & pass_end, "group_end")
        first, group_start = Signal(init=1), Signal(init=1)
        with m.If(walk):
            m.d.sync += group_start.eq(group_end)
            with m.If(tile_end):
                m.d.sync += first.eq(last)

        row, column = Signal(range(max(height, 2))), Signal(range(max(width, 2)))
        row_end = named(m, member(column, np.arange(width) + reads.pixels >= width), "row_end")
        next_row = row + row_end
        next_column = column + Mux(row_end, reads.pixels - width, reads.pixels)
        group_row, group_column = row, column
        offset: Value = Const(0)
        if reads.tile > 1:
            group_row, group_column = Signal.like(row), Signal.like(column)
            offset = Signal(self._address_bits + 1)
            stride = sweep.window.stride[1]
            gains = [stride * reads.words, (stride + sweep.row_jump) * reads.words]
            with m.If(walk & tile_end):
                m.d.sync += [row.eq(group_row), column.eq(group_column), offset.eq(0)]
            with m.Elif(walk):
                m.d.sync += [row.eq(next_row), column.eq(next_column)]
                m.d.sync += offset.eq(offset + lookup(row_end, gains, len(offset)))
        final_row, final_column = divmod((sweep.groups - 1) * sweep.group, width)
        final: Value = named(m, (group_row == final_row) & (group_column == final_column), "final")
        if sweep.groups == 1:
            final = Const(1)
        with m.If(walk & group_end):
            for y, x in [(row, column), (group_row, group_column)][: 1 + (reads.tile > 1)]:
                m.d.sync += [y.eq(Mux(final, 0, next_row)), x.eq(Mux(final, 0, next_column))]
        extra_row = member(group_column, np.arange(width) + sweep.group % width >= width)
        return _Cursor(
            row=row,
            column=column,
            offset=offset,
            tap_step=tap_step,
            word=passes if reads.depthwise else word,
            passes=passes,
            flags=Cat(first, last, tile_end),
            group_start=group_start,
            group_end=group_end,
            move=Cat(extra_row, final),
        )

    def _in_next_row(self, cursor: _Cursor, pixel: int) -> Value:
        width = self._reads.sweep.target[1]
        return member(cursor.column, np.arange(width) + pixel >= width)

    def _taps(self, port: int) -> list[int]:
        """The tap that a port reads in each tap step. Spare ones repeat the last."""
        reads = self._reads
        final = reads.sweep.window.taps - 1
        return [min(step * reads.taps + port, final) for step in range(reads.tap_steps)]

    def _addresses(self, m: Module, cursor: _Cursor, walk: Value) -> tuple[list[Value], int]:
        """The address of each port, and the stages that it takes.

        It is the address of the oldest word that the group may need, plus less than one turn.
        """
        reads, sweep, depth = self._reads, self._reads.sweep, self._reads.depth
        wraps = depth.bit_count() > 1
        bits = self._address_bits + wraps

        def stage(value: Value) -> Value:
            return registered(m, (value | Const(0, bits))[:bits], when=walk)

        oldest = Signal(
            range(depth), init=int(sweep.positions[0] - sweep.back) * reads.words % depth
        )
        move = registered(m, cursor.move, when=walk)
        moved = around(m, oldest, move, [gain % depth for gain in self._moves], depth)
        with m.If(walk & flagged(m, cursor.group_end, when=walk)):
            m.d.sync += oldest.eq(moved)

        corners = []
        for pixel in range(reads.pixels):
            along = pixel * sweep.window.stride[1]
            offsets = [along * reads.words, (along + sweep.row_jump) * reads.words]
            corner: Value = oldest
            if pixel:
                below = registered(m, self._in_next_row(cursor, pixel), when=walk)
                corner = oldest + lookup(below, offsets, bits)
            elif reads.tile > 1:
                corner = oldest + stage(cursor.offset)
            corners.append(stage(corner))
        tap_step = registered(m, cursor.tap_step, when=walk)
        word = registered(m, cursor.word, when=walk)
        taps = []
        for port in range(reads.taps):
            offsets = [(sweep.back + sweep.tap_offset(t)) * reads.words for t in self._taps(port)]
            offset = lookup(tap_step, offsets, bits)
            taps.append(stage(offset | word if reads.words.bit_count() == 1 else offset + word))
        addresses = [stage(corner + tap) for corner in corners for tap in taps]
        if not wraps:
            return addresses, 3
        rests = [named(m, (address - depth)[:bits], "rest") for address in addresses]
        return [stage(Mux(r[-1], a, r)) for a, r in zip(addresses, rests, strict=True)], 4

    def _outside(self, m: Module, cursor: _Cursor) -> list[Value | None]:
        """For each port, whether it reads padding; None if it never does."""
        reads, sweep = self._reads, self._reads.sweep
        rows, columns = sweep.outside(0), sweep.outside(1)
        ports: list[Value | None] = []
        for pixel in range(reads.pixels):
            below = self._in_next_row(cursor, pixel)
            in_rows = [
                Mux(below, member(cursor.row, np.roll(row, -1)), member(cursor.row, row))
                for row in rows.T
            ]
            in_columns = [member(cursor.column, np.roll(column, -pixel)) for column in columns.T]
            flagged_rows = named(m, Cat(in_rows), "outside_rows")
            flagged_columns = named(m, Cat(in_columns), "outside_columns")
            for port in range(reads.taps):
                taps = [divmod(tap, sweep.window.size[1]) for tap in self._taps(port)]
                padded = any(rows[:, y].any() or columns[:, x].any() for y, x in taps)
                flags = [flagged_rows[y] | flagged_columns[x] for y, x in taps] if padded else []
                ports.append(select(cursor.tap_step, flags) if padded else None)
        return ports

    def _fill(self, m: Module, word: Value, emit: Value) -> Value:
        reads = self._reads
        codes = [code % (1 << reads.bits) for code in reads.fill]
        codes += codes[-1:] * (reads.words * reads.simd - len(codes))
        words = [
            sum(code << (lane * reads.bits) for lane, code in enumerate(codes[i : i + reads.simd]))
            for i in range(0, len(codes), reads.simd)
        ]
        if len(set(words)) == 1:
            return Const(words[0], reads.word_bits)
        return registered(m, lookup(word, words, reads.word_bits), when=emit)

    def _awaits_word(self, m: Module, write: Value, first_read: Value) -> Value:
        """Whether every word in the ring has been read once."""
        unread = Signal(range(-1, self._reads.depth), init=-1)
        m.d.sync += unread.eq(unread + Mux(first_read, write - 1, write))
        return unread[-1]

    def _guard(self, m: Module, write: Value, read: Value, loss: Value, frame_end: Value) -> Value:
        """Drives `i.ready`, and gives whether all that the next group needs is in the ring."""
        reads, sweep = self._reads, self._reads.sweep
        needs = (sweep.positions + sweep.ahead) * reads.words
        full = reads.depth - sweep.least_pixels * reads.words
        retreat = int((np.maximum.accumulate(needs) - needs).max()) + max(-min(self._moves), 0)
        frame = sweep.pixels * reads.words
        # Words beyond what the group needs. It sinks lowest when the reader has finished a frame.
        overshoot = max(int(needs.max()) - frame, 0)
        lowest = -(max(int(needs[0]), *self._moves, 1) + overshoot)
        spare = Signal(range(lowest, max(full, -int(needs[0])) + retreat + 2), init=-int(needs[0]))
        m.d.sync += spare.eq(spare + Mux(read, loss, 0) + write)
        m.d.comb += self.i.ready.eq(spare < full)
        if needs[:-1].max() <= frame:
            return spare >= 0
        # The last windows reach past the frame's end, and must not wait for the next frame.
        _, last_word = counter(m, frame, write, "written")
        frames = Signal(range(-2, (reads.depth + retreat + overshoot) // frame + 3), init=-1)
        m.d.sync += frames.eq(frames + (write & last_word) - (read & frame_end))
        return (spare >= 0) | (frames >= 0)
