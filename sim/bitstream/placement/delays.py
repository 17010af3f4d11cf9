"""Rough delays of cells, which tell the placer the critical paths. Sign-off has real ones."""

from nnef_fpga.sim.bitstream.placement.packed import Cell

_LAUNCH_NS = {"SLICE_FFX": 0.5, "RAMB": 2.45, "PS7": 1.4}
_SETUP_NS = {"SLICE_FFX": 0.1, "RAMB": 0.7, "PS7": 0.9, "SLICE_LUTX": 0.6}
_CONTROL_SETUP_NS = {"CE": 0.45, "SR": 0.75}
_LUT_NS, _MULTIPLEXER_NS, _INTO_CARRY_NS, _ALONG_CARRY_NS = 0.25, 0.3, 0.6, 0.12
_REGISTER_NS, _MULTIPLIER_NS, _ADDER_NS = 0.45, 2.4, 1.5


def launch_ns(cell: Cell) -> float:
    """From the clock to the cell's outputs."""
    if cell.kind.startswith("DSP"):
        rest = 0 if _has(cell, "P") else _ADDER_NS + _MULTIPLIER_NS * (not _has(cell, "M"))
        return _REGISTER_NS + rest
    return next((ns for kind, ns in _LAUNCH_NS.items() if cell.kind.startswith(kind)), 0)


def input_delay(cell: Cell, port: str) -> tuple[bool, float]:
    """Whether a path goes on from this input to the cell's outputs; its delay, or its setup."""
    if cell.kind == "SLICE_LUTX" and port[0] == "A":
        return True, _LUT_NS
    if cell.kind == "SLICE_FFX" and port in _CONTROL_SETUP_NS:
        return False, _CONTROL_SETUP_NS[port]
    if cell.kind == "SELMUX2_1":
        return True, _MULTIPLEXER_NS
    if cell.kind == "CARRY4":
        return True, _ALONG_CARRY_NS if port == "CIN" else _INTO_CARRY_NS
    if cell.kind.startswith("DSP"):
        bus = port.rstrip("0123456789")
        if bus not in ("A", "B", "C", "D", "PCIN") or _has(cell, bus):
            return False, _REGISTER_NS
        multiplied = bus in ("A", "B", "D")
        if multiplied and _has(cell, "M"):
            return False, _MULTIPLIER_NS + _REGISTER_NS
        return not _has(cell, "P"), _ADDER_NS + _MULTIPLIER_NS * multiplied
    return False, next((ns for kind, ns in _SETUP_NS.items() if cell.kind.startswith(kind)), 0)


def _has(dsp: Cell, stage: str) -> bool:
    return "1" in dsp.parameters.get(f"{stage}REG", "0")
