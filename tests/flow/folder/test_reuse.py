import pytest

from nnef_fpga.flow.folder import implementation
from nnef_fpga.flow.folder.implementation import BITSTREAM, Implementation, Record
from nnef_fpga.flow.folder.opened import Folder
from nnef_fpga.flow.folder.reuse import made_from_logic

VERILOG = "rtl/nnef_engine.v"


@pytest.mark.parametrize(
    ("made_from", "now", "taken"),
    [("generated", "generated", True), ("generated", "edited", False), ("edited", "edited", False)],
)
def test_only_a_bitstream_of_the_generated_verilog_is_taken(tmp_path, made_from, now, taken):
    folder = Folder(tmp_path)
    folder.rtl.mkdir(), folder.deploy.mkdir()
    (tmp_path / VERILOG).write_text(made_from)
    (tmp_path / BITSTREAM).write_text("bits")
    figures = {name: 1 for name, kind in Implementation.model_fields.items() if kind.is_required()}
    record = Record(
        sources=implementation.sources(folder, "open"),
        recipe={},
        outputs=implementation.outputs(folder),
        result=Implementation(**figures | {"toolchain": "open", "tools": {}}),
    )
    (tmp_path / implementation.RECORD).write_text(record.model_dump_json())
    (tmp_path / VERILOG).write_text(now)
    files, notes = made_from_logic(folder, {VERILOG: "generated"})
    assert (BITSTREAM in files, bool(notes)) == (taken, not taken)
