"""`explore`: speed against resources, across budgets."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import PositiveInt

from nnef_fpga.boards.board import Board
from nnef_fpga.flow import nnef, readers
from nnef_fpga.flow.arguments import checked
from nnef_fpga.flow.commands.build import build
from nnef_fpga.flow.commands.simulate import simulate
from nnef_fpga.flow.commands.synth import synth
from nnef_fpga.flow.files import StrPath, write_files
from nnef_fpga.flow.folder.opened import model_path
from nnef_fpga.flow.folder.summary import summarize
from nnef_fpga.flow.planner.architecture import Choice, plan_design
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.flow.report.plot import speed_plot
from nnef_fpga.flow.target import choose_target, find_board
from nnef_fpga.hw.plan import UNITS, Plan
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.quant.lower import lower

Figures = dict[str, float]
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Point:
    """One budget's design. `predicted` is empty, and `problem` says why, where nothing fits."""

    budget: dict[str, int]
    predicted: Figures = field(default_factory=dict)
    measured: Figures = field(default_factory=dict)
    problem: str = ""

    @property
    def failed(self) -> bool:
        """Whether the design was planned, but did not pass verification."""
        return bool(self.predicted and self.problem)


@dataclass(frozen=True)
class Exploration:
    """Displays as its plot in Jupyter."""

    board: str
    clock_mhz: float
    points: tuple[Point, ...]

    def _repr_svg_(self) -> str:
        return self.svg()

    def svg(self) -> str:
        predicted = [point.predicted for point in self.points if point.predicted]
        return speed_plot(predicted, [point.measured for point in self.points if point.measured])


@dataclass(frozen=True)
class _Job:
    """Carries the model itself, since a cluster's workers need not see our files."""

    model: dict[str, bytes]
    board: Board
    clock_mhz: float
    until: tuple[str, ...]
    verify: bool
    architecture: Choice


@checked
def explore(
    model: StrPath,
    *,
    board: Board | StrPath,
    budgets: Sequence[Mapping[str, int]] = (),
    clock_mhz: float | None = None,
    architecture: Choice = "auto",
    shapes: readers.Shapes | None = None,
    until: Sequence[str] = (),
    state: readers.States | None = None,
    reset_state: bool = False,
    verify: bool = False,
    scheduler: str | None = None,
    jobs: PositiveInt | None = None,
    progress: Progress = silent,
) -> Exploration:
    """Plans the fastest design for each budget; by default, shares of the board's DSPs and LUTs.

    With `verify`, each is also built, simulated and counted by Yosys. The work runs on `jobs` local
    processes, or on the Dask cluster whose scheduler has the address `scheduler`.
    """
    found = find_board(board)
    limits = [dict(budget) for budget in budgets] or [
        {"dsp": int(found.budget.dsp * share), "lut": int(found.budget.lut * share)}
        for share in _SHARES
    ]
    targets = [choose_target(found, clock_mhz=clock_mhz, budget=budget) for budget in limits]
    progress("Reading the model")
    graph, files = readers.stored(
        model_path(model), shapes=shapes, until=until, state=state, reset_state=reset_state
    )
    lower(graph, until=until)  # Refuses a bad model once, and here.
    job = _Job(files, found, targets[0].clock_mhz, tuple(until), verify, architecture)
    points = []
    with _cluster(scheduler) if scheduler else _processes(jobs, len(limits)) as executor:
        futures = [executor.submit(_point, job, budget) for budget in limits]
        for number, future in enumerate(futures, 1):
            progress(f"{'Verifying' if verify else 'Planning'} design {number} of {len(limits)}")
            points.append(future.result())
    if not any(point.predicted for point in points):
        raise InputError(points[-1].problem)
    return Exploration(found.name, job.clock_mhz, tuple(points))


def _point(job: _Job, budget: dict[str, int]) -> Point:
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        model, folder = Path(scratch, "model"), Path(scratch, "build")
        write_files(model, job.model)
        try:
            plan, predicted = _plan(job, budget, model)
        except InputError as error:
            return Point(budget, problem=str(error))
        if not job.verify:
            return Point(budget, predicted)
        build(model, folder, board=job.board, plan=plan)
        try:
            return Point(budget, predicted, *_measure(folder, job.clock_mhz))
        except CheckError as error:
            return Point(budget, predicted, problem=str(error))


def _plan(job: _Job, budget: dict[str, int], model: Path) -> tuple[Plan, Figures]:
    graph = nnef.read(model)
    design = plan_design(
        lower(graph, until=job.until),
        choose_target(job.board, clock_mhz=job.clock_mhz, budget=budget),
        architecture=job.architecture,
        until=job.until,
    )
    summary = summarize(design, graph, job.board, model=graph.name, design_hash="")
    return design.plan, summary.figures() | {"fps": summary.fps}


def _measure(folder: Path, clock_mhz: float) -> tuple[Figures, str]:
    """The figures, and what is wrong with the design, if anything."""
    simulation, synthesis = simulate(folder), synth(folder)
    assert simulation.interval_cycles and simulation.latency_cycles, "Verilog has a clock"
    measured = synthesis.model_dump(include=set(UNITS)) | {
        "interval_cycles": simulation.interval_cycles,
        "latency_cycles": simulation.latency_cycles,
        "fps": clock_mhz * 1e6 / simulation.interval_cycles,
        "mismatches": simulation.mismatches,
    }
    wrong = [str(simulation.first_mismatch)] if simulation.mismatches else []
    return measured, "; ".join([*wrong, *synthesis.over_budget])


@contextmanager
def _processes(jobs: int | None, points: int) -> Iterator[Executor]:
    # Not forked: the caller may have threads, as a notebook or a progress display does.
    workers = min(jobs or os.cpu_count() or 1, points)
    pool = ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn"))
    try:
        yield pool
    except BrokenExecutor as error:
        raise InputError(
            "A worker process ended early. If memory ran out, pass a smaller --jobs. In a script, "
            'call explore under `if __name__ == "__main__":`.'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In the checkout: pip install ".[dask]"') from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: no Dask scheduler answers there: {error}") from None
    with client:
        yield client.get_executor(pure=False)
