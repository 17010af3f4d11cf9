"""The AXI buses between the logic and DDR, in the form that each kind of processor has."""

from dataclasses import dataclass

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.manifest import Bus

ADDRESS_BITS = 40
"""The whole physical address space of an UltraScale+."""
BEAT_BYTES = 8
BURST_BEATS = 16
"""The longest burst of AXI3. One that starts on a multiple of its size never crosses 4 KB."""
BURST_BYTES = BURST_BEATS * BEAT_BYTES


@dataclass(frozen=True)
class Form:
    """The widths in which AXI3 on a Zynq-7000 differs from AXI4 on an UltraScale+."""

    address_bits: int
    length_bits: int
    beat_bytes: int = BEAT_BYTES


FORMS: dict[Bus, Form] = {
    "axi3": Form(address_bits=32, length_bits=4),
    "axi4": Form(address_bits=ADDRESS_BITS, length_bits=8),
}


def _requests(channel: str, form: Form) -> dict[str, wiring.Member]:
    widths = {"addr": form.address_bits, "len": form.length_bits, "size": 3, "burst": 2}
    widths |= {"cache": 4, "prot": 3, "valid": 1}
    members = {channel + name: Out(bits) for name, bits in widths.items()}
    return members | {f"{channel}ready": In(1)}


def reads(form: Form) -> wiring.Signature:
    """A master's read channels. It has no IDs, so bursts are answered in order."""
    data = {"rdata": In(8 * form.beat_bytes), "rresp": In(2), "rlast": In(1), "rvalid": In(1)}
    return wiring.Signature({**_requests("ar", form), **data, "rready": Out(1)})


def writes(form: Form) -> wiring.Signature:
    """A master's write channels."""
    data = {"wdata": Out(8 * form.beat_bytes), "wstrb": Out(form.beat_bytes), "wlast": Out(1)}
    data |= {"wvalid": Out(1), "wready": In(1)}
    response = {"bresp": In(2), "bvalid": In(1), "bready": Out(1)}
    return wiring.Signature({**_requests("aw", form), **data, **response})


def plain_bursts(m: Module, bus: object, channel: str, beat_bytes: int = BEAT_BYTES) -> None:
    """Asks for whole beats at rising addresses, in normal memory that may be buffered."""
    settings = {"size": beat_bytes.bit_length() - 1, "burst": 1, "cache": 0b0011, "prot": 0}
    m.d.comb += [getattr(bus, channel + name).eq(value) for name, value in settings.items()]
