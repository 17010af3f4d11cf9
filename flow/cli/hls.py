"""What `build --backend hls4ml` prints. The plan's predictions are of Verilog, so none show."""

from typing import TYPE_CHECKING

from nnef_fpga.flow.cli import terminal
from nnef_fpga.flow.cli.terminal import command, say
from nnef_fpga.flow.figures import number

if TYPE_CHECKING:
    from nnef_fpga.flow.commands.build import Build


def print_build(built: "Build", json: bool) -> None:
    from nnef_fpga.hw.hls.record import SCRIPT

    summary, record = built.summary, built.hls_record
    if json:
        target = {"backend": summary.backend, "clock_mhz": summary.plan.clock_mhz}
        terminal.print_json(target | record.model_dump(mode="json") | {"notes": summary.notes})
    else:
        rows = (
            (
                name,
                ", ".join(layer.processes),
                *(number(n) if n else "" for n in (layer.reuse_factor, layer.multipliers)),
            )
            for name, layer in record.layers.items()
        )
        terminal.print_table(("layer", "processes", "reuse factor", "multipliers"), rows, text=2)
        say(f"\nA Vitis HLS project for {summary.board.part} at {summary.plan.clock_mhz:g} MHz.")
        say("Only Vitis HLS can give its cycles and resources.")
    terminal.notes([*summary.notes, *built.notes])
    vitis = command("--mode", "hls", "--tcl", SCRIPT, program="vitis-run")
    steps = {
        "see the design": f"open {built.path / 'report.html'}",
        "prove it exact": command("simulate", built.path),
        "export the IP": f"in {built.hls}, run {vitis}",
    }
    say(
        "\nNext steps:\n" + "\n".join(f"  {aim:<18}{how}" for aim, how in steps.items()),
        stderr=json,
    )
