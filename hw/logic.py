"""Small pieces of logic, written so that they map to few LUTs."""

from collections.abc import Iterable, Sequence

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ValueLike


def named(m: Module, value: Value, name: str) -> Signal:
    """`value` as a wire. Amaranth builds an expression anew for each of its uses."""
    wire = Signal(value.shape(), name=name)
    m.d.comb += wire.eq(value)
    return wire


def registered(
    m: Module, value: Value, cycles: int = 1, *, when: Value | None = None, keep: bool = False
) -> Value:
    """`value`, `cycles` later, through data registers, which have no reset.

    Three in a row become a shift register, which takes a LUT a bit and is slow. Yosys ends such a
    row at the register after one with `keep`.
    """
    for _ in range(cycles):
        attrs = {"keep": "true"} if keep else {}
        register = Signal(value.shape(), reset_less=True, name="r", attrs=attrs)
        if when is None:
            m.d.sync += register.eq(value)
        else:
            with m.If(when):
                m.d.sync += register.eq(value)
        value = register
    return value


def flagged(m: Module, flag: Value, cycles: int = 1, *, when: ValueLike = 1) -> Value:
    """`flag`, `cycles` later, through registers that a reset clears."""
    for _ in range(cycles):
        register = Signal(name="flag")
        with m.If(when):
            m.d.sync += register.eq(flag)
        flag = register
    return flag


def counter(m: Module, count: int, step: Value, name: str) -> tuple[Value, Value]:
    """Counts `step` from 0 to `count - 1`, over and over. Gives the value and `last`."""
    if count == 1:
        return Const(0, 1), Const(1)
    value = Signal(range(count), name=name)
    last = Signal(name=f"{name}_last")
    with m.If(step):
        m.d.sync += [value.eq(value + 1), last.eq(value == count - 2)]
        with m.If(last):
            m.d.sync += value.eq(0)
    return value, last


def last_step(m: Module, steps: int, step: Value, name: str = "lap") -> Value:
    """A register that is 1 while the next cycle with `step` is the last of a round of `steps`.

    It counts up into its top bit, which takes a carry chain and no comparison.
    """
    if steps == 1:
        return Const(1)
    bits = (steps - 2).bit_length()
    count = Signal(bits + 1, init=(1 << bits) - (steps - 1), name=name)
    with m.If(step):
        m.d.sync += count.eq(count + 1)
        with m.If(count[-1]):
            m.d.sync += count.eq(count.init)
    return count[-1]


def select(index: Value, values: Sequence[Value]) -> Value:
    """`values[index]`, as a tree of multiplexers; anything if `index` is too large."""
    bit = 0
    while len(values) > 1:
        pairs = [values[i : i + 2] for i in range(0, len(values), 2)]
        values = [p[0] if p[0] is p[-1] else Mux(index[bit], p[1], p[0]) for p in pairs]
        bit += 1
    return values[0]


def choose(m: Module, index: Value, options: Sequence[Value]) -> Value:
    """As `select`, for wide options: bits that the chosen one lacks may be anything."""
    level = list(options)
    for bit in range((len(level) - 1).bit_length()):
        level = [_either(m, index[bit], *level[at : at + 2]) for at in range(0, len(level), 2)]
    return level[0]


def _either(m: Module, select: Value, first: Value, second: Value | None = None) -> Value:
    if second is None:
        return first
    shared = min(len(first), len(second))
    rest = max(first, second, key=len)[shared:]
    return named(m, Cat(Mux(select, second[:shared], first[:shared]), rest), "choice")


def choice_luts(options: int) -> float:
    """LUTs a bit of `choose`. One picks among four; Yosys spends more on wider choices."""
    if options <= 4:
        return float(options > 1)
    return max(2.0, options / 2.9)


def member(index: Value, chosen: Iterable[bool]) -> Value:
    """`chosen[index]`; anything if `index` is too large."""
    flags = [bool(flag) for flag in chosen]
    if all(flags) or not any(flags):
        return Const(flags[0], 1)
    if len(flags) <= 64:
        mask = sum(flag << i for i, flag in enumerate(flags))
        return Const(mask, 1 << len(index)).bit_select(index, 1)
    if sum(flags) <= 4:
        return Cat(index == i for i, flag in enumerate(flags) if flag).any()
    edges = [i for i in range(1, len(flags)) if flags[i] != flags[i - 1]]
    return Cat(flags[0], *(index >= edge for edge in edges)).xor()


def lookup(index: Value, entries: Sequence[int], shape: Shape | int) -> Value:
    """`entries[index]`, cut to `shape`, for a few constants."""
    constants = {entry: Const(entry, shape) for entry in entries}
    return select(index, [constants[entry] for entry in entries])


def around(m: Module, place: Value, index: Value, gains: Sequence[int], size: int) -> Value:
    """The next value of a register `place` that counts modulo `size`; each gain is below that."""
    moved = place + lookup(index, gains, len(place))
    if size.bit_count() == 1:
        return moved
    losses = lookup(index, [gain - size for gain in gains], len(place) + 1)
    wrapped = named(m, (place + losses)[: len(losses)], "wrapped")
    return Mux(wrapped[-1], moved, wrapped)


def split(word: Value, bits: int, *, signed: bool = False) -> list[Value]:
    """The fields of `bits` each in `word`, lowest first."""
    fields = [word[start : start + bits] for start in range(0, len(word), bits)]
    return [field.as_signed() if signed else field for field in fields]
