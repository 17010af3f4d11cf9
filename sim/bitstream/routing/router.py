"""Runs the router, and writes its ways and its choice of pins into the design."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from nnef_fpga.sim import tools
from nnef_fpga.sim.bitstream import compiled
from nnef_fpga.sim.bitstream.routing import ends, problem
from nnef_fpga.sim.bitstream.signoff.net_delays import Route
from nnef_fpga.sim.bitstream.signoff.rewiring import Rewiring
from nnef_fpga.sim.bitstream.signoff.routed import Net, Pip
from nnef_fpga.sim.bitstream.signoff.timing import Analysis

_MAIN = Path(__file__).with_name("native") / "router.cpp"
_STEP = "Routing for speed"


def reroute(wires: Rewiring, analysis: Analysis, folder: Path, progress: tools.Progress) -> None:
    """As fast as it can, whatever the clock. If it finds no routes, nextpnr's stay."""
    progress(_STEP)
    design, fabric = wires.design, wires.fabric
    lanes, boxes = ends.logic_lanes(design), problem.Boxes(fabric)
    signals = (ends.opened(Route(n, fabric, analysis.delays), fabric, lanes) for n in analysis.nets)
    nets = [each for each in signals if each.terminals]
    moving = {each.net for each in nets}
    fixed = (pip for net in design.nets if net not in moving for pip in net.pips)
    blocked = [fabric.node(tile, target) for tile, target, _ in fixed if "." not in target]
    file = folder / "routing.bin"
    with file.open("wb") as written:
        written.writelines(problem.tables(boxes, nets, blocked, analysis))
    if (numbers := compiled.solve(_MAIN, file, _STEP, progress)) is None:
        return

    answers = iter(numbers)
    pins: dict[ends.Lane, dict[Net, str]] = defaultdict(dict)
    ways = [list(_chosen_pins(each, answers, pins)) for each in nets]
    for net, box, switch in zip(answers, answers, answers, strict=True):
        ways[net].append(boxes.pip(box, switch))
    wires.replace({each.net: _whole(each, way) for each, way in zip(nets, ways, strict=True)})
    for lane, chosen in pins.items():
        ends.move_inputs(lanes[lane], chosen)
    design.list_sinks()
    analysis.update()


def _chosen_pins(
    opened: ends.Opened, answers: Iterator[int], pins: dict[ends.Lane, dict[Net, str]]
) -> Iterator[Pip]:
    """The pips from the switch boxes to a net's terminals. It notes each LUT's pin in `pins`."""
    for terminal, pin in zip(opened.terminals, answers, strict=False):
        yield from terminal.pins[pin].pips
        if terminal.lane:
            pins[terminal.lane][opened.net] = f"A{pin + 1}"


def _whole(opened: ends.Opened, way: Sequence[Pip]) -> list[Pip]:
    return [*opened.kept, *(pip for source in opened.sources for pip in source.pips), *way]
