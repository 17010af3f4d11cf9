"""Runs the placer, and writes each cell's place into the netlist."""

from collections.abc import Iterable
from pathlib import Path

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream import compiled
from nnef_fpga.sim.bitstream.placement import lanes, problem, sites
from nnef_fpga.sim.bitstream.placement.packed import Cell, Packed
from nnef_fpga.sim.bitstream.xray.database import Tile
from nnef_fpga.sim.bitstream.xray.fabric import Fabric

_MAIN = Path(__file__).with_name("native") / "placer.cpp"
_PLACE = "NEXTPNR_BEL"


class NoRoom(CheckError):
    """The design is more than the open tools can place or route on the part."""


def place(
    netlist: Packed,
    fabric: Fabric,
    folder: Path,
    *,
    seed: int,
    progress: tools.Progress,
) -> int:
    """Returns by how many tiles a pin of the processor lies right of all cells that it joins.

    Raises NoRoom if the part is too small. `seed` alone decides what is left to chance.
    """
    pieces, columns = lanes.pieces(netlist), sites.columns(fabric.database)
    for kind, name in sites.single_places(fabric.database).items():
        for cell in netlist.of_kind(kind):
            cell.attributes[_PLACE] = name
    pins: dict[tuple[Cell, str], Tile] = {}
    for processor in netlist.of_kind("PS7"):
        tile = fabric.database.grid[processor.attributes[_PLACE].partition("/")[0]]
        ports = [port for port, net in processor.inputs.items() if not netlist.is_constant(net)]
        ports += [port for port, net in processor.outputs.items() if netlist.sinks[net]]
        found = sites.processor_pins(fabric, tile, ports)
        pins |= {(processor, port): beside for port, beside in found.items()}
    lines = [(seed,), *problem.rows(netlist, pieces, columns, pins)]
    places = solve(lines, folder, progress)

    every = [site for _, column in columns for site in column]
    units = [unit for piece in pieces for unit in piece.units]
    stored = {place for unit, place in zip(units, places, strict=False) if "{}FF" in unit.cells}
    for unit, (site, slot) in zip(units, places, strict=False):
        lane = slot % lanes.LANES
        for name, cell in unit.cells.items():
            # The first flip-flop has an output of its own, so one that comes alone takes that.
            name = "{}FF" if slot != lane and (site, lane) not in stored else name
            cell.attributes[_PLACE] = every[site].name(name.format("ABCD"[lane]))

    def column(cell: Cell) -> int:
        return fabric.database.grid[cell.attributes[_PLACE].partition("/")[0]].x

    def overhang(cell: Cell, port: str, tile: Tile) -> int:
        net = cell.inputs.get(port) or cell.outputs[port]
        return tile.x - max(column(end) for end, _ in (netlist.drivers[net], *netlist.sinks[net]))

    return max([0, *(overhang(*pin, tile) for pin, tile in pins.items())])


def solve(
    lines: Iterable[problem.Row], folder: Path, progress: tools.Progress
) -> list[tuple[int, int]]:
    """The site and the slot of each unit."""
    text = "".join(" ".join(f"{value:.10g}" for value in line) + "\n" for line in lines)
    (folder / "placement.txt").write_text(text, "ascii")
    numbers = compiled.solve(_MAIN, folder / "placement.txt", "Placing", progress)
    if numbers is None:
        raise NoRoom("The part has no room for the design.")
    return list(zip(numbers[::2], numbers[1::2], strict=True))
