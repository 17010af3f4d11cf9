from collections import Counter

import pytest

from nnef_fpga.sim.synthesis.fanout import copy_registers

CLOCK, DATA, RESET = 2, 3, 4


def register(result, reset):
    pins = {"CLK": [CLOCK], "DI": [DATA], "LSR": [reset], "Q": [result]}
    directions = dict.fromkeys(pins, "input") | {"Q": "output"}
    return {"type": "TRELLIS_FF", "connections": pins, "port_directions": directions}


@pytest.mark.parametrize(("each", "copies"), [(64, 1), (192, 6)])
def test_a_crowded_register_is_copied_and_each_copy_stays_in_one_layer(each, copies):
    readers = {f"{'ab'[n % 2]}.r{n}": register(10 + n, RESET) for n in range(2 * each)}
    names = {name: {"hide_name": 0, "bits": c["connections"]["Q"]} for name, c in readers.items()}
    module = {"cells": {"reset": register(RESET, "0")} | readers, "netnames": names}
    copy_registers(module)

    drivers = {cell["connections"]["Q"][0]: cell for cell in module["cells"].values()}
    assert len(drivers) == len(readers) + copies
    resets = {name: cell["connections"]["LSR"][0] for name, cell in readers.items()}
    assert all(drivers[net] == register(net, "0") for net in resets.values())
    assert set(Counter(resets.values()).values()) == {2 * each // copies}
    assert len({(name[0], net) for name, net in resets.items()}) == max(copies, 2)
