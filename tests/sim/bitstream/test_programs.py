import pytest

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim.bitstream import programs

pytestmark = pytest.mark.slow


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts stand-ins on an otherwise empty PATH, beside an empty cache."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("NNEF_FPGA_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(programs.DATABASE_SETTING, raising=False)

    def install(name, version, architectures="xilinx", database="share/prjxray/database"):
        (tmp_path / database / "zynq7").mkdir(parents=True)
        (tmp_path / "bin").mkdir()
        for each in (name, "xc7frames2bit", "bitread"):
            text = f'#!/bin/sh\necho "Place and Route (Version {version})" {architectures}\n'
            (tmp_path / "bin" / each).write_text(text)
            (tmp_path / "bin" / each).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("name", "version"),
    [("nextpnr-himbaechel-xilinx", "0.11.1+dfsg-5"), ("nextpnr-himbaechel", "nextpnr-0.12-3-gabc")],
)
def test_those_on_path_are_used(install, tmp_path, name, version):
    install(name, version)
    found = programs.require()
    assert found.nextpnr.command == (str(tmp_path / "bin" / name),)
    assert found.versions["nextpnr"] == version
    assert found.database == tmp_path / "share/prjxray/database/zynq7"
    assert found.device_options("xc7z020clg400-1") == ["--device", "xc7z020clg400-1"]


@pytest.mark.parametrize(("version", "architectures"), [("0.9", "xilinx"), ("0.11.1", "gowin")])
def test_an_unfit_nextpnr_is_passed_over_and_what_to_do_is_said(install, version, architectures):
    install("nextpnr-himbaechel", version, architectures)
    with pytest.raises(InputError, match=r"(?s)no apt.*put nextpnr-himbaechel-xilinx 0\.11\.1"):
        programs.require(print)


def test_the_database_may_lie_elsewhere(install, tmp_path, monkeypatch):
    install("nextpnr-himbaechel", "0.11.1", database="mine")
    assert programs.find() is None
    monkeypatch.setenv(programs.DATABASE_SETTING, str(tmp_path))
    with pytest.raises(InputError, match="holds no folder zynq7"):
        programs.find()
    monkeypatch.setenv(programs.DATABASE_SETTING, str(tmp_path / "mine"))
    assert programs.find().database == tmp_path / "mine/zynq7"
