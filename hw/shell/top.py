"""`nnef_shell`, the top of every bitstream: the transport, wired to the accelerator."""

from collections.abc import Sequence

from amaranth import Const, Instance, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from nnef_fpga.hw.ddr import axi
from nnef_fpga.hw.manifest import SHELL, TOP, Bus
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, PortBits
from nnef_fpga.hw.shell.transport import Transport

_TRANSPORT = "nnef_transport"
SHELL_MODULES = SHELL, _TRANSPORT
_PREFIXES = {"control": "s_axi", "reads": "m_axi", "writes": "m_axi"}
"""The shell's name for each of the transport's buses to the processor."""
_WEIGHTS = "m_axi_weights"


def shell_components(
    bus: Bus, *, streams_weights: bool, port_bits: PortBits = PLAIN_PORT_BITS
) -> dict[str, wiring.Component]:
    """By the name that each one's module must have."""
    transport = Transport(bus, port_bits)
    return {_TRANSPORT: transport, SHELL: Shell(transport.signature, bus, streams_weights)}


class Shell(wiring.Component):
    """Holds nothing but the two instances, with ports named as Vivado expects them."""

    def __init__(self, transport: wiring.Signature, bus: Bus, streams_weights: bool) -> None:
        self._transport = transport
        self._weights = axi.reads(axi.FORMS[bus]).members if streams_weights else {}
        ports = {
            f"{prefix}_{name}": member
            for inner, prefix in _PREFIXES.items()
            for name, member in transport.members[inner].signature.members.items()
        }
        ports |= {f"{_WEIGHTS}_{name}": member for name, member in self._weights.items()}
        super().__init__({"aclk": In(1), "aresetn": In(1), **ports})
        describe_ports(self, bus, ["m_axi", _WEIGHTS] if streams_weights else ["m_axi"])

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transport: dict[str, Value | int] = {"i_clk": self.aclk, "i_rst": ~self.aresetn}
        core: dict[str, Value | int] = {"i_aclk": self.aclk, "i_aresetn": self.aresetn}
        keep = Signal(len(self.m_axi_wstrb), name="keep")
        core |= {"i_s_axis_tkeep": Const(-1, len(keep)), "i_s_axis_tlast": Value.cast(0)}
        core |= {"o_m_axis_tkeep": keep, "o_m_axis_tlast": Signal(name="last")}
        inner = {"registers": "s_axi_", "frames": "s_axis_t", "results": "m_axis_t"}
        for group, members in self._transport.members.items():
            for name, member in members.signature.members.items():
                ours, theirs = "io" if member.flow == In else "oi"
                if group in _PREFIXES:
                    net = getattr(self, f"{_PREFIXES[group]}_{name}")
                else:
                    net = Signal(member.shape, name=f"{group}_{name}")
                    core[f"{theirs}_{inner[group]}{name.replace('payload', 'data')}"] = net
                transport[f"{ours}_{group}__{name}"] = net

        # The accelerator's own master is always AXI4. Its bursts are short enough for AXI3.
        for name, member in self._weights.items():
            outer = getattr(self, f"{_WEIGHTS}_{name}")
            if member.flow == In:
                core[f"i_m_axi_{name}"] = outer
            else:
                shape = axi.reads(axi.FORMS["axi4"]).members[name].shape
                core[f"o_m_axi_{name}"] = wide = Signal(shape, name=f"weights_{name}")
                m.d.comb += outer.eq(wide)
        m.submodules.transport = Instance(_TRANSPORT, **transport)
        m.submodules.accelerator = Instance(TOP, **core)
        return m


def describe_ports(shell: wiring.Component, bus: Bus, masters: Sequence[str]) -> None:
    """By these attributes, Vivado groups the ports into interfaces."""
    protocols = {"s_axi": "AXI3" if bus == "axi3" else "AXI4LITE"}
    protocols |= dict.fromkeys(masters, bus.upper())
    for port in shell.signature.members:
        prefix, _, signal = port.rpartition("_")
        attributes = getattr(shell, port).attrs
        if prefix:
            info = f"xilinx.com:interface:aximm:1.0 {prefix} {signal.upper()}"
            attributes["X_INTERFACE_INFO"] = info
        if signal == "araddr":
            # Left to itself, Vivado lets a module have two bursts in flight.
            attributes["X_INTERFACE_PARAMETER"] = f"PROTOCOL {protocols[prefix]}" + (
                ", NUM_READ_OUTSTANDING 8, NUM_WRITE_OUTSTANDING 8, MAX_BURST_LENGTH 16, "
                "SUPPORTS_NARROW_BURST 0"
            ) * prefix.startswith("m_")
    shell.aclk.attrs.update(
        X_INTERFACE_INFO="xilinx.com:signal:clock:1.0 aclk CLK",
        X_INTERFACE_PARAMETER=f"ASSOCIATED_BUSIF {':'.join(protocols)}, ASSOCIATED_RESET aresetn",
    )
    shell.aresetn.attrs.update(
        X_INTERFACE_INFO="xilinx.com:signal:reset:1.0 aresetn RST",
        X_INTERFACE_PARAMETER="POLARITY ACTIVE_LOW",
    )
