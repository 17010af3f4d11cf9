"""Joining LUTs changes no function, and makes no path longer."""

import copy
import random
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from nnef_fpga.sim.bitstream import levels

INPUTS = range(2, 9)


def lut(output, inputs, digits):
    pins = {f"I{n}": [net] for n, net in enumerate(inputs)} | {"O": [output]}
    return {"type": f"LUT{len(inputs)}", "parameters": {"INIT": digits}, "connections": pins}


def module_of(cells, outputs):
    flops = [{"type": "FDRE", "connections": {"D": [net]}} for net in outputs]
    return {"cells": {f"c{n}": cell for n, cell in enumerate([*cells, *flops])}}


def behaviour(module, net):
    """The net's truth table, and the most LUTs in a row before it."""
    drivers = {c["connections"]["O"][0]: c for c in module["cells"].values() if c["type"] != "FDRE"}
    if net not in drivers:
        return [row[INPUTS.index(net)] for row in product((0, 1), repeat=len(INPUTS))], 0
    cell = drivers[net]
    pins = [nets[0] for pin, nets in sorted(cell["connections"].items()) if pin != "O"]
    tables, depths = zip(*(behaviour(module, each) for each in pins), strict=True)
    digits = "10" if cell["type"] == "INV" else cell["parameters"]["INIT"][::-1]
    rows = (sum(bit << n for n, bit in enumerate(bits)) for bits in zip(*tables, strict=True))
    return [int(digits[row]) for row in rows], max(depths) + 1


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_any_logic_computes_the_same(seed):
    rng, nets, cells = random.Random(seed), list(INPUTS), []
    for net in range(10, 20):
        inputs = rng.sample(nets, rng.choice([1, 2, 2, 3, 5]))
        cells.append(lut(net, inputs, "".join(rng.choices("01", k=1 << len(inputs)))))
        if len(inputs) == 1:
            cells[-1] = {"type": "INV", "connections": {"I": inputs, "O": [net]}}
        nets.append(net)
    outputs = rng.sample(nets[len(INPUTS) :], 4)
    before = module_of(cells, outputs)
    after = copy.deepcopy(before)
    levels.shorten(after)
    assert after["cells"].keys() <= before["cells"].keys()
    for net in outputs:
        (table, depth), (wanted, most) = behaviour(after, net), behaviour(before, net)
        assert table == wanted and depth <= most


def test_a_row_of_gates_becomes_one_lut():
    module = module_of([lut(10 + n, [9 + n if n else 2, 3 + n], "1000") for n in range(5)], [14])
    levels.shorten(module)
    assert [cell["type"] for cell in module["cells"].values()] == ["LUT6", "FDRE"]
