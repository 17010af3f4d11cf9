"""The top of a Zynq-7000 bitstream for the open tools: the processor, wired to the shell."""

from collections.abc import Sequence

from nnef_fpga.boards.processors import Master
from nnef_fpga.boards.rendering import render

TOP = "nnef_top"

_CONTROL = (
    *("awid", "awaddr", "awlen", "awvalid", "awready", "wdata", "wstrb", "wlast", "wvalid"),
    *("wready", "bid", "bresp", "bvalid", "bready", "arid", "araddr", "arlen", "arvalid"),
    *("arready", "rid", "rdata", "rresp", "rlast", "rvalid", "rready"),
)
_REQUEST = ("addr", "len", "size", "burst", "cache", "prot", "valid", "ready")
_READS = (*(f"ar{name}" for name in _REQUEST), "rdata", "rresp", "rlast", "rvalid", "rready")
_WRITES = (
    *(f"aw{name}" for name in _REQUEST),
    *("wdata", "wstrb", "wlast", "wvalid", "wready", "bresp", "bvalid", "bready"),
)
_BITS = {"id": 12, "addr": 32, "len": 4, "size": 3, "burst": 2, "cache": 4, "prot": 3, "resp": 2}
_SHELL_BITS = {"s_axi_awaddr": 12, "s_axi_araddr": 12}
_PROCESSOR_BITS = {"arsize": 2, "awsize": 2}
"""Where the two ends of a wire differ, the narrower takes its low bits."""


def top(masters: Sequence[Master]) -> str:
    """The Verilog of the module `TOP`. It has no ports: the processor's pins are fixed."""
    buses: list[tuple[str, str, int, Sequence[str]]] = [("s_axi", "MAXIGP0", 32, _CONTROL)]
    for master in masters:
        channels = _READS + _WRITES * master.writes
        buses.append((master.prefix, f"SAXIHP{master.port}", master.data_bits, channels))
    wires, processor, shell = {}, {}, {}
    for prefix, port, data_bits, signals in buses:
        widths = _BITS | {"data": data_bits, "strb": data_bits // 8}
        processor[f"{port}ACLK"] = "clock"
        for signal in signals:
            wire = f"{prefix}_{signal}"
            wires[wire] = next((n for end, n in widths.items() if signal.endswith(end)), 1)
            processor[port + signal.upper()] = _low(wire, _PROCESSOR_BITS.get(signal))
            shell[wire] = _low(wire, _SHELL_BITS.get(wire))
        if prefix != "s_axi":
            # One ID keeps the answers in order.
            processor |= {f"{port}{channel}ID": "6'd0" for channel in ("AR", "AW", "W")}
    return render("zynq7000.v.j2", top=TOP, wires=wires, processor=processor, shell=shell)


def _low(wire: str, bits: int | None) -> str:
    return f"{wire}[{bits - 1}:0]" if bits else wire
