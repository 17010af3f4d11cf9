"""`build`: from a model to a folder with Verilog, a Vivado script, a driver and a report."""

import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nnef_fpga.boards import driver
from nnef_fpga.boards.board import Board
from nnef_fpga.flow import nnef, readers, report
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.backends import BACKENDS
from nnef_fpga.flow.commands.quantize import quantized_graph
from nnef_fpga.flow.files import Content, StrPath, digest_of, require_apart, write_files
from nnef_fpga.flow.folder import deploy, implementation
from nnef_fpga.flow.folder.opened import (
    PLAN,
    REPORT,
    ROUTING,
    SIMULATION,
    SUMMARY,
    SYNTHESIS,
    Folder,
    model_path,
    needs_verilog,
)
from nnef_fpga.flow.folder.plan_file import plan_text, read_plan
from nnef_fpga.flow.folder.reuse import made_from_logic, open_engine, require_same_logic
from nnef_fpga.flow.folder.summary import BackendName, Summary, summarize
from nnef_fpga.flow.inputs import InputWarning, PerChannel, Samples
from nnef_fpga.flow.planner.architecture import Choice, plan_design
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.flow.target import Target, choose_target, find_board
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, Plan, Toolchain
from nnef_fpga.quant.cutting import chosen_outputs
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import MinMax
from nnef_fpga.quant.graph import Graph, without_data
from nnef_fpga.quant.lower import lower
from nnef_fpga.sim.bitstream import programs

_PLANNED_AGAIN = (
    "The plan is of an earlier release and no longer suits the model, so the model was planned "
    "again within the plan's budget."
)


@dataclass(frozen=True)
class Build(Folder):
    """A build folder, to pass on as a path. In Jupyter it displays as its report.

    `summary` holds the predictions, and `notes` says what became of the user's own files.
    """

    notes: tuple[str, ...] = ()

    def _repr_html_(self) -> str:
        return report.fragment(self)


@checked
def build(
    model: StrPath,
    output: StrPath,
    *,
    board: Board | StrPath | None = None,
    fps: float | None = None,
    clock_mhz: float | None = None,
    budget: Mapping[str, int] | None = None,
    plan: Plan | StrPath | None = None,
    architecture: Choice = "auto",
    reuse: StrPath | None = None,
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    calibration: Samples | None = None,
    saturate: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    backend: BackendName = "amaranth",
    toolchain: Toolchain | None = None,
    port_bits: int | None = None,
    progress: Progress = silent,
) -> Build:
    """Plans the fastest design that fits, or the smallest that reaches `fps`, and generates it.

    `budget` limits any of `dsp`, `bram`, `lut`, `lutram`, `carry4` and `uram`; the rest is what
    `toolchain` can place, Vivado by default. `plan` is an edited `plan.json` or a build's `.plan`,
    which also gives the clock, toolchain, budget and outputs that are not passed. `shapes` fixes
    the inputs' open extents. With `calibration`, which takes `saturate`, `mean` and `std`, the
    model is quantized first. `architecture` is one block a layer or one shared engine, by default
    the faster. With `reuse`, the model is compiled for the shared engine of that build, which then
    gives the board, its `rtl/` and its bitstream. `port_bits` asks for one block a layer with
    streams of that width; by default they have 64 bits, unless those hold the design back. If
    anything fails, an earlier build in `output` stays whole.
    """
    if fps is not None and not (math.isfinite(fps) and fps > 0):
        raise InputError(f"fps: {fps:g} is no frame rate. Give a number above 0.")
    if fps is not None and plan is not None:
        raise InputError("A plan fixes the frame rate. Pass either --plan or --fps.")
    if Path(output).is_file():
        raise InputError(f"{output}: this is a file. Name a folder for the output.")
    if calibration is None and (mean is not None or std is not None):
        raise InputError("--mean and --std scale pictures. Name those with --calibration.")
    require_apart(reads={}, writes={"-o": output})
    given = plan if plan is None or isinstance(plan, Plan) else read_plan(plan)
    reused = None
    if reuse is not None:
        sizing = {"--fps": fps, "--budget": budget or None, "--plan": plan}
        if clash := next((name for name, value in sizing.items() if value is not None), None):
            raise InputError(f"--reuse keeps that build's engine. Pass either it or {clash}.")
        reused = open_engine(reuse, find_board(board) if board else None, clock_mhz)
        board, given = reused.summary.board, reused.plan.model_copy(update={"until": ()})
        toolchain = clock_mhz = None
    if board is None:
        raise InputError('Name a board with --board. "nnef-fpga boards" lists them.')
    architecture = _architecture(architecture, given, backend, port_bits)
    if not BACKENDS[backend].writes_verilog and not given:
        port_bits = PLAIN_PORT_BITS
    target = choose_target(
        board,
        clock_mhz=clock_mhz,
        budget=budget,
        plan=given,
        toolchain=toolchain,
        port_bits=port_bits,
    )
    if target.toolchain == "open":
        programs.die(target.board.part)  # Refuses a part that they lack, before any planning.
    outputs = tuple(until) or (given.until if given else ())
    graph, model_files, calibration_notes = _read(
        model_path(model),
        {"shapes": shapes, "until": outputs, "state": state, "reset_state": reset_state},
        calibration,
        progress,
        saturate=saturate,
        mean=mean,
        std=std,
    )
    outputs = outputs and chosen_outputs(graph, outputs)
    progress("Lowering to integers")
    network = lower(graph, until=outputs)
    BACKENDS[backend].check(network)
    progress("Planning")
    graph = without_data(graph)  # The network has its own copy of the weights.
    planned = partial(plan_design, network, target, fps=fps, until=outputs)
    try:
        design = planned(architecture=architecture, given=given)
    except InputError:
        if not given or reused or not _is_outdated(given, target, outputs, graph, Path(model)):
            raise
        design = planned(architecture=given.architecture)
        warnings.warn(_PLANNED_AGAIN, InputWarning, stacklevel=2)
    generated = BACKENDS[backend].generate(network, design, target.board, progress)
    summary = summarize(
        design,
        graph,
        target.board,
        model=_name(Path(model)),
        design_hash=generated.record.design_hash,
        backend=backend,
    )
    summary = summary.model_copy(
        update={"notes": summary.notes + generated.notes, "required_fps": fps}
    )
    earlier, reuse_notes = Folder(Path(output)), ()  # type: Folder, tuple[str, ...]
    files: dict[str, Content] = {
        **generated.files,
        **{f"model/{name}": content for name, content in model_files.items()},
        PLAN: plan_text(design.plan),
        SUMMARY: summary.model_dump_json(indent=1) + "\n",
        REPORT: report.page(summary, generated.record, Folder(Path(output))),
    }
    if reused:
        require_same_logic(reused, summary)
    if reused and not (earlier.path.exists() and earlier.path.samefile(reused)):
        inherited, reuse_notes = made_from_logic(reused, files)
        files |= inherited
    had_bitstream = (earlier.path / implementation.BITSTREAM).is_file()
    stays = implementation.BITSTREAM not in files and implementation.outlives(earlier, files)
    bitstream_files = implementation.FILES if stays else ()
    notes = write_files(
        output,
        files,
        reads={"MODEL": model, "--calibration": calibration, "--board": board},
        design=deploy.bitstream_key(summary.design_hash, target.board, target.clock_mhz),
        tied=(*bitstream_files, *[SIMULATION] * _has_image(earlier, summary), SYNTHESIS, ROUTING),
        editable=[name for name in files if name.endswith((".tcl", ".py"))],
    )
    if had_bitstream or reused:
        notes += report.refresh(Folder(Path(output)))  # Its rate depends on whether that is left.
    return Build(Path(output), calibration_notes + reuse_notes + notes)


def _architecture(
    asked: Choice, given: Plan | None, backend: BackendName, port_bits: int | None
) -> Choice:
    if given and asked not in ("auto", given.architecture):
        raise InputError(
            f'The plan, or the build to reuse, has the architecture "{given.architecture}". '
            "Leave out --architecture."
        )
    shared = "shared" in (asked, given and given.architecture)
    if not BACKENDS[backend].writes_verilog:
        if shared or port_bits is not None:
            raise InputError(needs_verilog("A shared engine" if shared else "--port-bits"))
        return "layers"
    if shared and port_bits is not None:
        raise InputError("A shared engine has no streams. Leave out --port-bits.")
    return asked if port_bits is None else "layers"


def _has_image(folder: Folder, summary: Summary) -> bool:
    """A simulation holds for the same logic only while that runs the same image."""
    return not summary.engine or digest_of(folder.deploy / driver.WEIGHTS) == summary.image_hash


def _is_outdated(
    plan: Plan, target: Target, outputs: Sequence[str], graph: Graph, model: Path
) -> bool:
    """Whether a plan is refused through no fault of the user's.

    Layers and their costs differ between releases. So the unedited plan of the model's own build
    folder is not to blame, unless it is put to another use. And the first release had fewer layers
    for min/max formats.
    """
    if plan.budget.released:
        min_max = any(isinstance(tensor.format, MinMax) for tensor in graph.tensors.values())
        return min_max or _is_own(plan, model)
    use = target.board.name, target.clock_mhz, target.budget, tuple(outputs)
    return use == (plan.board, plan.clock_mhz, plan.budget, plan.until) and _is_own(plan, model)


def _is_own(plan: Plan, model: Path) -> bool:
    folders = (Folder(path) for path in (model, model.parent) if (path / SUMMARY).is_file())
    try:
        return any(folder.summary.plan == plan for folder in folders)
    except InputError:  # Another file of that name must not hide why the plan is refused.
        return False


def _name(model: Path) -> str:
    """A model goes by its file's or folder's name, since exporters call every graph `main`."""
    path = Path(os.fsencode(model.resolve()).decode(errors="replace"))
    named = (
        re.split(r"(?i)\.(?:nnef|tflite|onnx)", part.name)[0] for part in (path, *path.parents)
    )
    return next((name for name in named if name not in ("graph", "model", "")), "model")


def _read(
    model: Path,
    reading: Mapping[str, Any],
    calibration: Samples | None,
    progress: Progress,
    **how: Any,
) -> tuple[Graph, dict[str, bytes], tuple[str, ...]]:
    """The model, the files for `model/`, which read as the same graph, and calibration's notes."""
    progress("Reading the model")
    if calibration is None:
        return *readers.stored(model, **reading), ()
    graph = readers.read(model, **reading)
    quantized, notes = quantized_graph(graph, calibration, progress, **how)
    files = nnef.write_files(quantized)
    return nnef.read_files(files), files, notes
