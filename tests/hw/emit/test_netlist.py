# amaranth: UnusedElaboratable=no
"""A mistake in the top level's wiring is an error, never a wire left open."""

import pytest
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.emit.netlist import Netlist
from nnef_fpga.hw.parts.fifo import StreamFifo

STREAMS = [f"{port}__{member}" for port in "io" for member in ("payload", "valid", "ready")]
ATTRIBUTES = dict.fromkeys(("clock", "busy"), "note")


def ring(widths=(8, 8)):
    netlist = Netlist({"clock": In(1), "busy": Out(1)}, clock="clock")
    a, b = (StreamFifo(width=width, depth=2) for width in widths)
    netlist.add("fifo", "a", a, reset=netlist.register("a_reset", "clock"))
    netlist.add("fifo", "b", b, reset="1'b0")
    netlist.drive(netlist.ports.busy, a.o.valid)
    netlist.connect(a.o, b.i)
    return netlist, a, b


def verilog(netlist, declared):
    return netlist.verilog("top", ATTRIBUTES, {"fifo": f"module fifo({', '.join(declared)});"})


def test_clock_and_reset_go_only_to_modules_that_have_them():
    netlist, a, b = ring()
    netlist.connect(b.o, a.i)
    clocked, plain = verilog(netlist, ["clk", "rst", *STREAMS]), verilog(netlist, STREAMS)
    assert ".rst(a_reset)" in clocked and "reg a_reset" in clocked
    assert ".clk" not in plain and "a_reset" not in plain
    assert ".i__payload(a__o__payload)" in plain and ".o__ready(b__i__ready)" in plain


@pytest.mark.parametrize(
    ("declared", "port"), [(STREAMS[1:], "i__payload"), ([*STREAMS, "x"], "x")]
)
def test_a_module_must_declare_the_ports_of_its_component(declared, port):
    netlist, a, b = ring()
    netlist.connect(b.o, a.i)
    with pytest.raises(ValueError, match=f"differ in {port}$"):
        verilog(netlist, declared)


def test_an_input_needs_exactly_one_driver():
    netlist, a, b = ring()
    with pytest.raises(ValueError, match="nothing drives a__i__"):
        verilog(netlist, STREAMS)
    with pytest.raises(ValueError, match="two drivers"):
        netlist.connect(a.o, b.i)


def test_streams_must_match_in_width_and_direction():
    with pytest.raises(wiring.ConnectionError, match="width"):
        ring(widths=(8, 16))
    netlist, a, b = ring()
    with pytest.raises(wiring.ConnectionError):
        netlist.connect(b.o, a.o)


def test_a_port_of_no_instance_is_refused():
    netlist, _, b = ring()
    with pytest.raises(ValueError, match="no port of the module"):
        netlist.connect(b.o, StreamFifo(width=8, depth=2).i)
