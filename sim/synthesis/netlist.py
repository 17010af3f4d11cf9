"""Reads a flattened Yosys netlist: each cell's nets, and the instance that it came from."""

import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

_MODULE = re.compile(rb"module\s+\\?([^\s(;]+)")
_POSITION = re.compile(r"([^|:]+):(\d+)")


def pins(cell: Mapping[str, Any], direction: str) -> Iterator[tuple[str, int, int]]:
    """Port, index and net of each input or each output, without constants."""
    for port, bits in cell["connections"].items():
        if cell.get("port_directions", {}).get(port) == direction:
            yield from ((port, i, bit) for i, bit in enumerate(bits) if isinstance(bit, int))


def carry_sites(netlist: Mapping[str, Any]) -> dict[str, int]:
    """For each CARRY4, how many of its used bits no LUT of their own feeds.

    Only the LUT beside a bit can drive its `S` input. So where a register or the LUT of another
    bit does that, the site is spent on passing the signal through. A bit whose `S` is 0 is either
    spare or gives a carry out, which the bit below can give as well.
    """
    cells = netlist["cells"]
    free_luts = {
        cell["connections"]["O"][0]
        for cell in cells.values()
        if cell["type"].startswith(("LUT", "INV"))
    }
    sites = {}
    for name, cell in cells.items():
        if cell["type"] == "CARRY4":
            used = [bit for bit in cell["connections"]["S"] if bit not in ("0", "x")]
            own = free_luts.intersection(used)
            free_luts -= own
            sites[name] = len(used) - len(own)
    return sites


def owners(
    netlist: Mapping[str, Any], verilog: Mapping[str, bytes], inside: str = ""
) -> dict[str, str]:
    """For each cell of a module in Yosys's JSON, its instance, or "" for the top level itself.

    Memories and DSPs keep their hierarchical names, and registers and carry chains their source
    lines. Logic has neither after mapping, and goes with the nearest such cell that it feeds.
    The instances in the one named `inside` count as if they were at the top level.
    """

    def head(name: str) -> str:
        path = name.replace("$flatten", "").replace("\\", "").split(".", 2)
        return path[1] if path[0] == inside and path[1:] else path[0]

    cells = {name: cell for name, cell in netlist["cells"].items() if cell["type"] != "$scopeinfo"}
    instances: dict[str, set[str]] = defaultdict(set)
    for name, cell in netlist["cells"].items():
        if cell["type"] == "$scopeinfo":
            instances[cell["attributes"]["module"].strip()].add(head(name))
    known = set().union(*instances.values()) - {inside}
    starts = {name: _module_starts(text) for name, text in verilog.items()}
    aliases: dict[int, set[str]] = defaultdict(set)
    for name, net in netlist["netnames"].items():
        for bit in net["bits"]:
            aliases[bit].add(head(name))

    found = {}
    for name, cell in cells.items():
        source = _POSITION.match(cell["attributes"].get("src", ""))
        if head(name) in known:
            found[name] = head(name)
        elif source and source[1] in starts:
            lines, modules = starts[source[1]]
            choices = instances.get(modules[bisect_right(lines, int(source[2])) - 1], {""})
            named = {head for _, _, bit in pins(cell, "output") for head in aliases[bit]}
            found[name] = min(choices & named or choices)

    drivers = {bit: name for name, cell in cells.items() for _, _, bit in pins(cell, "output")}
    queue = deque(found)
    while queue:
        name = queue.popleft()
        for _, _, bit in pins(cells[name], "input"):
            if bit in drivers and drivers[bit] not in found:
                found[drivers[bit]] = found[name]
                queue.append(drivers[bit])
    return {name: found.get(name, "") for name in cells}


def _module_starts(text: bytes) -> tuple[list[int], list[str]]:
    lines, modules = [0], [""]
    for number, line in enumerate(text.split(b"\n"), 1):
        if match := _MODULE.match(line):
            lines.append(number)
            modules.append(match[1].decode(errors="replace"))
    return lines, modules
