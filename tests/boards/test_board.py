from importlib.resources import files
from pathlib import Path

import pytest

from nnef_fpga.boards.board import BoardError, list_boards, load_board

Z2 = (files("nnef_fpga.boards") / "files/pynq-z2.toml").read_text()


def test_the_built_in_boards():
    boards = {board.name: board for board in list_boards()}
    assert set(boards) == {"pynq-z1", "pynq-z2", "ultra96-v2", "kv260", "zcu104"}
    assert all(load_board(name) == board for name, board in boards.items())
    budget = boards["pynq-z2"].budget
    assert (budget.lut, budget.lutram, budget.carry4) == (40000, 14000, 7300)
    assert (budget.dsp, budget.bram36) == (220, 136)


@pytest.mark.parametrize("board", list_boards(), ids=lambda board: board.name)
def test_every_clock_divides_the_pll(board):
    """But for two, which each divide only one of the PLLs that an UltraScale+ may boot with."""
    unmade = {"zynq-7000": {1000: []}, "zynq-ultrascale+": {1000: [300], 1500: [200]}}
    for pll, wanted in unmade[board.family].items():
        found = [mhz for mhz in board.clocks_mhz if abs(pll / round(pll / mhz) - mhz) > 0.005]
        assert found == wanted


def test_a_clock_may_be_rounded_but_not_invented():
    board = load_board("pynq-z2")
    assert [board.clock(mhz) for mhz in (None, 166, 166.667, 167, 50)] == [
        142.86,
        *[166.67] * 3,
        50,
    ]
    for mhz in (150, 100.5, 0, -100, float("nan"), float("inf")):
        with pytest.raises(BoardError, match=r"cannot make .* Choose from"):
            board.clock(mhz)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "my board.toml"
    path.write_bytes(("\ufeff# Mine\n" + Z2).replace("\n", "\r\n").encode())
    assert load_board(path) == load_board("pynq-z2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "version = 3", "versions 1 and 2, not 3"),
        ("lut = 40000", "lut = 60000", "budget.lut is more than resources.lut"),
        ("lut = 40000", "luts = 40000", "budget.luts"),
        ("clock_mhz = 142.86", "clock_mhz = 101", "not one of clocks_mhz"),
        ("clock_mhz = 142.86", "clock_mhz = ", "line 6"),
        ("xc7z020clg400-1", "xc7z020 [exit]", "part"),
        ("zynq-7000", "versal", "family"),
        ("latency_ns = 400", "latency_ns = 0", "ddr.latency_ns"),
        ("latency_ns = 400", "latency_cycles = 40", "ddr.latency_cycles"),
        ("clock_mhz = 142.86", "clock_mhz = 100000000", "clock_mhz: .* write 100 for 100 MHz"),
        ("[25, ", "[25000, ", "clocks_mhz.0"),
        ("lut = 53200", "lut = 9999999999", "resources.lut"),
        ("carry4 = 7300", "carry4 = 13301", "budget.carry4 is more than"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(Z2.replace(old, new))
    with pytest.raises(BoardError, match=rf"mine\.toml: .*{message}"):
        load_board(path)


def test_an_unknown_board_lists_the_known_ones(tmp_path):
    with pytest.raises(BoardError, match="kv260, pynq-z1"):
        load_board("pynq-z3")
    with pytest.raises(BoardError, match="No such file"):
        load_board(tmp_path / "absent.toml")


def test_the_example_in_the_manual(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/boards.md").read_text("utf-8")
    (tmp_path / "mine.toml").write_text(manual.split("```toml")[1].split("```")[0])
    assert load_board(tmp_path / "mine.toml").budget.dsp == 80


def test_a_faster_clock_gets_no_more_from_the_ddr():
    ddr = load_board("pynq-z2").ddr
    assert ddr.at(100).model_dump() == {"bytes_per_cycle": 8, "latency_cycles": 40}
    assert ddr.at(250).model_dump() == {"bytes_per_cycle": 5.6, "latency_cycles": 100}
