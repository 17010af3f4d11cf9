"""The command that checks a model against the runtime that it came with."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nnef_fpga import flow
from nnef_fpga.flow.cli import options, terminal
from nnef_fpga.flow.cli.terminal import say

if TYPE_CHECKING:
    from nnef_fpga.flow.commands.compare import Comparison
    from nnef_fpga.quant.departures import LayerCheck


def compare(
    model: Annotated[Path, Argument(metavar="MODEL|DIR", help="A model, or a build folder.")],
    samples: Annotated[Path, Option("--input", metavar="IN", help=options.SAMPLES_HELP)],
    source: Annotated[
        Path | None, Option(metavar="FILE", help="The file that the model was made from.")
    ] = None,
    codes: Annotated[
        bool, Option("--codes", help="The inputs are codes, not real values.")
    ] = False,
    saturate: options.Saturate = False,
    mean: options.Mean = None,
    std: options.Std = None,
    shape: options.Shape = None,
    until: options.Until = None,
    state: options.State = None,
    reset_state: options.ResetState = False,
    json: options.Json = False,
) -> None:
    """Check the integer reference against the source's own runtime, layer by layer."""
    with terminal.working(json) as progress:
        result = flow.compare(
            model,
            samples,
            source=source,
            codes=codes,
            saturate=saturate,
            mean=mean,
            std=std,
            shapes=options.shapes(shape),
            until=options.names(until),
            state=options.states(state),
            reset_state=reset_state,
            progress=progress,
        )
    if json:
        document = asdict(result)
        document["departure"] = result.departure and result.departure.name
        for output in document["outputs"]:
            if not math.isfinite(output["signal_to_error_db"]):  # JSON has no infinity.
                output["signal_to_error_db"] = None
        terminal.print_json(document)
    else:
        _print(result)
    terminal.finish([_complaint(result.departure, result.runtime)] if result.departure else [])


def _print(result: "Comparison") -> None:
    layers = (
        (
            layer.name,
            layer.operation,
            "other shape" if layer.codes_off is None else str(layer.codes_off),
            f"{layer.share_off:.1%}",
            "departs" * layer.departs,
        )
        for layer in result.layers
    )
    header = "layer", "operation", "codes off", "share off", ""
    marked = result.departure.name if result.departure else ""
    terminal.print_table(header, layers, text=2, marked=marked)
    say()
    outputs = (
        (
            output.name,
            f"{output.signal_to_error_db:.1f} dB" if output.largest_error else "exact",
            f"{output.largest_error:.3g}",
            "" if output.same_top_class is None else f"{output.same_top_class:.1%}",
        )
        for output in result.outputs
    )
    terminal.print_table(("output", "signal to error", "largest error", "same top class"), outputs)
    say(f"\nAgainst {result.runtime}, on {result.samples} sample{'s' * (result.samples > 1)}.")
    if result.departure is None:
        say("Given the source's inputs to it, each layer agrees to within rounding.")


def _complaint(layer: "LayerCheck", runtime: str) -> str:
    how = (
        "its result has another shape"
        if layer.codes_off is None
        else f"{layer.share_off:.0%} of its codes differ, by up to {layer.codes_off}"
    )
    return (
        f"{layer.name} ({layer.operation}) is the first layer that departs from {runtime}: given "
        f"the source's own inputs to it, {how}. Check its weights and formats, and that the model "
        "was made from this source."
    )
