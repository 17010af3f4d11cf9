"""The placer's picture of the part, against Project X-Ray's database."""

import pytest
from made_once import open_tools

from nnef_fpga.sim.bitstream.placement import sites


@pytest.mark.slow
@pytest.mark.parametrize("part", ["xc7z010clg400-1", "xc7z020clg400-1"])
def test_every_pin_of_the_shells_ports_has_a_row(part):
    fabric = open_tools().fabric(part)
    tile = fabric.database.grid[sites.single_places(fabric.database)["PS7"].partition("/")[0]]
    names = [name for name, _ in fabric.pins(tile.kind).values()]
    ports = [name for name in names if name.startswith(("MAXIGP0", "SAXIHP0", "SAXIHP2"))]
    pins = sites.processor_pins(fabric, tile, ports)
    rows = [sites.point(beside)[1] for beside in pins.values()]
    assert list(pins) == ports and max(rows) - min(rows) == 49
