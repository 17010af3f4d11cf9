"""A pipelined divider: non-restoring, so one adder and one cycle for each bit of the quotient."""

from amaranth import Cat, Const, Module, Value

from nnef_fpga.hw.arithmetic.multiplier import add_on_chain
from nnef_fpga.hw.block import Resources
from nnef_fpga.hw.costs import adder
from nnef_fpga.hw.logic import registered
from nnef_fpga.hw.pipeline import delay_resources


def divide(m: Module, dividend: Value, divisor: Value, bits: int) -> Value:
    """The unsigned quotient, which must fit in `bits`, that many cycles later."""
    width = len(divisor) + 1
    dividend = Cat(dividend, Const(0, bits))
    remainder, rest = dividend[bits:][: width - 1], dividend[:bits]
    subtract: Value = Const(1, 1)
    quotient: Value = Const(0, 0)
    for _ in range(bits):
        term = Cat(divisor, Const(0, 1)) ^ subtract.replicate(width)
        remainder = registered(m, add_on_chain(Cat(rest[-1], remainder), term, subtract, width))
        subtract = ~remainder[-1]
        quotient = Cat(remainder[-1], registered(m, quotient))
        rest, divisor = registered(m, rest[:-1]), registered(m, divisor)
    return ~quotient


def divider_resources(divisor_bits: int, bits: int) -> Resources:
    adders = adder(divisor_bits + 2) * bits
    return sum((delay_resources(1, cycles) for cycles in range(bits)), adders)
