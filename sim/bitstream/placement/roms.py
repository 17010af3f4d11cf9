"""Turns the LUT RAMs that are never written into plain LUTs, which need no write port routed."""

from collections.abc import Iterator, Sequence
from typing import Any

from nnef_fpga.sim.bitstream.mends import fresh_nets

Bit = int | str


def as_logic(module: dict[str, Any]) -> None:
    """Changes a module of Yosys's JSON in place. It computes what it did before."""
    cells = module["cells"]
    fresh = fresh_nets(module)
    read = {
        bit
        for cell in cells.values()
        for port, bits in cell["connections"].items()
        if cell["port_directions"][port] == "input"
        for bit in bits
    }

    def add(name: str, kind: str, inputs: dict[str, Bit], output: Bit, **parameters: str) -> None:
        cells[name] = {
            "hide_name": 0,
            "type": kind,
            "parameters": parameters,
            "attributes": {},
            "port_directions": dict.fromkeys(inputs, "input") | {"O": "output"},
            "connections": {port: [bit] for port, bit in (inputs | {"O": output}).items()},
        }

    def look_up(name: str, address: Sequence[Bit], digits: str, output: Bit) -> None:
        if len(address) > 6:
            halves = {"I0": next(fresh), "I1": next(fresh)}
            for n, half in enumerate(halves.values()):
                module["netnames"][f"{name}.{n}.out"] = {"bits": [half], "attributes": {}}
                look_up(
                    f"{name}.{n}",
                    address[:-1],
                    digits[n * len(digits) // 2 :][: len(digits) // 2],
                    half,
                )
            add(name, f"MUXF{len(address)}", {**halves, "S": address[-1]}, output)
            return
        address, digits = reduced(address, digits)
        pins = {f"I{n}": bit for n, bit in enumerate(address or ["0"])}
        add(name, f"LUT{len(pins)}", pins, output, INIT=digits[::-1] * (1 if address else 2))

    for name, cell in list(cells.items()):
        if cell["type"].startswith("RAM") and cell["connections"].get("WE") == ["0"]:
            del cells[name]
            for port, address, digits, output in _read_ports(cell):
                if output in read:
                    look_up(f"{name}.{port}", address, digits, output)


def reduced(address: Sequence[Bit], digits: str) -> tuple[list[Bit], str]:
    """The same table, first row first, without inputs that are constant, repeated or idle."""
    nets = list(dict.fromkeys(bit for bit in address if isinstance(bit, int)))
    rows = [sum(1 << n for n, bit in enumerate(address) if bit == "1")]
    for net in nets:
        weight = sum(1 << n for n, bit in enumerate(address) if bit == net)
        rows += [row | weight for row in rows]
    table, kept = "".join(digits[row] for row in rows), list[Bit]()
    for net in nets:
        step = 1 << len(kept)
        low, high = (
            "".join(table[start : start + step] for start in range(first, len(table), 2 * step))
            for first in (0, step)
        )
        if low == high:
            table = low
        else:
            kept.append(net)
    return kept, table


def _read_ports(cell: dict[str, Any]) -> Iterator[tuple[str, list[Bit], str, Bit]]:
    """The name, the address, the contents and the net of each output."""
    ports = cell["connections"]

    def bus(name: str) -> list[Bit]:
        return ports.get(name) or [
            ports[f"{name}{n}"][0] for n in range(8) if f"{name}{n}" in ports
        ]

    def digits(name: str, length: int) -> str:
        return str(cell["parameters"].get(name, "")).replace("x", "0").zfill(length)[::-1]

    if cell["type"].endswith("M"):
        for letter in "ABCD":
            for n, bit in enumerate(ports.get(f"DO{letter}", ())):
                contents = digits(f"INIT_{letter}", 64)[n :: 2 if cell["type"] == "RAM32M" else 1]
                yield f"{letter}{n}", bus(f"ADDR{letter}"), contents, bit
    else:
        for port, address in (("O", "A"), ("SPO", "A"), ("DPO", "DPRA")):
            for bit in ports.get(port, ()):
                yield port, bus(address), digits("INIT", 1 << len(bus(address))), bit
