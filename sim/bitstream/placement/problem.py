"""Describes the pieces and their nets in the form that `native/problem.h` reads."""

from collections.abc import Iterator, Mapping, Sequence

from nnef_fpga.sim.bitstream.placement import delays
from nnef_fpga.sim.bitstream.placement.lanes import Piece, Resource, Unit, control_set
from nnef_fpga.sim.bitstream.placement.packed import Cell, Packed
from nnef_fpga.sim.bitstream.placement.sites import Site, point
from nnef_fpga.sim.bitstream.xray.database import Tile

Row = Sequence[float]


def rows(
    netlist: Packed,
    pieces: Sequence[Piece],
    columns: Sequence[tuple[Resource, Sequence[Site]]],
    pins: Mapping[tuple[Cell, str], Tile],
) -> Iterator[Row]:
    """The units of the pieces come first, in their order. Then each of `pins` is a fixed unit."""
    yield [len(columns)]
    for resource, sites in columns:
        yield resource, len(sites), *(value for s in sites for value in (s.x, s.y, s.memory))
    yield [len(pieces)]
    yield from ((piece.resource, piece.height, piece.memory, piece.loose) for piece in pieces)

    units = [(number, unit) for number, piece in enumerate(pieces) for unit in piece.units]
    controls: dict[object, int] = {}
    yield [len(units) + len(pins)]
    for number, unit in units:
        flops = [cell for cell in unit.cells.values() if cell.kind == "SLICE_FFX"]
        control = controls.setdefault(control_set(flops[0]), len(controls)) if flops else -1
        yield number, unit.height, unit.slot, control, _pins(netlist, unit), unit.open, 0, 0
    yield from ((-1, 0, 0, -1, 0, 0, *point(tile)) for tile in pins.values())

    cells = [(cell, n) for n, (_, unit) in enumerate(units) for cell in unit.cells.values()]
    numbers: dict[object, int] = {cell: n for n, (cell, _) in enumerate(cells)}
    numbers |= {pin: len(cells) + n for n, pin in enumerate(pins)}
    yield [len(numbers)]
    yield from ((unit, delays.launch_ns(cell)) for cell, unit in cells)
    yield from ((len(units) + n, delays.launch_ns(cell)) for n, (cell, _) in enumerate(pins))

    def number_of(pin: tuple[Cell, str]) -> int | None:
        return numbers.get(pin[0], numbers.get(pin))

    nets = []
    for net, pin in netlist.drivers.items():
        sinks = [(number_of(sink), sink) for sink in netlist.sinks[net]]
        ends = [(n, *delays.input_delay(*sink)) for n, sink in sinks if n is not None]
        if ends and (driver := number_of(pin)) is not None:
            ends = list(dict.fromkeys(ends))
            nets.append([driver, len(ends), *(value for end in ends for value in end)])
    yield [len(nets)]
    yield from nets


def _pins(netlist: Packed, unit: Unit) -> int:
    """How many signals must be routed to it, but for those that a whole slice shares."""
    read = {
        net
        for cell in unit.cells.values()
        if cell.kind != "CARRY4"
        for port, net in cell.inputs.items()
        if port not in ("CK", "CLK", "CE", "SR") and port[0] != "W"
    }
    made = {net for cell in unit.cells.values() for net in cell.outputs.values()}
    return sum(not netlist.is_constant(net) for net in read - made)
