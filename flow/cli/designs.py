"""The commands that plan designs."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from nnef_fpga import flow
from nnef_fpga.flow.cli import bitstreams, hls, options, terminal
from nnef_fpga.flow.cli.terminal import command, say
from nnef_fpga.flow.figures import number, size

if TYPE_CHECKING:
    from nnef_fpga.flow.commands.build import Build
    from nnef_fpga.flow.commands.explore import Point
    from nnef_fpga.flow.folder.summary import Summary


def build(
    model: options.Model,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The build folder.")],
    board: Annotated[
        str | None,
        Option(metavar="NAME|FILE.toml", help="One that 'boards' lists, or a board file."),
    ] = None,
    fps: Annotated[
        float | None, Option(metavar="N", help="The smallest design that reaches this frame rate.")
    ] = None,
    clock: options.Clock = None,
    budget: Annotated[
        list[str] | None, Option(metavar=options.BUDGET_METAVAR, help="Limit any of these.")
    ] = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="An edited plan.json.")] = None,
    architecture: options.Architecture = "auto",
    reuse: Annotated[
        Path | None,
        Option(metavar="DIR", help="Run on that build's shared engine, with no new bitstream."),
    ] = None,
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    calibration: Annotated[
        Path | None, Option(metavar="IN", help="Quantize the model first, on these samples.")
    ] = None,
    saturate: options.Saturate = False,
    mean: options.Mean = None,
    std: options.Std = None,
    backend: Annotated[
        Literal["amaranth", "hls4ml"], Option(help="Verilog, or a Vitis HLS project.")
    ] = "amaranth",
    toolchain: Annotated[
        Literal["vivado", "open"] | None, Option(help="Plan within what these tools can place.")
    ] = None,
    port_bits: Annotated[
        int | None, Option(metavar="64|128", help="Fix the width of the accelerator's streams.")
    ] = None,
    bitstream: Annotated[bool, Option("--bitstream", help="Also place and route it.")] = False,
    json: options.Json = False,
) -> None:
    """Plan the fastest design that fits the board, and generate it."""
    from nnef_fpga.flow.backends import BACKENDS
    from nnef_fpga.flow.commands.bitstream import default_toolchain, existing
    from nnef_fpga.flow.folder.opened import needs_verilog
    from nnef_fpga.flow.target import find_board

    with terminal.working(json) as progress:
        if bitstream and not BACKENDS[backend].writes_verilog:
            raise flow.InputError(needs_verilog("--bitstream"))
        if bitstream and board and not (toolchain or plan or reuse):
            toolchain = default_toolchain(find_board(board))
        built = flow.build(
            model,
            output,
            board=board,
            fps=fps,
            clock_mhz=clock,
            budget=options.budget(budget),
            plan=plan,
            architecture=architecture,
            reuse=reuse,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            calibration=calibration,
            saturate=saturate,
            mean=mean,
            std=std,
            backend=backend,
            toolchain=toolchain,
            port_bits=port_bits,
            progress=progress,
        )
    if not BACKENDS[backend].writes_verilog:
        return hls.print_build(built, json)
    summary = built.summary
    if not json:
        _print_design(summary)
    terminal.notes([*summary.notes, *built.notes])
    with terminal.working(json) as progress:
        done = (
            flow.bitstream(built, progress, toolchain=toolchain) if bitstream else existing(built)
        )
    terminal.notes(done.notes if done else ())
    if json:
        routed = done.model_dump(mode="json") if done else {}
        true = {key: routed[key] for key in ("fmax_mhz", "clock_mhz", "fps") if done}
        terminal.print_json(_design_json(summary) | true | ({"bitstream": routed} if done else {}))
    elif done:
        bitstreams.print_implementation(done)
    say(_next_steps(built), stderr=json)
    terminal.finish(done.problems if done else ())


def demo(
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Keep the build folder here.")
    ] = None,
) -> None:
    """Build and simulate the embedded example, a CNN for handwritten digits."""
    with terminal.working() as progress:
        result = flow.demo(output, progress=progress)
    _print_design(result.summary)
    simulation = result.simulation
    say(
        f"\nSimulated {simulation.frames} test digits in Verilator: "
        f"{simulation.mismatches} mismatches against the integer reference."
    )
    say(f"Accuracy:  {result.accuracy:.1%}")
    say(f"Interval:  {simulation.interval_cycles:,} cycles, simulated")
    say(f"Latency:   {simulation.latency_cycles:,} cycles, simulated")
    terminal.finish([str(simulation.first_mismatch)] if simulation.mismatches else [])
    if output:
        say(f"\nOpen {output / 'report.html'} to see the design.")
    else:
        say(f"\nTo keep the Verilog and see its report: {command('demo', '-o', 'DIR')}")


def explore(
    model: options.Model,
    board: options.Board,
    budget: Annotated[
        list[str] | None,
        Option(metavar=options.BUDGET_METAVAR, help="One point; repeat it for more."),
    ] = None,
    clock: options.Clock = None,
    architecture: options.Architecture = "auto",
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    verify: Annotated[
        bool, Option("--verify", help="Simulate each design, and count it with Yosys.")
    ] = False,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Local processes; by default one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="PLOT.svg", help="Also save a plot.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show speed against resources, across budgets."""
    from nnef_fpga.flow.files import require_apart, write_file

    with terminal.working(json) as progress:
        if output and output.suffix.lower() != ".svg":
            raise flow.InputError(f"{output}: the plot is an SVG file. End its name in .svg.")
        require_apart(reads={"MODEL": model, "--board": board}, writes={"-o": output})
        found = flow.explore(
            model,
            board=board,
            budgets=[options.budget([text]) for text in budget or ()],
            clock_mhz=clock,
            architecture=architecture,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            verify=verify,
            scheduler=scheduler,
            jobs=jobs,
            progress=progress,
        )
        if output:
            write_file(output, found.svg())
    if json:
        terminal.print_json(asdict(found))
    else:
        _print_points(found.points)
        say(f"\nOn {found.board} at {found.clock_mhz:g} MHz. Pass a row's budget to build.")
        say(f"The plot is in {output}." if output else "For a plot to keep, pass -o PLOT.svg.")
    terminal.finish([f"{_budget(p)}: {p.problem}" for p in found.points if p.failed])


def _print_engine_layers(summary: "Summary") -> None:
    rows = (
        (
            terminal.short(name),
            layer.operation,
            number(layer.cycles),
            f"{layer.array_use:.0%}" if layer.macs else "",
            *(size(count) if count else "" for count in (layer.ddr_bytes, layer.written_bytes)),
        )
        for name, layer in summary.layers.items()
        if layer.array_use is not None
    )
    header = "layer", "operation", "cycles", "array", "read", "written"
    terminal.print_table(header, rows, text=2, marked=terminal.short(summary.bottleneck))


def _print_blocks(summary: "Summary") -> None:
    from nnef_fpga.flow.folder.summary import describe_fold

    header = ["layer", "operation", "fold", "cycles", "LUT sites", "DSP", "BRAM36", ""]
    rows = (
        (
            terminal.short(name),
            layer.operation,
            describe_fold(summary.plan.layers[name]),
            *map(number, (layer.cycles, layer.usage.sites, layer.usage.dsp, layer.usage.bram36)),
            "bottleneck" if name == summary.bottleneck else "",
        )
        for name, layer in summary.layers.items()
        if name in summary.plan.layers
    )
    terminal.print_table(header, rows, text=3, marked=terminal.short(summary.bottleneck))


def _print_design(summary: "Summary") -> None:
    from nnef_fpga.hw.plan import UNITS

    if summary.engine:
        _print_engine_layers(summary)
    if summary.engine and summary.plan.layers:
        say("\nAfter the shared engine, with a block each:")
    if summary.plan.layers:
        _print_blocks(summary)
    plan, usage = summary.plan, summary.usage
    say(f"\nPredicted for {summary.board.name} at {plan.clock_mhz:g} MHz:")
    if engine := summary.engine:
        memory = size(engine.memory_bytes)
        say(f"Engine:    shared; {engine.multipliers:,} multipliers, {memory} for activations")
    say(f"Interval:  {summary.interval_cycles:,} cycles, {number(summary.fps)} frames a second")
    say(f"Latency:   {summary.latency_cycles:,} cycles, {number(summary.latency_ms)} ms")
    shares = (
        f"{number(getattr(usage, key))} of {most:,} {UNITS[key]}"
        for key, most in plan.budget.limits.items()
        if key != "lutram" and (key != "uram" or usage.uram)
    )
    say(f"Resources: {', '.join(shares)}")
    what = "read and written" if summary.engine else "of weights"
    say(f"DDR:       {size(summary.ddr_bytes)} {what} a frame; the limit is {summary.limit}")
    if summary.strips > 1:
        say(f"Strips:    {summary.strips} an image, each {plan.strip_width} columns wide")


def _design_json(summary: "Summary") -> dict[str, object]:
    keys = {
        "design_hash",
        "bottleneck",
        "ddr_bytes",
        "bandwidth_bound",
        "strips",
        "notes",
        "layers",
        "engine",
    }
    speed = {"fps": summary.fps, "clock_mhz": summary.plan.clock_mhz}
    described = summary.model_dump(mode="json", include=keys)
    return {"architecture": summary.plan.architecture, **summary.figures(), **speed, **described}


def _next_steps(built: "Build") -> str:
    from nnef_fpga.boards import driver
    from nnef_fpga.flow.folder.deploy import NOTEBOOK

    steps = {
        "see the design": f"open {built.path / 'report.html'}",
        "prove it exact": command("simulate", built.path),
        "count resources": command("synth", built.path),
        "try the driver": command("emulate", built.path),
        "make a bitstream": command("bitstream", built.path),
        "run on the board": f"copy {built.deploy} to it, and open {NOTEBOOK}",
    }
    if (built.deploy / driver.BITSTREAM).exists():
        del steps["make a bitstream"]
    return "\nNext steps:\n" + "\n".join(f"  {aim:<18}{how}" for aim, how in steps.items())


def _print_points(points: "tuple[Point, ...]") -> None:
    keys = "dsp", "lut_sites", "bram36", "interval_cycles", "latency_cycles", "fps"
    fastest = max(point.predicted.get("fps", 0) for point in points)
    rows = []
    for point in points:
        if not point.predicted:
            rows.append([_budget(point), *[""] * len(keys), "nothing fits"])
        for label, figures in ((_budget(point), point.predicted), ("  measured", point.measured)):
            if figures:
                cells = (number(figures[key]) for key in keys)
                rows.append([label, *cells, terminal.bar(figures["fps"] / fastest, 16)])
    header = "budget", "DSP", "LUT sites", "BRAM36", "interval", "latency", "frames/s", ""
    terminal.print_table(header, rows)


def _budget(point: "Point") -> str:
    return ",".join(f"{key}={amount}" for key, amount in point.budget.items())
