import lzma

import pytest
from cases import shared
from made_once import open_tools

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream import implement
from nnef_fpga.sim.bitstream.xray.assembler import assemble
from nnef_fpga.sim.bitstream.xray.database import Database, bit_place

pytestmark = pytest.mark.slow

SLICE = "CLBLM_R_X37Y115.SLICEM_X0"


@pytest.fixture(scope="module")
def database():
    return Database(open_tools().database, "xc7z020", "xc7z020clg400-1")


def test_the_bits_are_those_of_project_x_rays_own_assembler(database, tmp_path):
    fasm, expected = (
        lzma.decompress(shared(f"bitstream/demo.{kind}.xz").read_bytes()).decode().splitlines()
        for kind in ("fasm", "bits")
    )
    bits, file = assemble(fasm, database), tmp_path / "demo.bit"
    assert ["bit_{:08x}_{:03}_{:02}".format(*bit_place(bit)) for bit in sorted(bits)] == expected
    implement.write_bitstream(bits, file, open_tools(), database)
    assert implement.read_bitstream(file, open_tools(), database) == bits


@pytest.mark.parametrize(
    "line",
    [
        "NO_TILE_X1Y1.A.B",
        f"{SLICE}.NO_FEATURE",
        f"{SLICE}.NO_FEATURE = 0",
        f"{SLICE}.ALUT.INIT[64:0] = 0",
        "INT_L_X30Y30.IMUX_L0.IMUX_L1",
    ],
)
def test_an_unknown_feature_is_an_error(database, line):
    with pytest.raises(CheckError, match=r"mine\.fasm:2: xc7z020clg400-1 has no feature"):
        assemble(["# A comment", line], database, "mine.fasm")


@pytest.mark.parametrize("value", ["[1:0] = 4", "[1:0] = 3'b001", "[0:1] = 1", "[0] = 1'b2", " 1"])
def test_a_malformed_line_is_an_error(database, value):
    with pytest.raises(CheckError, match=r":1: .* is not FASM"):
        assemble([f"{SLICE}.ALUT.INIT{value}"], database)


@pytest.mark.parametrize(
    "pair",
    [
        (f"{SLICE}.AFFMUX.O6", f"{SLICE}.AFFMUX.AX"),
        (f"{SLICE}.CLKINV", f"{SLICE}.NOCLKINV"),
        ("INT_L_X30Y30.IMUX_L0.NN2END0", "INT_L_X30Y30.IMUX_L0.GFAN0"),
        ("INT_L_X30Y30.NN2BEG0.NN2END0", "INT_L_X30Y30.NN2BEG0.LOGIC_OUTS_L0"),
        (f"{SLICE}.ALUT.INIT[1:0] = 2'b01", f"{SLICE}.ALUT.INIT[1:0] = 2'b10"),
        (f"{SLICE}.FFSYNC", f"{SLICE}.FFSYNC = 0"),
    ],
)
def test_features_that_conflict_are_an_error_in_either_order(database, pair):
    for first, second in (pair, pair[::-1]):
        assert assemble([first, first], database) == assemble([first], database)
        with pytest.raises(CheckError, match=r":3: .* conflicts with .* of line 1"):
            assemble([first, "", second], database)


def test_every_spelling_of_a_value_gives_the_same_bits(database):
    spellings = [
        [f"{SLICE}.ALUT.INIT[7:4] = 4'b1010"],
        [f"  {SLICE}.ALUT.INIT[7:0]=8'hA_0  # A comment\r"],
        [f'{SLICE}.ALUT.INIT[63:0] = 160 {{ by = "me" }}'],
        [f"{SLICE}.ALUT.INIT[5]", f"{SLICE}.ALUT.INIT[07] = 1", f"{SLICE}.ALUT.INIT[6] = 0"],
    ]
    added = [assemble(lines, database) - assemble([], database) for lines in spellings]
    assert len(added[0]) == 2 and all(each == added[0] for each in added)
