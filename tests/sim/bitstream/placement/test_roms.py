"""A LUT RAM that is never written becomes logic with the same function."""

import itertools
import random

import pytest

from nnef_fpga.sim.bitstream.placement.roms import as_logic


def cell(kind, inputs, outputs, **parameters):
    directions = dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output")
    fields = {"port_directions": directions, "connections": inputs | outputs}
    return {"type": kind, "parameters": parameters, **fields}


def module(memory, outputs):
    return {"cells": {"rom": memory, "reader": cell("PS7", {"IN": outputs}, {})}, "netnames": {}}


def level(cells, net, given):
    if net in given:
        return given[net]
    (driver,) = (each for each in cells.values() if each["connections"].get("O") == [net])
    pins = {p: level(cells, b[0], given) for p, b in driver["connections"].items() if p != "O"}
    if driver["type"].startswith("MUXF"):
        return pins[f"I{pins['S']}"]
    assert len(driver["parameters"]["INIT"]) == 2 ** int(driver["type"][3]) == 2 ** len(pins)
    return int(driver["parameters"]["INIT"][::-1][sum(v << int(p[1]) for p, v in pins.items())])


def rows(address):
    """Each way that the address's nets can be, and the word that it names."""
    nets = sorted({bit for bit in address if isinstance(bit, int)})
    for levels in itertools.product((0, 1), repeat=len(nets)):
        given = {"0": 0, "1": 1, **dict(zip(nets, levels, strict=True))}
        yield given, sum(given[bit] << n for n, bit in enumerate(address))


def draw_address(rng, width):
    return [rng.choice([2 + n] * 6 + ["0", "1", 2]) for n in range(width)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("width", [6, 7, 8])
def test_single_port_memories(seed, width):
    rng = random.Random(seed)
    address = draw_address(rng, width)
    contents = rng.getrandbits(2**width) if seed else 2**32 - 1
    pins = {"A": address} if width == 8 else {f"A{n}": [bit] for n, bit in enumerate(address)}
    digits = f"{contents:0{2**width}b}"
    found = module(cell(f"RAM{2**width}X1S", pins | {"WE": ["0"]}, {"O": [50]}, INIT=digits), [50])
    as_logic(found)
    for given, word in rows(address):
        assert level(found["cells"], 50, given) == contents >> word & 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("kind", "width", "bits"), [("RAM32M", 5, 2), ("RAM64M", 6, 1)])
def test_memories_with_four_ports(seed, kind, width, bits):
    rng = random.Random(seed)
    addresses = {f"ADDR{port}": draw_address(rng, width) for port in "ABCD"}
    outputs = {f"DO{port}": [50 + 2 * n, 51 + 2 * n][:bits] for n, port in enumerate("ABCD")}
    contents = {port: rng.getrandbits(64) for port in "ABCD"}
    digits = {f"INIT_{port}": f"{value:064b}" for port, value in contents.items()}
    found = module(cell(kind, addresses | {"WE": ["0"]}, outputs, **digits), list(range(50, 58)))
    as_logic(found)
    for port in "ABCD":
        for given, word in rows(addresses[f"ADDR{port}"]):
            for n, net in enumerate(outputs[f"DO{port}"]):
                assert level(found["cells"], net, given) == contents[port] >> word * bits + n & 1


def test_a_memory_that_is_written_stays():
    memory = cell("RAM256X1S", {"A": list(range(2, 10)), "WE": [10]}, {"O": [50]}, INIT="1")
    found = module(memory, [50])
    as_logic(found)
    assert found["cells"]["rom"] is memory
