"""Which layer takes which part of block RAM, of LUT RAM and of DDR."""

from dataclasses import dataclass

from nnef_fpga.flow.figures import number, size
from nnef_fpga.flow.folder.summary import Summary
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
        _ddr(summary, manifest),
    ]


def _on_chip(summary: Summary, key: str, title: str, unit: str) -> MemoryMap:
    used, budget = getattr(summary.usage, key), getattr(summary.plan.budget, key)
    whole = sum(getattr(layer.usage, key) for layer in summary.layers.values())
    start, regions = 0.0, []
    for name, layer in summary.layers.items():
        if amount := getattr(layer.usage, key):
            regions.append(Region(name, start / whole, amount / whole, number(amount)))
            start += amount
    return MemoryMap(
        title, f"{number(used)} of {number(budget)} {unit} in the budget", tuple(regions)
    )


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
