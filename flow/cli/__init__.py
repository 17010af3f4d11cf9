"""`nnef-fpga`. Each command reads its options, calls one function of `flow`, and prints.

May import: flow, flow.commands, flow.backends, flow.files, flow.folder, flow.inputs, sim, hw,
quant, boards.
"""

from typing import Annotated

import typer

from nnef_fpga.flow.cli import (
    bitstreams,
    checks,
    compare,
    designs,
    machine,
    models,
    streams,
    terminal,
)

app = typer.Typer(
    name="nnef-fpga",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done; 1 a check failed; 2 bad input, or nothing fits.",
)

for _command in (
    designs.demo,
    models.inspect,
    models.run,
    models.convert,
    models.quantize,
    compare.compare,
    designs.build,
    checks.simulate,
    checks.synth,
    bitstreams.bitstream,
    checks.emulate,
    designs.explore,
    models.export,
    machine.boards,
    machine.tools,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"nnef-fpga {version('nnef-fpga')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turns a quantized NNEF model into an exact streaming FPGA accelerator for PYNQ boards."""


def main() -> None:
    with streams.guarded(terminal.BAD_INPUT):
        app()
