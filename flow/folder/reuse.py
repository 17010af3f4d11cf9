"""What a build takes from an earlier one whose shared engine it reuses."""

from collections.abc import Mapping

from nnef_fpga.boards.board import Board
from nnef_fpga.flow.files import Content, StrPath
from nnef_fpga.flow.folder import implementation
from nnef_fpga.flow.folder.opened import ROUTING, SYNTHESIS, Folder, open_folder
from nnef_fpga.flow.folder.summary import Summary
from nnef_fpga.quant.errors import InputError


def open_engine(path: StrPath, board: Board | None, clock_mhz: float | None) -> Folder:
    """The build in `path`, if it has a shared engine for that board and clock."""
    folder = open_folder(path)
    summary = folder.summary
    if not summary.engine:
        raise InputError(
            f"{path}: this design has its weights in its logic, so it serves no other model. "
            "--reuse needs a build with --architecture shared."
        )
    # A board's default clock does not matter, since the engine has its own.
    if board and board.model_copy(update={"clock_mhz": summary.board.clock_mhz}) != summary.board:
        raise InputError(
            f"{path}: this engine was built for {summary.board.name} as its board file was then. "
            "Leave out --board."
        )
    if clock_mhz is not None and abs(clock_mhz - summary.plan.clock_mhz) > 0.005:
        raise InputError(
            f"{path}: this engine was built for {summary.plan.clock_mhz:g} MHz. Leave out --clock."
        )
    return folder


def require_same_logic(folder: Folder, summary: Summary) -> None:
    """Refuses a design whose `rtl/` is not that of `folder`, and says why it differs."""
    if summary.design_hash == folder.summary.design_hash:
        return
    if blocks := [name for name in summary.plan.layers if not name.startswith("%")]:
        raise InputError(
            f"{folder.path}: {', '.join(blocks)} run after the engine, in blocks whose shapes and "
            "scales are logic, and this model's differ. Build without --reuse, or build both "
            "models with an --until that stops before those layers."
        )
    raise InputError(
        f"{folder.path}: another release made this engine, and today's programs may not run on "
        "it. Build without --reuse."
    )


def made_from_logic(
    folder: Folder, files: Mapping[str, Content]
) -> tuple[dict[str, Content], tuple[str, ...]]:
    """The bitstream, its reports and the counts, which hold for any model; and notes.

    A bitstream is taken only if it was made from the same Verilog as the new build's `files`.
    """
    names, notes = [SYNTHESIS, ROUTING], ()  # type: list[str], tuple[str, ...]
    if not implementation.outlives(folder, files):
        notes = (f"The bitstream in {folder.path} was made from other files, and was left.",)
    elif implementation.stored(folder) and not implementation.current(folder):
        notes = (f"The bitstream in {folder.path} is not of its files as they are, and was left.",)
    else:
        names += implementation.FILES
    paths = {name: folder.path / name for name in names}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}, notes
