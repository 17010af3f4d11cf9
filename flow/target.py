"""What a build aims at: a board, a clock that it can make, and a budget within its part."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import get_args

from nnef_fpga.boards.board import Board, BoardError, load_board
from nnef_fpga.flow.files import StrPath
from nnef_fpga.flow.inputs import InputWarning
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, Budget, Plan, PortBits, Toolchain
from nnef_fpga.quant.errors import InputError

_OPEN_BUDGET = {"lut": 16_000, "lutram": 8_000, "carry4": 3_000, "dsp": 220, "bram36": 136}
"""What nextpnr places and routes on the XC7Z020. Other parts get the same share of their logic."""
_XC7Z020_LUTS = 53_200
_LOGIC = "lut", "lutram", "carry4"
_BUDGET_KEYS = {key: key for key in Budget.model_fields} | {"bram": "bram36", "lut_sites": "lut"}


@dataclass(frozen=True)
class Target:
    board: Board
    clock_mhz: float
    budget: Budget
    toolchain: Toolchain = "vivado"
    port_widths: tuple[PortBits, ...] = (PLAIN_PORT_BITS,)
    """Those that the planner may choose from."""


def find_board(board: Board | StrPath) -> Board:
    with _as_input_error():
        return board if isinstance(board, Board) else load_board(Path(board))


def default_budget(board: Board, toolchain: Toolchain = "vivado") -> Budget:
    """What `toolchain` can be trusted to place and route on the board's part."""
    limits = board.budget.model_dump()
    if toolchain == "open":
        for key, amount in _OPEN_BUDGET.items():
            share = amount * board.resources.lut // _XC7Z020_LUTS if key in _LOGIC else amount
            limits[key] = min(limits[key], share)
    return Budget(**limits)


def choose_target(
    board: Board | StrPath,
    *,
    clock_mhz: float | None = None,
    budget: Mapping[str, int] | None = None,
    plan: Plan | None = None,
    toolchain: Toolchain | None = None,
    port_bits: int | None = None,
) -> Target:
    """What the user leaves open comes from `plan`, if it is for this board, or from the board.

    A plan's budget is for its own toolchain, so another toolchain brings another budget.
    """
    found = find_board(board)
    widths = _allowed_widths(found, port_bits, plan)
    if plan and plan.board != found.name:
        message = (
            f"The plan is for {plan.board}, so its budget and clock are not used on {found.name}."
        )
        warnings.warn(message, InputWarning, stacklevel=3)
        plan = None
    toolchain = toolchain or (plan.toolchain if plan else "vivado")
    if toolchain not in get_args(Toolchain):
        raise InputError(f'There is no toolchain "{toolchain}". Choose vivado or open.')
    if toolchain == "open" and found.family != "zynq-7000":
        raise InputError(
            f"The open tools know no UltraScale+ part, such as that of {found.name}. "
            "Use --toolchain vivado."
        )
    if plan and clock_mhz is None:
        clock_mhz = plan.clock_mhz
    usual = default_budget(found, toolchain)
    start = plan.budget if plan and plan.toolchain == toolchain else usual
    chosen = _limited(start, budget or {}, found)
    if start.released:
        _warn_if_above(chosen, usual)
    with _as_input_error():
        return Target(found, found.clock(clock_mhz), chosen, toolchain, widths)


def port_widths(board: Board) -> tuple[PortBits, ...]:
    return (PLAIN_PORT_BITS,) if board.family == "zynq-7000" else get_args(PortBits)


def _allowed_widths(board: Board, asked: int | None, plan: Plan | None) -> tuple[PortBits, ...]:
    if plan and asked not in (None, plan.port_bits):
        raise InputError(f"The plan has ports of {plan.port_bits} bits. Leave out --port-bits.")
    present = port_widths(board)
    wanted = plan.port_bits if plan else asked
    if wanted is not None and wanted not in present:
        widths = " or ".join(map(str, present))
        advice = (
            "That is the plan's port_bits. Leave out --plan" if plan else "Leave out --port-bits"
        )
        raise InputError(f"{board.name} has ports of {widths} bits, not {wanted}. {advice}.")
    return tuple(bits for bits in present if wanted in (None, bits))


def _limited(start: Budget, budget: Mapping[str, int], board: Board) -> Budget:
    given: dict[str, int] = {}
    for key, amount in budget.items():
        if key not in _BUDGET_KEYS:
            raise InputError(
                f'budget: there is no "{key}". Limit dsp, bram, lut, lutram, carry4 or uram.'
            )
        name = _BUDGET_KEYS[key]
        if name in given and given[name] != amount:
            raise InputError(f"budget: {name} is both {given[name]} and {amount}. Give it once.")
        given[name] = amount
    limits = start.model_dump(exclude_none=True)
    if "lut" in given:
        # A number given today counts sites, also beside a plan that has no limit on CARRY4s.
        limits.setdefault("carry4", board.resources.carry4)
    limits |= given
    for key, amount in sorted(limits.items()):
        present = getattr(board.resources, key)
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not is_number or not 0 <= amount <= present or amount % 1:
            raise InputError(
                f"budget: {key} is {amount!r}, but must be a whole number from 0 to {present}, "
                f"which is what {board.name} has."
            )
    limits["lutram"] = min(limits["lutram"], limits["lut"])
    return Budget(**{key: int(amount) for key, amount in limits.items()})


def _warn_if_above(released: Budget, usual: Budget) -> None:
    above = [
        f"{key}={amount} (now {getattr(usual, key)})"
        for key, amount in released
        if key != "carry4" and amount > getattr(usual, key)
    ]
    if above:
        message = (
            f"The plan keeps the budget of an earlier release, which is above today's: "
            f"{', '.join(above)}. That budget left out carry chains and the shell, so the design "
            "may be too full to place. Build without --plan for one that fits."
        )
        warnings.warn(message, InputWarning, stacklevel=4)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except BoardError as error:
        raise InputError(str(error)) from error
