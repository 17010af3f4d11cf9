"""The commands that show what there is to build for, and with."""

from typing import Annotated

from typer import Option

from nnef_fpga.flow.cli import options, terminal


def boards(json: options.Json = False) -> None:
    """List the built-in boards, with what an accelerator may take of each."""
    from nnef_fpga.boards.board import list_boards

    found = list_boards()
    if json:
        terminal.print_json({board.name: board.model_dump(mode="json") for board in found})
        return
    rows = (
        (
            board.name,
            board.description,
            board.part,
            f"{board.clock_mhz:g}",
            *(f"{getattr(board.budget, key):,}" for key in ("lut", "carry4", "dsp", "bram36")),
        )
        for board in found
    )
    header = "name", "board", "part", "MHz", "LUT sites", "CARRY4", "DSP", "BRAM36"
    terminal.print_table(header, rows, text=3)
    terminal.say("\nThe counts are budgets. For another board, pass --board FILE.toml.")


def tools(
    install: Annotated[
        bool, Option("--install", help="Install what is missing into the user's cache.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show Verilator, Yosys and the C++ compiler, or install them."""
    from nnef_fpga.sim.tools import install as install_missing
    from nnef_fpga.sim.tools import status

    with terminal.working(json) as progress:
        if install:
            install_missing(progress)
        found = status()
    if json:
        terminal.print_json(
            {
                name: tool and {"version": tool.version, "path": str(tool.path)}
                for name, tool in found.items()
            }
        )
        return
    missing = "missing", "installed on first use, or now with --install"
    rows = (
        (name, *((tool.version, str(tool.path)) if tool else missing))
        for name, tool in found.items()
    )
    terminal.print_table(("tool", "version", "place"), rows, text=3)
