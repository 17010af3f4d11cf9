"""The commands that put a build folder to the test."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from nnef_fpga import flow
from nnef_fpga.flow.cli import options, terminal
from nnef_fpga.flow.cli.terminal import say
from nnef_fpga.flow.figures import number, size

if TYPE_CHECKING:
    from nnef_fpga.flow.commands.synth import Synthesis
    from nnef_fpga.flow.folder.opened import Folder
    from nnef_fpga.flow.folder.summary import Summary
    from nnef_fpga.sim.rtl.probes import Profile

_COUNTS = {
    "lut_sites": "LUT sites",
    "lut": "LUT",
    "lutram": "LUT RAM",
    "carry4": "CARRY4",
    "ff": "FF",
    "dsp": "DSP",
    "bram36": "BRAM36",
    "uram": "URAM",
}


def emulate(
    directory: options.Directory,
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="By default, JupyterLab.")
    ] = None,
) -> None:
    """Run a command in DIR/deploy, where python has the real pynq on a simulated board."""
    with terminal.working(animated=False) as progress:
        status = flow.emulate(directory, command or (), progress)
    raise Exit(status)


def simulate(
    directory: options.Directory,
    samples: Annotated[
        Path | None,
        Option("--input", metavar="IN", help=f"{options.SAMPLES_HELP} Else random frames."),
    ] = None,
    output: options.Outputs = None,
    codes: options.Codes = False,
    saturate: options.Saturate = False,
    mean: options.Mean = None,
    std: options.Std = None,
    stall: Annotated[
        float, Option(metavar="P", help="Hold back each beat at the ports with this probability.")
    ] = 0.0,
    profile: Annotated[
        bool, Option("--profile", help="Show where each layer's cycles go, and FIFO peaks.")
    ] = False,
    layer: Annotated[
        str | None, Option(metavar="NAME|all", help="Run single layers instead.")
    ] = None,
    waves: Annotated[bool, Option("--waves", help="With --layer: write waveforms.")] = False,
    json: options.Json = False,
) -> None:
    """Run the Verilog in DIR/rtl in Verilator, and compare every stream with the reference."""
    from nnef_fpga.flow.backends.hls import NO_CYCLES
    from nnef_fpga.flow.files import require_apart
    from nnef_fpga.flow.folder.opened import open_folder
    from nnef_fpga.flow.inputs import save_arrays

    with terminal.working(json):
        require_apart(reads={"DIR": directory, "--input": samples}, writes={"-o": output})
        if layer is None and waves:
            raise flow.InputError("--waves records single layers. Add --layer NAME.")
        if layer is not None and (samples or output or stall or profile):
            raise flow.InputError(
                "--layer runs on random frames with its own stalls, and takes none of --input, -o, "
                "--stall and --profile."
            )
    if layer is not None:
        return _simulate_layers(directory, layer, waves, json)
    with terminal.working(json) as progress:
        result = flow.simulate(
            directory,
            samples,
            codes=codes,
            saturate=saturate,
            mean=mean,
            std=std,
            stall=stall,
            profile=profile,
            progress=progress,
        )
        if output:
            save_arrays(output, result.outputs)
        summary = open_folder(directory).summary
    problems = [str(result.first_mismatch)] if result.mismatches else []
    cycles = {"interval_cycles": result.interval_cycles, "latency_cycles": result.latency_cycles}
    counted = {key: count for key, count in cycles.items() if count is not None}
    note = "" if counted else NO_CYCLES
    if json:
        document = {"frames": result.frames, "mismatches": result.mismatches, **cycles}
        layers = {name: asdict(each) for name, each in (result.profile or {}).items()}
        extra = {"first_mismatch": "".join(problems), "profile": layers, "note": note}
        terminal.print_json(document | {key: value for key, value in extra.items() if value})
    else:
        if result.profile:
            _print_profile(result.profile, summary)
        verdict = f"{result.mismatches:,} mismatches" + ("" if problems else ", exact")
        say(f"Frames:    {result.frames:,}; {verdict}", "red" if problems else "green")
        if counted:
            _print_cycles(counted, open_folder(directory), stall)
        else:
            say(note)
    terminal.notes(result.notes)
    terminal.finish(problems)


def synth(
    directory: options.Directory,
    target: Annotated[
        Literal["xc7", "ecp5"], Option(help="With ecp5, also place and route, for an Fmax.")
    ] = "xc7",
    json: options.Json = False,
) -> None:
    """Count the resources of DIR/rtl with Yosys, and find its critical path."""
    from nnef_fpga.flow.folder.opened import open_folder

    with terminal.working(json) as progress:
        result = flow.synth(directory, target=target, progress=progress)
        summary = open_folder(directory).summary
    if json:
        terminal.print_json(result.model_dump(mode="json", exclude_none=True))
    else:
        _print_synthesis(result, summary)
    terminal.notes(result.notes)
    terminal.finish([f"over budget: {phrase}" for phrase in result.over_budget])


def _simulate_layers(directory: Path, layer: str, waves: bool, json: bool) -> None:
    with terminal.working(json) as progress:
        checks = flow.simulate_layers(directory, layer, waves=waves, progress=progress)
    if json:
        terminal.print_json(
            {
                "frames": max((check.frames for check in checks), default=0),
                "mismatches": sum(check.mismatches for check in checks),
                "layers": [asdict(check) for check in checks],
            }
        )
    else:
        rows = (
            (
                check.layer,
                "failed" if check.failure else "exact",
                *map(number, (check.frames, check.beats, check.mismatches)),
                str(check.waves or ""),
            )
            for check in checks
        )
        terminal.print_table(("layer", "result", "frames", "beats", "mismatches", ""), rows, text=2)
    terminal.finish([check.failure for check in checks if check.failure])


def _print_cycles(cycles: Mapping[str, int], folder: "Folder", stall: float) -> None:
    from nnef_fpga.flow.folder.implementation import true_clock_mhz

    summary = folder.summary
    predicted = summary.figures()
    for key, count in cycles.items():
        label = key.removesuffix("_cycles").capitalize() + ":"
        how = "simulated with stalls" if stall else "simulated"
        say(f"{label:<11}{count:,} cycles, {how}; predicted {predicted[key]:,}")
    clock_mhz = true_clock_mhz(summary, folder)
    fps = clock_mhz * 1e6 / cycles["interval_cycles"]
    say(f"Rate:      {number(fps)} frames a second at {clock_mhz:g} MHz")


def _print_profile(profile: "Profile", summary: "Summary") -> None:
    from nnef_fpga.sim.rtl.probes import EngineProfile

    rows: list[tuple[str, ...]] = []
    for name, layer in profile.items():
        shown = terminal.short(name)
        if isinstance(layer, EngineProfile):
            cycles = map(number, (layer.cycles, summary.layers[name].cycles))
            moved = (
                size(count) if count else "" for count in (layer.read_bytes, layer.written_bytes)
            )
            rows.append(
                (shown, *cycles, f"{layer.array_use:.0%}" if layer.array_use else "", *moved)
            )
        else:
            peaks = (f"{fifo.peak} of {fifo.depth} from {fifo.source}" for fifo in layer.fifos)
            cycles = map(number, (layer.working, layer.starved, layer.blocked))
            rows.append((shown, *cycles, ", ".join(peaks)))
    header = ["layer", "working", "starved", "blocked", "FIFO peak, beats"]
    if summary.engine:
        header = ["layer", "cycles", "predicted", "array", "read", "written"]
    terminal.print_table(header, rows, marked=terminal.short(summary.bottleneck))
    say()


def _print_synthesis(result: "Synthesis", summary: "Summary") -> None:
    figures = {name: vars(use) for name, use in {**result.layers, "total": result}.items()}
    if result.target == "xc7":
        figures |= {"predicted": vars(summary.usage), "budget": summary.plan.budget.limits}
    total = figures["total"]
    keys = [key for key in _COUNTS if total[key] is not None and (total[key] or key != "uram")]
    rows = (
        [name, *("" if row.get(key) is None else number(row[key]) for key in keys)]
        for name, row in figures.items()
    )
    terminal.print_table(["layer", *(_COUNTS[key] for key in keys)], rows)
    say("\nCritical path:")
    steps = ((f"{s.arrival_ns:.2f} ns", s.cell, s.owner, s.net) for s in result.critical_path)
    terminal.print_table(("arrival", "cell", "layer", "net"), steps, text=4)
    say(f"\nLogic delay: {result.logic_delay_ns:.2f} ns")
    if result.fmax_mhz is not None:
        say(f"Fmax:        {result.fmax_mhz:.1f} MHz, routed")
