"""From a design to the files of `rtl/`."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nnef_fpga.hw.ddr.axi import BURST_BYTES
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.emit.top import Accelerator
from nnef_fpga.hw.emit.verilog import emit_all
from nnef_fpga.hw.manifest import TOP, Bus, Image, Manifest
from nnef_fpga.hw.shell.top import shell_components

_HASH_DIGITS = 32


@dataclass(frozen=True)
class Rtl:
    files: dict[str, str]
    """Verilog and memory files, by name."""
    weights: bytes
    """What the read master expects in DDR; empty if all weights are on chip."""
    manifest: Manifest

    @property
    def design_hash(self) -> str:
        """Covers `files` and `weights`. The hardware shows it in its registers."""
        return self.manifest.design_hash


def generate(
    design: Design, bus: Bus = "axi3", progress: Callable[[str], None] | None = None
) -> Rtl:
    """The accelerator, and its shell for `bus`. The same design always gives the same files."""
    weights, images = _lay_out_weights(design)
    top = Accelerator(design, images)
    components = top.components
    bits = design.plan.port_bits
    shell = shell_components(bus, streams_weights=bool(images), port_bits=bits)
    files = emit_all(components | shell, progress)
    modules = {name: files[f"{name}.v"] for name in components}
    files[f"{TOP}.v"] = top.verilog(modules, "0" * _HASH_DIGITS)
    digest = design_hash(files, weights)
    files[f"{TOP}.v"] = top.verilog(modules, digest)
    manifest = Manifest(design_hash=digest, layers=top.layers, shell=bus, port_bits=bits)
    return Rtl(dict(sorted(files.items())), weights, manifest)


def _lay_out_weights(design: Design) -> tuple[bytes, dict[str, Image]]:
    weights, images = bytearray(), {}
    for name, circuit in design.circuits.items():
        if image := circuit.weight_image(design.plan.layers[name]):
            images[name] = Image(offset=len(weights), length=len(image))
            weights += image + bytes(-len(image) % BURST_BYTES)
    return bytes(weights), images


def design_hash(files: Mapping[str, str], weights: bytes = b"") -> str:
    digest = hashlib.sha256()
    for name, text in sorted(files.items()):
        digest.update(f"{name}\0{text}\0".encode())
    digest.update(weights)
    return digest.hexdigest()[:_HASH_DIGITS]
