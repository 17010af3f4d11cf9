"""The delay from a net's driver to each of its sinks, along the route that nextpnr chose.

nextpnr's own figures will not do. They leave out the pins of a slice, which take up to half a
nanosecond, and are mere estimates wherever the router has swapped a LUT's inputs.
"""

from dataclasses import dataclass, replace

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream.signoff.routed import Cell, Net, Pip
from nnef_fpga.sim.bitstream.xray.cell_delays import CellDelays, Delay
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric, Switch

_BYPASS_PINS = {"F7AMUX": "AX", "F7BMUX": "CX", "F8MUX": "BX"}
_MEMORY_PINS = {f"WA{n}": f"D{n}" for n in range(1, 7)} | {"WA7": "CX", "WA8": "BX"}
_CONTROL_PINS = {"CK": "CLK", "CLK": "CLK", "CE": "CE", "SR": "SR", "CIN": "CIN", "CYINIT": "AX"}


@dataclass(slots=True)
class Branch:
    """A node of a route. The times count from the driver's output."""

    node: int
    parent: "Branch | None"
    pip: Pip
    switch: Switch
    load_pf: float
    early_ns: float = 0
    late_ns: float = 0


class Route:
    """A net's tree of nodes, with Elmore's delays on top of each switch's own."""

    def __init__(self, net: Net, fabric: Fabric, delays: CellDelays) -> None:
        assert net.driver
        self.net, self._delays = net, delays
        self._driver, self._output = net.driver
        self._entries: dict[tuple[str, str, str], tuple[int, Switch]] = {}
        self._inner: dict[tuple[str, str], str] = {}
        self.branches: dict[int, Branch] = {}
        order, children = [], {}  # type: list[Branch], dict[int, list[Branch]]
        for pip in net.pips:
            tile, target, source = pip
            if "." in target and "." in source:
                self._inner[tile.name, target] = source
            elif "." in target:
                site, _, wire = target.partition(".")
                pin, switch = fabric.pins(tile.kind)[source]
                # The router may have swapped a LUT's inputs, so there the wire outside counts.
                key = tile.name, site, pin if site.startswith("SLICE") else wire
                self._entries[key] = fabric.node(tile, source), switch
            else:
                node = fabric.node(tile, target)
                if "." in source:
                    switch, siblings = self._exit(*fabric.pins(tile.kind)[target]), order
                else:
                    switch = _pip(fabric, tile, target, source)
                    siblings = children.setdefault(fabric.node(tile, source), [])
                self.branches[node] = Branch(node, None, pip, switch, fabric.pf[node])
                siblings.append(self.branches[node])
        for branch in order:
            for child in children.get(branch.node, ()):
                child.parent = branch
                order.append(child)
        if len(order) != len(self.branches):
            raise CheckError(f"nextpnr's route of {net.name} is in pieces.")
        for branch in reversed(order):
            if branch.parent:
                switch = branch.switch
                branch.parent.load_pf += switch.load_pf if switch.buffered else branch.load_pf
        for branch in order:
            node, switch, before = branch.node, branch.switch, branch.parent
            charge = switch.drive_kohm * branch.load_pf
            charge += fabric.kohm[node] * (branch.load_pf - fabric.pf[node] / 2)
            branch.early_ns = (before.early_ns if before else 0) + switch.early_ns + charge
            branch.late_ns = (before.late_ns if before else 0) + switch.late_ns + charge

    def last_branch(self, cell: Cell, port: str) -> Branch | None:
        """The node from which a sink is fed, or None if the net reaches it within its slice."""
        entry = self._entry(cell, port)
        return self.branches[entry[1]] if entry else None

    def delay(self, cell: Cell, port: str) -> Delay:
        kind, target = cell.slice_kind, cell.bel.lower()
        if entry := self._entry(cell, port):
            pin, node, switch = entry
            branch = self.branches[node]
            early, late = self._delays.in_slice(kind, pin.lower(), target) if kind else (0, 0)
            return branch.early_ns + switch.early_ns + early, branch.late_ns + switch.late_ns + late
        if kind and (cell.tile, cell.site) == (self._driver.tile, self._driver.site):
            return self._delays.in_slice(kind, self._source(), target)
        raise CheckError(f"nextpnr's route of {self.net.name} misses {port} of {cell.name}.")

    def _entry(self, cell: Cell, port: str) -> tuple[str, int, Switch] | None:
        for pin in self._slice_pins(cell, port) if cell.slice_kind else [port]:
            if entry := self._entries.get((cell.tile.name, cell.site, pin)):
                return pin, *entry
        return None

    def _slice_pins(self, cell: Cell, port: str) -> list[str]:
        """The pins of the slice by which the net may reach a cell's port."""
        letter = cell.bel[0]
        if port in _CONTROL_PINS:
            return [_CONTROL_PINS[port]]
        if cell.bel.endswith("LUT"):
            if port in _MEMORY_PINS:
                return [_MEMORY_PINS[port]]
            others = {"WE": ["WE", "CE"], "DI1": [f"{letter}I", "BI", "DI"], "DI2": [f"{letter}X"]}
            return others.get(port, [letter + port[1]])
        if cell.bel in _BYPASS_PINS:
            return [_BYPASS_PINS[cell.bel]] if port == "S0" else []
        if cell.bel == "CARRY4":
            letter = "ABCD"[int(port[-1])]
            selected = f"{letter}CY0_OUT" if port.startswith("DI") else ""
        else:
            selected = f"{cell.bel}MUX_OUT"
        source = self._inner.get((cell.tile.name, f"{cell.site}.{selected}"))
        return [f"{letter}X"] if source == f"{cell.site}.{letter}X" else []

    def _exit(self, pin: str, switch: Switch) -> Switch:
        """A site's output pin, with the multiplexer before it."""
        if not (kind := self._driver.slice_kind):
            return switch
        early, late = self._delays.in_slice(kind, self._source(), pin.lower())
        return replace(switch, early_ns=switch.early_ns + early, late_ns=switch.late_ns + late)

    def _source(self) -> str:
        """What the slice's SDF file calls the driver."""
        bel = self._driver.bel.lower()
        return f"carry4_{self._output.lower()}" if bel == "carry4" else bel


def _pip(fabric: Fabric, tile: Tile, target: str, source: str) -> Switch:
    switch = fabric.switches(tile.kind)[target][source]
    pins = fabric.pins(tile.kind)
    if source in pins and target in pins and tile.kind.startswith("CLB"):
        # The route passes through a spare LUT.
        entry, drive = pins[source][1], pins[target][1].drive_kohm
        early, late = switch.early_ns + entry.early_ns, switch.late_ns + entry.late_ns
        return Switch(early, late, drive, 0, buffered=True)
    return switch
