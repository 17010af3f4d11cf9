"""From the size of a shared engine to the files of `rtl/`. No model's data is in them."""

from collections.abc import Callable, Mapping

from amaranth import Const, Instance, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nnef_fpga.hw.emit.rtl import design_hash
from nnef_fpga.hw.emit.verilog import emit, emit_all
from nnef_fpga.hw.manifest import SHELL, Bus
from nnef_fpga.hw.shared.compute.unit import ComputeUnit
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.movers.control import Control
from nnef_fpga.hw.shared.movers.top import SharedEngine, frame_signature
from nnef_fpga.hw.shell.bridge import slave
from nnef_fpga.hw.shell.top import describe_ports

ENGINE = "nnef_engine"
_CONTROL = "nnef_engine_control"


def generate(
    engine: Engine,
    bus: Bus,
    *,
    wrap: Callable[[wiring.Component], wiring.Component] | None = None,
    extra_files: Mapping[str, str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> tuple[dict[str, str], str]:
    """The files by name, and their design hash.

    `wrap` may put the engine into another component with `frame_signature`, whose instances are
    among the `extra_files`.
    """
    frame = SharedEngine(engine, bus, ComputeUnit(engine))
    components = {ENGINE: wrap(frame) if wrap else frame, _CONTROL: Control(bus)}
    files = emit_all(components | {SHELL: Shell(engine, bus, 0)}, progress)
    files |= extra_files or {}
    digest = design_hash(files)
    files |= emit(Shell(engine, bus, int(digest, 16)), SHELL)
    return dict(sorted(files.items())), digest


class Shell(wiring.Component):
    """Holds nothing but the registers and the engine, with ports named as Vivado expects them."""

    def __init__(self, engine: Engine, bus: Bus, digest: int) -> None:
        self._frame, self._digest = frame_signature(engine, bus).members, digest
        self._masters = [f"m_axi{number or ''}" for number in range(engine.ports)]
        self._registers = slave(bus).members
        ports = {f"s_axi_{name}": member for name, member in self._registers.items()}
        for prefix in self._masters:
            for way in ("reads", "writes"):
                members = self._frame[way].signature.members
                ports |= {f"{prefix}_{name}": member for name, member in members.items()}
        super().__init__({"aclk": In(1), "aresetn": In(1), **ports})
        describe_ports(self, bus, self._masters)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        flush = Signal()
        control: dict[str, Value] = {"i_clk": self.aclk, "i_rst": ~self.aresetn, "o_flush": flush}
        control["i_design_hash"] = Const(self._digest, 128)
        engine: dict[str, Value] = {"i_clk": self.aclk, "i_rst": flush}
        ways = {In: "i", Out: "o"}
        for name, member in self._registers.items():
            control[f"{ways[member.flow]}_control__{name}"] = getattr(self, f"s_axi_{name}")
        for name, member in self._frame["orders"].signature.members.items():
            net = Signal(member.shape, name=f"orders_{name}")
            engine[f"{ways[member.flow]}_orders__{name}"] = net
            control[f"{ways[member.flow.flip()]}_orders__{name}"] = net
        for number, prefix in enumerate(self._masters):
            for way in ("reads", "writes"):
                for name, member in self._frame[way].signature.members.items():
                    port = getattr(self, f"{prefix}_{name}")
                    engine[f"{ways[member.flow]}_{way}__{number}__{name}"] = port
        m.submodules.control = Instance(_CONTROL, **control)
        m.submodules.accelerator = Instance(ENGINE, **engine)
        return m
