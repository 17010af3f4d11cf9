"""The commands that take a model and need no plan."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nnef_fpga import flow
from nnef_fpga.flow.cli import options, terminal
from nnef_fpga.flow.cli.terminal import say
from nnef_fpga.flow.figures import number, size


def inspect(
    model: options.Model,
    board: options.Board = "pynq-z2",
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    json: options.Json = False,
) -> None:
    """List a model's layers, formats, MACs and bytes, and all that is unsupported."""
    from nnef_fpga.quant.lower.advice import option

    with terminal.working(json) as progress:
        progress("Reading the model")
        found = flow.inspect(
            model,
            board=board,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
        )
    survey = found.survey
    if json:
        terminal.print_json(
            {
                "name": found.name,
                "inputs": found.inputs,
                "outputs": found.outputs,
                "layers": [asdict(row) for row in survey.rows],
                "macs": survey.macs,
                "weight_bytes": survey.weight_bytes,
                "rough_interval_cycles": found.interval_cycles,
                "rough_cycles": found.speed.cycles,
                "likely_architecture": found.speed.likely,
                "unsupported": found.unsupported,
                "until": survey.until,
                "format_problems": found.format_problems,
                "notes": found.notes,
            }
        )
    else:
        rows = (
            (
                row.name,
                row.operation,
                _shape(row.shape),
                row.format or "none",
                number(row.macs) if row.macs else "",
                size(row.weight_bytes) if row.weight_bytes else "",
            )
            for row in survey.rows
        )
        header = "tensor", "operation", "shape", "format", "MACs", "weights"
        terminal.print_table(header, rows, text=4)
        say()
        for kind, port in (("Input", found.inputs), ("Output", found.outputs)):
            for name, extents in port.items():
                say(f"{kind} {name}: {_shape(extents)}")
        say(f"{survey.macs:,} MACs a frame, {size(survey.weight_bytes)} of weights.")
        fps = found.board.clock_mhz * 1e6 / found.interval_cycles
        way = "on a shared engine" if found.speed.likely == "shared" else "with one block a layer"
        say(
            f"On {found.board.name}, roughly {found.interval_cycles:,} cycles a frame "
            f"({number(fps)} frames a second) {way}; build gives the exact figure."
        )
    terminal.notes([*found.notes, *found.format_problems])
    several = survey.until and found.unsupported[1:]
    advice = [f"To stop before them all: {option(survey.until)}"] if several else []
    terminal.finish([*found.unsupported, *advice], terminal.BAD_INPUT)


def convert(
    model: options.Model,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The new NNEF folder.")],
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
) -> None:
    """Write a model as standard NNEF."""
    with terminal.working() as progress:
        result = flow.convert(
            model,
            output,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            progress=progress,
        )
    terminal.notes(result.notes)
    for kind, port in (("Input", result.inputs), ("Output", result.outputs)):
        for name, extents in port.items():
            say(f"{kind} {name}: {_shape(extents)}")
    step = (
        ("build", output, "--board", "pynq-z2")
        if result.quantized
        else ("quantize", output, "--calibration", "IN")
    )
    say(f"Next: {terminal.command(*step, '-o', 'DIR')}")


def run(
    model: options.Model,
    samples: Annotated[Path, Option("--input", metavar="IN", help=options.SAMPLES_HELP)],
    output: options.Outputs = None,
    codes: options.Codes = False,
    saturate: options.Saturate = False,
    mean: options.Mean = None,
    std: options.Std = None,
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    dump: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Also write every tensor that has a format.")
    ] = None,
    labels: options.Labels = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Print each sample's K best classes.")
    ] = None,
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="The classes' names, one a line.")
    ] = None,
) -> None:
    """Evaluate a quantized model with the integer reference."""
    from nnef_fpga.flow.files import require_apart
    from nnef_fpga.flow.inputs import save_arrays

    with terminal.working() as progress:
        require_apart(
            reads={"MODEL": model, "--input": samples, "--labels": labels, "--classes": classes},
            writes={"--dump": dump, "-o": output},
        )
        result = flow.run(
            model,
            samples,
            codes=codes,
            saturate=saturate,
            mean=mean,
            std=std,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            dump=dump is not None,
            labels=labels,
            top=top,
            classes=classes,
            progress=progress,
        )
        if dump:
            save_arrays(dump, result.tensors)
        if output:
            save_arrays(output, result.outputs)
    terminal.notes(result.notes)
    for index, guesses in enumerate(result.top):
        sample = result.pictures[index] if result.pictures else f"sample {index}"
        say(f"{sample}: " + ", ".join(f"{guess.name} ({guess.score:.3g})" for guess in guesses))
    for name, array in result.outputs.items() if output or not result.top else ():
        place = f"in {output}" if output else "pass -o to keep them"
        say(f"{name}: {_shape(array.shape)} {'codes' if codes else 'real values'}, {place}")
    if dump:
        say(f"{len(result.tensors)} tensors, in {dump}")
    if result.accuracy is not None:
        say(
            f"Accuracy: {result.accuracy:.1%}" + f" for {result.scored}" * (len(result.outputs) > 1)
        )


def quantize(
    model: options.Model,
    calibration: Annotated[
        Path, Option(metavar="IN", help="Typical inputs: pictures, or real values.")
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The new NNEF folder.")],
    min_db: Annotated[
        float | None,
        Option(metavar="DB", help="The signal to error that every output must reach; else 22."),
    ] = None,
    bits: Annotated[
        int | None,
        Option(min=2, max=16, help="Fix the new formats' width. With --min-db, the least width."),
    ] = None,
    labels: options.Labels = None,
    saturate: options.Saturate = False,
    mean: options.Mean = None,
    std: options.Std = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    shape: options.Shape = None,
) -> None:
    """Calibrate a float or partly quantized model, and write it as quantized NNEF."""
    with terminal.working() as progress:
        result = flow.quantize(
            model,
            calibration,
            output,
            bits=bits,
            min_db=min_db,
            saturate=saturate,
            mean=mean,
            std=std,
            labels=labels,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            progress=progress,
        )
    rows = (
        (
            layer.name,
            layer.operation,
            layer.format,
            f"{layer.signal_to_error_db:.1f} dB",
            f"{layer.largest_error:.3g}",
        )
        for layer in result.layers
    )
    header = "tensor", "operation", "format", "signal to error", "largest error"
    terminal.print_table(header, rows, text=3)
    terminal.notes(result.notes)
    say(
        f"\nErrors are against float, on the {result.samples} calibration samples or on the "
        f"{result.held_out} that set no range, whichever is worse."
    )
    if result.widened:
        widest = max(result.widened.values())
        say(f"Tensors widened, weights included: {len(result.widened)}, to at most {widest} bits.")
    for name, figure in result.outputs.items():
        say(f"Signal to error of {name}: {figure:.1f} dB")
    if result.float_accuracy is not None:
        say(f"Accuracy: {result.quantized_accuracy:.1%} (float: {result.float_accuracy:.1%})")
    say(f"Next: {terminal.command('build', output, '--board', 'pynq-z2', '-o', 'DIR')}")


def export(
    source: Annotated[Path, Argument(metavar="MODEL|DIR", help="A model, or a build folder.")],
    output: Annotated[Path, Option("-o", "--output", metavar="graph.json", help="The file.")],
    stage: Annotated[
        Literal["read", "lowered", "planned"] | None,
        Option(help="By default, a model as read and a build folder as planned."),
    ] = None,
    shape: options.Shape = None,
) -> None:
    """Write the graph as NNVM JSON, which Netron opens."""
    with terminal.working() as progress:
        document = flow.export(
            source, output, stage=stage, progress=progress, shapes=options.shapes(shape)
        )
    say(f"{len(document['nodes']) - len(document['arg_nodes'])} operations, in {output}")


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
