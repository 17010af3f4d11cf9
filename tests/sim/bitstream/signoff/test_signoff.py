"""Timing, hold and readback, on one small design that has every kind of cell."""

import copy
import json
import random
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from made_once import made_once, open_tools

from nnef_fpga.quant.errors import CheckError
from nnef_fpga.sim.bitstream import compiled, implement, route
from nnef_fpga.sim.bitstream.routing import router
from nnef_fpga.sim.bitstream.signoff import corrections, hold, readback, routed, timing
from nnef_fpga.sim.bitstream.signoff.rewiring import Rewiring
from nnef_fpga.sim.bitstream.xray.assembler import assemble
from nnef_fpga.sim.bitstream.xray.cell_delays import CellDelays

pytestmark = pytest.mark.slow

TOP, PART = "every_cell", "xc7z020clg400-1"


@cache
def fabric():
    return open_tools().fabric(PART)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    def make(folder):
        design = {f"{TOP}.v": Path(__file__).with_name(f"{TOP}.v").read_text()}
        work, programs = route.Work(folder), open_tools()
        route.synthesize(design, TOP, work)
        route.place_and_route(work, TOP, programs, part=PART, fabric=fabric())
        with pytest.MonkeyPatch.context() as patch:
            # The router finds nothing, so that the bits are those of nextpnr's own routes.
            patch.setattr(compiled, "solve", lambda *_: None)
            implement.sign_off(work, TOP, programs, part=PART, fabric=fabric())

    return route.Work(made_once(tmp_path_factory, TOP, make))


@pytest.fixture(scope="module")
def made(work):
    database = fabric().database
    return SimpleNamespace(
        bits=implement.read_bitstream(work.path / f"{TOP}.bit", open_tools(), database),
        module=json.loads(work.prepared.read_bytes())["modules"][TOP],
        design=routed.read(work.routed, database),
        fasm=work.fasm.read_text().splitlines(),
    )


def check(made, bits=None, module=None):
    module = module or made.module
    return readback.check(bits or made.bits, module, made.design, fabric())


def test_every_kind_of_cell_reads_back(made):
    kinds = {"DSP48E1", "RAMB18E1", "RAMB36E1", "RAM32M", "RAM64M", "RAM128X1D", "CARRY4", "MUXF7"}
    assert kinds <= set(check(made))


def a_feature(made, cell, name):
    """The bit of a feature of a cell's site, by the start of the cell's name or type."""
    placed = next(c for c in made.design.cells.values() if cell in (c.name + c.kind) and c.outputs)
    site = {
        "DSP48": f"DSP48.DSP_{placed.site[-1]}",
        "RAMB1": f"RAMB18_Y{placed.site[-1]}",
        "RAMB3": "RAMB18_Y1",
        "SLICE": f"{placed.slice_kind}_X{placed.site[-3]}",
    }[placed.site[:5]]
    name = name.format(
        site=site, unit=site[-5:], lane=placed.bel[0], bel=placed.bel, side=placed.tile.kind[-1]
    )
    feature = fabric().database.features(placed.tile.kind)[name]
    return placed.tile.origins[feature.bus] + (feature.ones or feature.zeros)[0]


@pytest.mark.parametrize(
    ("cell", "feature"),
    [
        ("DSP48E1", "{site}.ZMREG[0]"),
        ("DSP48E1", "{site}.AREG_0"),
        ("DSP48E1", "{site}.ZIS_OPMODE_INVERTED[1]"),
        ("DSP48E1", "{site}.ZIS_CLK_INVERTED"),
        ("DSP48E1", "{unit}_INMODE1.DSP_GND_{side}"),
        ("DSP48E1", "{unit}_INMODE1.DSP_VCC_{side}"),
        ("rom18", "{site}.INIT_00[3]"),
        ("rom18", "{site}.INITP_07[255]"),
        ("rom18", "{site}.READ_WIDTH_A_9"),
        ("wide18", "{site}.ZINV_ENARDEN"),
        ("wide36", "{site}.INIT_3F[200]"),
        ("ram36", "RAMB36.BRAM36_READ_WIDTH_B_1"),
        ("ram64.words.0.0/", "{site}.{lane}LUT.INIT[17]"),
        ("ram64.words.0.0/", "{site}.{lane}LUT.RAM"),
        ("ram32.words.0.0/", "{site}.{lane}LUT.SMALL"),
        ("slice/DPR", "{site}.{lane}LUT.INIT[40]"),
        ("SLICE_FFX", "{site}.{bel}.ZINI"),
        ("SLICE_FFX", "{site}.FFSYNC"),
        ("CARRY4", "{site}.PRECYINIT.C1"),
    ],
)
def test_one_flipped_bit_is_caught(made, cell, feature):
    with pytest.raises(CheckError, match="differs from the netlist"):
        check(made, made.bits ^ {a_feature(made, cell, feature)})


def test_one_flipped_bit_in_the_file_is_caught(work, made, tmp_path):
    file, database = tmp_path / "flipped.bit", fabric().database
    flipped = made.bits ^ {a_feature(made, "rom18", "{site}.INIT_20[100]")}
    implement.write_bitstream(flipped, file, open_tools(), database)
    with pytest.raises(CheckError, match=r"rom18.*bit 100 of RAMB18_Y\d\.INIT_20 differs"):
        check(made, implement.read_bitstream(file, open_tools(), database))


def test_a_switch_that_is_off_is_caught(made):
    tiles = {cell.tile for cell in made.design.cells.values() if cell.kind.startswith("DSP")}
    nets = [net for net in made.design.nets if any(cell.tile in tiles for cell, _ in net.sinks)]
    pips = [pip for net in nets if not net.is_constant for pip in net.pips if "IMUX" in pip[1]]
    for tile, target, source in random.Random(0).sample(
        [p for p in pips if p[0].kind in ("INT_L", "INT_R")], 3
    ):
        feature = fabric().database.features(tile.kind)[f"{target}.{source}"]
        with pytest.raises(CheckError):
            check(made, made.bits - {tile.origins[feature.bus] + feature.ones[0]})


def test_what_nextpnr_writes_is_refused_without_the_corrections(made, monkeypatch):
    monkeypatch.setattr(readback, "_SHOWN", 10_000)
    with pytest.raises(CheckError) as caught:
        check(made, assemble(made.fasm, fabric().database))
    faults = "RAM32M: the contents", "RAM64M: the contents", "INMODE0 is not tied", "ZAREG_2"
    assert all(fault in str(caught.value) for fault in (*faults, "BRAM36_READ_WIDTH_B_1"))


def test_a_setting_that_the_open_tools_lack_is_refused(made):
    module = copy.deepcopy(made.module)
    module["cells"]["rom18.words.0.0"]["parameters"]["INIT_A"] = "1"
    with pytest.raises(CheckError, match="the open tools cannot set INIT_A"):
        check(made, module=module)


def test_two_inputs_on_one_pin_keep_their_luts_function():
    attributes = {"X_ORIG_PORT_A1": "I0I2 ", "X_ORIG_PORT_A2": "I1 "}
    lut = SimpleNamespace(parameters={"INIT": "00100000"}, attributes=attributes)
    assert corrections._logic_table(lut) == "0100" * 16


def test_every_register_input_is_timed(made):
    analysis = timing.Analysis(made.design, fabric())
    timed = {(path.steps[-1].cell, path.port) for path in analysis.hold_paths()}
    for cell in made.design.cells.values():
        for port, net in cell.inputs.items():
            clocked = cell.kind[:4] in ("DSP4", "RAMB", "PS7_") or cell.kind == "SLICE_FFX"
            clocked |= cell.is_lut_memory and port[0] != "A"
            if clocked and not net.is_constant and net.driver[0].kind != "BUFGCTRL":
                assert (cell.name, port) in timed
    starts = {path.steps[0].kind for path in analysis.setup_paths(1000)}
    assert {"PS7", "DSP48E1", "RAMB36E1", "FDRE"} <= starts


def test_the_period_is_that_of_the_slowest_path(made):
    analysis = timing.Analysis(made.design, fabric())
    paths = analysis.setup_paths(1000)
    assert analysis.period_ns == max(path.ns for path in paths)
    assert analysis.fmax_mhz == 1000 / analysis.period_ns
    for path in paths:
        arrivals = [step.arrival_ns for step in path.steps]
        assert arrivals == sorted(arrivals)
        if path.steps[0].kind.startswith("RAMB"):
            assert path.ns > 2.454, "a block RAM's output takes that long"


@pytest.mark.parametrize(
    ("registers", "setup_ns", "to_output_ns"),
    [
        ({"AREG": "1", "MREG": "1", "PREG": "1"}, 0.362, 0.434),
        ({"AREG": "0", "MREG": "1", "PREG": "1"}, 1.928, 0.434),
        ({"AREG": "0", "MREG": "0", "PREG": "1"}, 3.722, 0.434),
        ({"AREG": "1", "MREG": "1", "PREG": "0"}, 0.362, 2.305),
    ],
)
def test_a_dsp_is_timed_by_its_registers(registers, setup_ns, to_output_ns):
    unused = (
        "ADREG",
        "ALUMODEREG",
        "CARRYINREG",
        "CARRYINSELREG",
        "CREG",
        "INMODEREG",
        "OPMODEREG",
    )
    arcs = CellDelays(open_tools().database / "timings").dsp(dict.fromkeys(unused, "0") | registers)
    assert (arcs.setup["A", "CLK"], arcs.through["CLK", "P"][1]) == (setup_ns, to_output_ns)
    assert (arcs.least_period_ns > 3.722) == (registers["MREG"] == "0")


def test_hold_is_mended_by_routes_that_still_read_back(work, made, monkeypatch):
    database = fabric().database
    design = routed.read(work.routed, database)
    slacks = [path.ns for path in timing.Analysis(design, fabric()).hold_paths(8)]
    monkeypatch.setattr(timing, "HOLD_MARGIN_NS", timing.HOLD_MARGIN_NS + slacks[-1])
    wires, analysis = Rewiring(design, fabric()), timing.Analysis(design, fabric())
    assert hold.mend(wires, analysis) and analysis.hold_slack_ns >= 0
    check_read_back(made, wires)


def test_routes_for_speed_are_faster_share_no_wire_and_read_back(work, made, tmp_path):
    design = routed.read(work.routed, fabric().database)
    wires, analysis = Rewiring(design, fabric()), timing.Analysis(design, fabric())
    before_ns, endpoints, said = analysis.period_ns, analysis.endpoints, []
    router.reroute(wires, analysis, tmp_path, said.append)
    afresh = timing.Analysis(design, fabric())
    assert analysis.period_ns == afresh.period_ns < before_ns and afresh.endpoints == endpoints
    assert float(said[-1].split()[-2]) == pytest.approx(analysis.fmax_mhz, rel=0.03)
    driven = [pip for net in design.nets for pip in net.pips if "." not in pip[1]]
    assert len(wires.taken) == len(driven)
    check_read_back(made, wires)


def test_hold_is_mended_before_a_lut_that_shares_a_slice_with_its_register(work, made, monkeypatch):
    design = routed.read(work.routed, fabric().database)
    wires, analysis = Rewiring(design, fabric()), timing.Analysis(design, fabric())

    def in_one_lane(path):
        lut, flop = (design.cells[step.cell] for step in path.steps[-2:])
        through = path.port == "D" and len(path.steps) > 2
        return through and lut.place.replace("6LUT", "FF") == flop.place

    path = next(filter(in_one_lane, analysis.hold_paths()))
    violated = iter([[replace(path, ns=-0.05)], []])
    monkeypatch.setattr(analysis, "hold_paths", lambda **_: next(violated))
    assert hold.mend(wires, analysis) == 1
    check_read_back(made, wires)


def check_read_back(made, wires):
    database = fabric().database
    fasm = corrections.corrected(made.fasm, made.module, wires.design, database)
    bits = assemble(corrections.rerouted(fasm, wires.features), database)
    assert bits != assemble(fasm, database)
    readback.check(bits, made.module, wires.design, fabric())


def test_a_hold_violation_that_stays_gives_no_bitstream(work, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "HOLD_MARGIN_NS", 1)
    monkeypatch.setattr(hold, "_ROUNDS", 0)
    monkeypatch.setattr(router, "reroute", lambda *_: None)
    (tmp_path / work.routed.name).symlink_to(work.routed)
    with pytest.raises(CheckError, match="Hold is violated"):
        implement.sign_off(route.Work(tmp_path), TOP, open_tools(), part=PART, fabric=fabric())
    assert not list(tmp_path.glob("*.bit"))
