"""The whole shell under cocotbext-axi. The scenarios are in shell_bench.py."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hand_design import design_of, tangle

from nnef_fpga.boards import zynq7000
from nnef_fpga.boards.processors import layer_masters
from nnef_fpga.hw.emit.rtl import generate
from nnef_fpga.hw.manifest import SHELL
from nnef_fpga.sim import sources, tools
from nnef_fpga.sim.rtl import layers, verilator

PORT = r"(input|output) (?:\[(\d+):0\] )?(\w+);"
PS7_BUSES = {"MAXIGP0": "s_axi_", "SAXIHP0": "m_axi_", "SAXIHP2": "m_axi_weights_"}
# What cocotbext-axi insists on, whether or not the design has it.
WIDTHS = {"awlen": 8, "arlen": 8, "awsize": 3, "arsize": 3, "awburst": 2, "arburst": 2}
WIDTHS |= dict.fromkeys(("awid", "bid", "arid", "rid"), 12)


def processor(name, ports):
    """A module that does nothing, for cocotb to work in.

    `ports` gives each one's direction, its width, and the signal that it stands for.
    """
    signals = {bus + end: bits for bus in PS7_BUSES.values() for end, bits in WIDTHS.items()}
    signals = {signal: bits for _, bits, signal in ports.values() if signal} | signals
    lines = [f"logic [{bits - 1}:0] {signal};" for signal, bits in signals.items()]
    for port, (way, _, signal) in ports.items():
        if signal:
            lines.append("assign {} = {};".format(*(port, signal)[:: 1 if way == "output" else -1]))
    header = ", ".join(f"{way} [{bits - 1}:0] {port}" for port, (way, bits, _) in ports.items())
    return f"module {name}({header});\n" + "\n".join(lines) + "\nendmodule\n"


def on_a_zynq_7000(rtl):
    """The top of the open tools, on a PS7 that has the ports of Yosys's cell library."""
    yosys = tools.require("yosys", print).path.resolve()
    cells = (yosys.parents[1] / "share/yosys/xilinx/cells_xtra.v").read_text()
    declared = cells.partition("module PS7")[2].partition("endmodule")[0]
    top, ports = zynq7000.top(layer_masters(bool(rtl.weights))), {}
    for way, high, port in re.findall(PORT, declared):
        signal = {"FCLKCLK": "aclk", "FCLKRESETN": "aresetn"}.get(port, "")
        if port[:7] in PS7_BUSES and not port.endswith("ACLK"):
            signal = PS7_BUSES[port[:7]] + port[7:].lower()
        if f".{port}(" in top:
            ports[port] = way, 1 if port.startswith("FCLK") else int(high or 0) + 1, signal
    buffer = "module BUFG(input I, output O); assign O = I; endmodule\n"
    return top + processor("PS7", ports) + buffer


def on_an_ultrascale(rtl):
    declared = re.findall(PORT, rtl.files[f"{SHELL}.v"])
    ports = {
        f"to_{name}": ("output" if way == "input" else "input", int(high or 0) + 1, name)
        for way, high, name in declared
    }
    wires = "".join(f"wire [{bits - 1}:0] {port};\n" for port, (_, bits, _) in ports.items())
    links = ", ".join(f".{name}(to_{name})" for _, _, name in declared)
    top = f"module {zynq7000.TOP};\n{wires}PS7 ps(.*);\n{SHELL} shell({links});\nendmodule\n"
    return top + processor("PS7", ports)


@pytest.mark.slow
@pytest.mark.parametrize(("bus", "top"), [("axi3", on_a_zynq_7000), ("axi4", on_an_ultrascale)])
def test_the_shell_with_pauses_on_every_channel(tmp_path, bus, top):
    network, tables = tangle()
    design = design_of(network, lambda folds: folds[:3][-1], depth=40, from_ddr=tables)
    rtl = generate(design, bus)
    rules = [f'public_flat_rw -module "PS7" -var "{name}"' for name in ("a*", "?_axi*")]
    verilog = sources.verilog(rtl.files | {"top.v": top(rtl)})
    program = verilator.compile_design(
        verilog, zynq7000.TOP, rules, layers._target(trace=False), print
    )
    sources.copy(sources.read(rtl.files, ".mem"), tmp_path)
    variables = layers._variables() | {
        "COCOTB_TOPLEVEL": zynq7000.TOP,
        "COCOTB_TEST_MODULES": "shell_bench",
        "COCOTB_LOG_LEVEL": "ERROR",
    }
    variables["PYTHONPATH"] += f":{Path(__file__).parent}"
    arguments = ["+verilator+rand+reset+2", "+verilator+seed+1", f"+bus={bus}"]
    arguments += [f"+weights={rtl.weights.hex()}", f"+hash={rtl.design_hash}"]
    log = tools.run([program, *arguments], cwd=tmp_path, variables=variables)
    results = ElementTree.parse(tmp_path / "results.xml")
    faults = results.findall(".//failure") + results.findall(".//error")
    assert not faults, ([(fault.attrib, fault.text) for fault in faults], log)
    assert len(results.findall(".//testcase")) == 5, log
