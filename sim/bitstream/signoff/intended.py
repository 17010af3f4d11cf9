"""What the bits of a DSP, a block RAM or the processor must be, for a cell of a Yosys netlist.

This follows the definitions in Project X-Ray's fuzzers, and what Vivado is known to write.
It shares nothing with nextpnr's writer, or with the corrections that we make to that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnef_fpga.sim.bitstream.signoff.routed import settings

Bit = int | str
"""A net's number in the netlist, or a constant: "0", "1" or "x"."""

_DSP_STAGES = ("AD", "ALUMODE", "CARRYIN", "CARRYINSEL", "C", "D", "INMODE", "M", "OPMODE", "P")
_DSP_CHOICES = {
    "USE_SIMD": {"TWO24": ["USE_SIMD_FOUR12_TWO24"]}
    | {"FOUR12": ["USE_SIMD_FOUR12", "USE_SIMD_FOUR12_TWO24"]},
    "AUTORESET_PATDET": {"RESET_MATCH": ["AUTORESET_PATDET_RESET"]}
    | {"RESET_NOT_MATCH": ["AUTORESET_PATDET_RESET", "AUTORESET_PATDET_RESET_NOT_MATCH"]},
    "SEL_MASK": {name: [f"SEL_MASK_{name}"] for name in ("C", "ROUNDING_MODE1", "ROUNDING_MODE2")},
    "SEL_PATTERN": {"C": ["SEL_PATTERN_C"]},
    "USE_DPORT": {"TRUE": ["USE_DPORT[0]"]},
    **{f"{port}_INPUT": {"CASCADE": [f"{port}_INPUT[0]"]} for port in "AB"},
    **{f"{port}REG": {n: [f"{port}REG_{n}"] for n in "02"} for port in "AB"},
}
_DSP_INVERTIBLE = ("ALUMODE", "INMODE", "OPMODE", "CARRYIN", "CLK")
_DSP_CASCADES = ("ACIN", "BCIN", "PCIN", "CARRYCASCIN", "MULTSIGNIN")
_DSP_MASK = (1 << 46) - 1

_RAM_INVERTIBLE = (
    *("CLKARDCLK", "CLKBWRCLK", "ENARDEN", "ENBWREN"),
    *("RSTRAMARSTRAM", "RSTRAMB", "RSTREGARSTREG", "RSTREGB"),
)
_HALF_WIDTHS = {0: 1, 1: 1, 2: 1, 4: 2, 9: 4, 18: 9, 36: 18, 72: 36}


@dataclass(frozen=True)
class Pin:
    """An input of a site. `straight` is the feature that turns its inverter off, if it has one."""

    name: str
    bit: Bit
    straight: str | None = None
    inverted: bool = False


def dsp_features(cell: Mapping[str, Any]) -> set[str]:
    """Those that are on, but for the inverters."""
    given = settings(cell["parameters"])
    on = {f"Z{stage}REG[0]" for stage in _DSP_STAGES if given.get(f"{stage}REG") == "0"}
    for name, choices in _DSP_CHOICES.items():
        on.update(choices.get(given.get(name, ""), ()))
    for port in "AB":
        if (given.get(f"{port}REG"), given.get(f"{port}CASCREG", "1")) != ("2", "1"):
            on.add(f"Z{port}REG_2_{port}CASCREG_1")
    for name, default in (("MASK", _DSP_MASK), ("PATTERN", 0)):
        on |= {f"{name}[{n}]" for n in range(48) if int(given.get(name, default)) >> n & 1}
    return on


def dsp_pins(cell: Mapping[str, Any]) -> list[Pin]:
    given, pins = settings(cell["parameters"]), []
    for port, bits in _inputs(cell).items():
        for n, bit in enumerate(bits):
            if port in _DSP_CASCADES and isinstance(bit, str):
                continue
            number, index = (str(n), f"[{n}]") if len(bits) > 1 else ("", "")
            straight = f"ZIS_{port}_INVERTED{index}" if port in _DSP_INVERTIBLE else None
            inverted = bool(int(given.get(f"IS_{port}_INVERTED", 0)) >> n & 1)
            pins.append(Pin(port + number, bit, straight, inverted))
    return pins


def ram_features(cell: Mapping[str, Any], half: int) -> set[str]:
    """Those of one half of the tile that are on, but for the inverters and the contents."""
    given, whole = _ram_settings(cell), cell["type"] == "RAMB36E1"
    widths = {name: _HALF_WIDTHS[n] if whole else n or 1 for name, n in _widths(cell).items()}
    on = {"IN_USE"}
    if widths["READ_WIDTH_A"] == 36:
        on.add("SDP_READ_WIDTH_36")
        widths |= {"READ_WIDTH_A": 18 if whole or half else 1, "READ_WIDTH_B": 18}
    if widths["WRITE_WIDTH_B"] == 36:
        on.add("SDP_WRITE_WIDTH_36")
        widths |= {"WRITE_WIDTH_A": 18, "WRITE_WIDTH_B": 18}
    on |= {f"{name}_{width}" for name, width in widths.items()}
    for port, clock in (("A", "REGCLKARDRCLK"), ("B", "REGCLKB")):
        mode = given.get(f"WRITE_MODE_{port}", "WRITE_FIRST")
        if mode != "WRITE_FIRST" or given.get("RAM_MODE") == "SDP":
            on.add(f"WRITE_MODE_{port}_{'READ_FIRST' if mode == 'READ_FIRST' else 'NO_CHANGE'}")
        if given.get(f"DO{port}_REG") == "1":
            on |= {f"DO{port}_REG", f"ZINV_{clock}"}
        for name in (f"INIT_{port}", f"SRVAL_{port}"):
            # Where the bits of another value than zero go is not known for sure.
            on |= {f"Z{name}[{n}]" for n in range(18)} if given.get(name, "0") == "0" else {name}
    return on


def ram36_features(cell: Mapping[str, Any]) -> set[str]:
    """Those that the two halves share. An odd width takes its last bit from each in turn."""
    given = _ram_settings(cell)
    on = {f"BRAM36_{name}_1" for name, width in _widths(cell).items() if width in (1, 9)}
    on |= {name for name in ("EN_ECC_READ", "EN_ECC_WRITE") if given.get(name) == "TRUE"}
    ends = {name: given.get(name, "NONE") for name in ("RAM_EXTENSION_A", "RAM_EXTENSION_B")}
    return on | {f"{name}_{end}" for name, end in ends.items() if end != "NONE"}


def ram_contents(cell: Mapping[str, Any], half: int) -> dict[str, str]:
    """The digits of INIT and of INITP, first bit first. A RAMB36 deals them to its two halves."""
    halves = 2 if cell["type"] == "RAMB36E1" else 1
    return {
        name: "".join(
            cell["parameters"].get(f"{name}_{row:02X}", "").zfill(256)[::-1]
            for row in range(rows * halves)
        )[half % halves :: halves]
        for name, rows in (("INIT", 64), ("INITP", 8))
    }


def ram_pins(cell: Mapping[str, Any], half: int) -> list[Pin]:
    """By the pins of a RAMB18E1 site, or those of one half of a RAMB36E1 site."""
    given, ports, widths = _ram_settings(cell), _inputs(cell), _widths(cell)
    whole = cell["type"] == "RAMB36E1"
    side = "LU"[half] if whole else ""
    pins = []
    for port, bus in (("A", "WEA"), ("B", "WEBWE")):
        width = widths[f"WRITE_WIDTH_{port}"]
        lanes = 8 if width == (72 if whole else 36) else 4
        enables = ports.pop(bus)[: max(width // 9, 1)]
        spread = [
            enables[n % len(enables) if whole else n * len(enables) // lanes] for n in range(lanes)
        ]
        pins += [Pin(f"{bus}{side}{n}", bit) for n, bit in enumerate(spread) if width]
        data, parity = ports[f"DI{port}DI"], ports[f"DIP{port}DIP"]
        if whole and width == 1:
            ports |= {f"DI{port}DI": data[:1] * 2, f"DIP{port}DIP": []}
        elif whole and width == 9:
            ports[f"DIP{port}DIP"] = parity[:1] * 2
        address = "ADDRARDADDR" if port == "A" else "ADDRBWRADDR"
        pins += [Pin(f"{address}{side}{n}", bit) for n, bit in enumerate(ports.pop(address)[:15])]
        pins += [] if whole else [Pin(f"ADDR{port}TIEHIGH{n}", "1") for n in range(2)]
    for port, bits in ports.items():
        if port.startswith("DI"):
            pins += [Pin(f"{port}{n}", bit) for n, bit in enumerate(bits)]
        else:
            name = f"{port}{side}".replace("RSTRAMARSTRAML", "RSTRAMARSTRAMLRST")
            straight = f"ZINV_{port}" if port in _RAM_INVERTIBLE else None
            pins.append(Pin(name, bits[0], straight, given.get(f"IS_{port}_INVERTED") == "1"))
    return pins


def processor_pins(cell: Mapping[str, Any]) -> list[Pin]:
    return [
        Pin(f"{port}{n}" if len(bits) > 1 else port, bit)
        for port, bits in _inputs(cell).items()
        for n, bit in enumerate(bits)
    ]


def _inputs(cell: Mapping[str, Any]) -> dict[str, list[Bit]]:
    directions = cell["port_directions"]
    return {p: bits for p, bits in cell["connections"].items() if directions[p] == "input" and bits}


def _ram_settings(cell: Mapping[str, Any]) -> dict[str, str]:
    return settings({name: text for name, text in cell["parameters"].items() if len(text) < 256})


def _widths(cell: Mapping[str, Any]) -> dict[str, int]:
    given = _ram_settings(cell)
    names = (f"{way}_WIDTH_{port}" for way in ("READ", "WRITE") for port in "AB")
    return {name: int(given.get(name, 0)) for name in names}
