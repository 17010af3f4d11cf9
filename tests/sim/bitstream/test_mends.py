"""Rewritten cells compute what they did."""

from itertools import product

import pytest

from nnef_fpga.sim.bitstream import mends


def cell(kind, outputs, **pins):
    directions = {pin: "output" if pin in outputs else "input" for pin in pins}
    return {"type": kind, "connections": pins, "port_directions": directions}


@pytest.mark.parametrize(("bit", "select"), list(product(range(3), [2, "0", "1"])))
def test_a_carry_in_mid_chain_comes_from_the_next_sum(bit, select):
    chain = cell("CARRY4", ("CO", "O"), S=[select] * 4, CO=[10, 11, 12, 13], O=[20, 21, 22, 23])
    reader = cell("LUT2", ("O",), I0=[10 + bit], I1=[13], O=[30])
    module = {"cells": {"chain": chain, "reader": reader}, "netnames": {}}
    mends.keep_chains_whole(module)
    (added,) = (each for each in module["cells"].values() if each not in (chain, reader))
    assert 10 + bit not in chain["connections"]["CO"] and chain["connections"]["CO"][3] == 13
    assert (added["connections"]["I0"], added["connections"]["O"]) == ([21 + bit], [10 + bit])
    for carry, level in product((0, 1), (0, 1) if select == 2 else [int(select)]):
        row = (carry ^ level) + 2 * level * (select == 2)
        assert added["parameters"]["INIT"][-1 - row] == str(carry)


def test_a_carry_that_ends_its_chain_stays():
    chain = cell("CARRY4", ("CO", "O"), S=[2, 3, "0", "0"], CO=[10, 11, 12, 13], O=[20, 21, 22, 23])
    module = {"cells": {"chain": chain, "reader": cell("FDRE", (), D=[11])}, "netnames": {}}
    mends.keep_chains_whole(module)
    assert len(module["cells"]) == 2
