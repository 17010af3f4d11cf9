"""From a design with a shared engine to the files of `rtl/`."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

from nnef_fpga.hw.emit import rtl as blocks
from nnef_fpga.hw.emit.rtl import Rtl
from nnef_fpga.hw.manifest import Bus, Manifest, Spill
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.mixed.stage import Staged
from nnef_fpga.hw.shared.movers import rtl as engine
from nnef_fpga.hw.shell.top import SHELL_MODULES


def generate(design: SharedDesign, bus: Bus, progress: Callable[[str], None] | None = None) -> Rtl:
    """The hash leaves the image out, so models that share an engine share it too."""
    tail = blocks.generate(design.blocks, bus, progress) if design.blocks else None
    tail_files = {
        name: text
        for name, text in (tail.files if tail else {}).items()
        if name.partition(".")[0] not in SHELL_MODULES
    }
    staged = partial(Staged, bus=bus, softmax=design.softmax_unit)
    files, design_hash = engine.generate(
        design.engine,
        bus,
        wrap=staged if tail or design.softmax_unit else None,
        extra_files=tail_files,
        progress=progress,
    )
    spills, prelude_bytes = {}, len(design.image) - len(design.program.image)
    for name, (port, computes) in design.program.spills.items():
        place = {key: value for key, value in vars(port).items() if key in Spill.model_fields}
        spills[name] = Spill.model_validate(
            place | {"offset": prelude_bytes + port.offset, "computes": computes}
        )
    manifest = Manifest(
        design_hash=design_hash,
        layers=tail.manifest.layers if tail else {},
        shell=bus,
        turns=tuple((name, len(list(run))) for name, run in groupby(design.program.owners)),
        spills=spills,
    )
    return Rtl(files, design.image, manifest)
