"""The command that makes a bitstream, and what `build --bitstream` prints of one."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from nnef_fpga import flow
from nnef_fpga.flow.cli import options, terminal
from nnef_fpga.flow.cli.terminal import say
from nnef_fpga.flow.figures import number

if TYPE_CHECKING:
    from nnef_fpga.flow.folder.implementation import Implementation


def bitstream(
    directory: options.Directory,
    toolchain: Annotated[
        Literal["vivado", "open"] | None,
        Option(help="By default the plan's, or the open tools if Vivado is not on PATH."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Place and route a build, and make deploy/accelerator.bit."""
    with terminal.working(json) as progress:
        done = flow.bitstream(directory, progress, toolchain=toolchain)
    terminal.notes(done.notes)
    if json:
        terminal.print_json(done.model_dump(mode="json"))
    else:
        print_implementation(done)
        say(f"\nCopy {directory / 'deploy'} to the board, and open inference.ipynb.")
    terminal.finish(done.problems)


def print_implementation(done: "Implementation") -> None:
    counts = {"LUTs": done.lut, "flip-flops": done.ff, "DSPs": done.dsp, "BRAM36": done.bram36}
    used = ", ".join(f"{number(n)} {name}" for name, n in counts.items() if n is not None)
    say(f"\nRouted by {'Vivado' if done.toolchain == 'vivado' else 'nextpnr'}:")
    say(f"Resources: {used}")
    fastest = f"up to {done.fmax_mhz:.1f} MHz; " if done.fmax_mhz else ""
    say(
        f"Timing:    {fastest}slack at {done.asked_mhz:g} MHz is {done.setup_slack_ns:g} ns for "
        f"setup and {done.hold_slack_ns:g} ns for hold"
    )
    if layers := list(dict.fromkeys(stage.layer for stage in done.critical_path)):
        say(f"Slowest:   a path through {', then '.join(layers)}")
    if done.read_back:
        say(f"Read back: {sum(done.read_back.values()):,} cells equal the netlist")
    rate = f"Rate:      {number(done.fps)} frames a second at {done.clock_mhz:g} MHz"
    if done.clock_mhz < done.asked_mhz:
        say(f"{rate}, since timing is not met at {done.asked_mhz:g} MHz", "yellow")
    else:
        say(rate)
