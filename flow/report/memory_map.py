"""Which layer takes which part of block RAM, of LUT RAM and of DDR."""

from dataclasses import dataclass

from nnef_fpga.flow.figures import number, size
from nnef_fpga.flow.folder.summary import EngineSummary, Summary
from nnef_fpga.hw.manifest import Manifest


@dataclass(frozen=True)
class Region:
    """`start` and `length` are shares of what the layers use."""

    name: str
    start: float
    length: float
    amount: str


@dataclass(frozen=True)
class MemoryMap:
    title: str
    caption: str
    regions: tuple[Region, ...]


def memories(summary: Summary, manifest: Manifest) -> list[MemoryMap]:
    return [
        _on_chip(summary, "bram36", "Block RAM", "BRAM36"),
        _on_chip(summary, "lutram", "LUT RAM", "LUTs"),
        _buffer(summary, summary.engine) if summary.engine else _ddr(summary, manifest),
    ]


def _on_chip(summary: Summary, key: str, title: str, unit: str) -> MemoryMap:
    used, budget = getattr(summary.usage, key), getattr(summary.plan.budget, key)
    parts = [("shared engine", summary.engine.usage)] if summary.engine else []
    parts += [(name, layer.usage) for name, layer in summary.layers.items()]
    whole = sum(getattr(usage, key) for _, usage in parts)
    start, regions = 0.0, []
    for name, usage in parts:
        if amount := getattr(usage, key):
            regions.append(Region(name, start / whole, amount / whole, number(amount)))
            start += amount
    return MemoryMap(
        title, f"{number(used)} of {number(budget)} {unit} in the budget", tuple(regions)
    )


def _buffer(summary: Summary, engine: EngineSummary) -> MemoryMap:
    whole = engine.image_bytes + engine.scratch_bytes
    image = engine.image_bytes / whole
    regions = (
        Region("program and weights", 0, image, size(engine.image_bytes)),
        Region("tensors between layers", image, 1 - image, size(engine.scratch_bytes)),
    )
    caption = f"one buffer of {size(whole)}; {size(summary.ddr_bytes)} are moved a frame"
    return MemoryMap("DDR", caption, regions[: 1 + bool(engine.scratch_bytes)])


def _ddr(summary: Summary, manifest: Manifest) -> MemoryMap:
    images = {name: layer.weights for name, layer in manifest.layers.items() if layer.weights}
    if not images:
        return MemoryMap("DDR", "not used: all weights stay on chip", ())
    whole = max(image.offset + image.length for image in images.values())
    regions = (
        Region(name, image.offset / whole, image.length / whole, size(image.length))
        for name, image in images.items()
    )
    caption = f"{size(whole)} of weights; {size(summary.ddr_bytes)} are read a frame"
    return MemoryMap("DDR", caption, tuple(regions))
