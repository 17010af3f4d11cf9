"""Watches the handshakes of every layer and FIFO, for the profile and to explain a stall."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.sim.rtl.harness import Counters, Harness


@dataclass(frozen=True)
class FifoProfile:
    """The FIFO before input number `input` of a layer, in beats."""

    input: int
    source: str
    depth: int
    peak: int


@dataclass(frozen=True)
class LayerProfile:
    """Cycles a frame, which sum to the interval.

    `working` is what the block takes when nothing holds it back. The rest is divided in the ratio
    of the cycles in which an input offered nothing to those in which its output waited.
    """

    working: int
    starved: int
    blocked: int
    fifos: tuple[FifoProfile, ...]


@dataclass(frozen=True)
class EngineProfile:
    """A layer on a shared engine. Its cycles a frame include the waits before its instructions.

    `array_use` is the share of the multipliers that work in them. The bytes are the program's.
    """

    cycles: int
    array_use: float
    read_bytes: int
    written_bytes: int


Profile = Mapping[str, LayerProfile | EngineProfile]


class Probes:
    """`strips` is the number of the hardware's frames in one sample."""

    def __init__(self, harness: Harness, manifest: Manifest, strips: int) -> None:
        self._harness, self._layers, self._strips = harness, manifest.layers, strips
        self._inputs: dict[str, list[int]] = {}
        self._outputs: dict[str, int] = {}
        self._fifos: dict[str, int] = {}
        for name, layer in manifest.layers.items():
            streams = [f"i{index}" for index in range(len(layer.inputs))]
            streams += ["w"] * bool(layer.weights) + ["port"] * (layer.kind == "Receive")
            self._inputs[name] = [harness.watch(layer.instance, stream) for stream in streams]
            self._outputs[name] = harness.watch(
                layer.instance,
                "o",
                frame_beats=layer.output.per_frame * strips,
                capture=True,
                inputs=self._inputs[name],
            )
            for fifo in layer.fifos:
                inlet = harness.watch(fifo.instance, "i")
                self._fifos[fifo.instance] = harness.watch(fifo.instance, "o", inputs=[inlet])

    def take(self, name: str) -> NDArray[np.uint8]:
        """The payloads of the whole pixels that a layer has sent since the last call."""
        return self._harness.take(self._outputs[name], self._layers[name].output.per_pixel)

    def outputs(self) -> dict[str, Counters]:
        return {name: self._harness.counters(probe) for name, probe in self._outputs.items()}

    def slowest(self) -> int:
        """The longest distance between the last two samples of any layer."""
        return max(
            (
                counters.frame_cycles
                for name, counters in self.outputs().items()
                if self._frames(name, counters) >= 2 * self._strips
            ),
            default=0,
        )

    def profile(self, since: Mapping[str, Counters], interval: int) -> dict[str, LayerProfile]:
        profiles = {}
        for name, now in self.outputs().items():
            layer = self._layers[name]
            working = min(layer.cycles * self._strips, interval)
            starved, blocked = now.starved - since[name].starved, now.blocked - since[name].blocked
            share = starved / (starved + blocked) if starved else 0
            starved = round((interval - working) * share)
            fifos = tuple(
                FifoProfile(
                    input=fifo.input,
                    source=layer.inputs[fifo.input].name,
                    depth=fifo.depth,
                    peak=self._harness.counters(self._fifos[fifo.instance]).peak,
                )
                for fifo in layer.fifos
            )
            profiles[name] = LayerProfile(working, starved, interval - working - starved, fifos)
        return profiles

    def stalled(self, sample: int) -> str:
        """Says which layer keeps sample number `sample` from coming out."""
        outputs = self.outputs()
        behind = [
            name
            for name, counters in outputs.items()
            if self._frames(name, counters) < (sample + 1) * self._strips
        ]
        silent = [name for name in behind if not outputs[name].valid]
        if not silent:
            name = (behind or list(outputs))[-1]
            return f"{name} has stalled: what it sends does not reach the output port"
        lacking = {name: self._lacking(name, outputs[name]) for name in silent}
        name = next((n for n in silent if not lacking[n]), None) or self._last_reached(
            silent, outputs
        )
        frame, beat = divmod(outputs[name].beats, self._layers[name].output.per_frame)
        place = (
            f"{name} has stalled in frame {frame // self._strips}, "
            f"after {beat:,} of {self._layers[name].output.per_frame:,} beats"
        )
        if not lacking[name]:
            return f"{place}: it has its input, and sends nothing"
        held = [other for other, counters in outputs.items() if counters.valid > counters.ready]
        holders = f", while nothing takes the output of {', '.join(held[-3:])}" if held else ""
        return f"{place}: it waits for {' and '.join(lacking[name])}{holders}"

    def _last_reached(self, silent: list[str], outputs: Mapping[str, Counters]) -> str:
        """All of `silent` wait: the frame is lost on one branch, and a join holds the other."""
        branch = []
        for name in silent:
            branch.append(name)
            inputs = self._inputs[name][: len(self._layers[name].inputs)]
            if any(self._harness.counters(probe).valid for probe in inputs):
                break
        return min(branch, key=lambda n: outputs[n].beats / self._layers[n].output.per_frame)

    def _frames(self, name: str, counters: Counters) -> int:
        return counters.beats // self._layers[name].output.per_frame

    def _lacking(self, name: str, output: Counters) -> list[str]:
        """The inputs that offer nothing, and have not yet given all of the frame in hand."""
        layer, lacking = self._layers[name], []
        for index, probe in enumerate(self._inputs[name]):
            counters = self._harness.counters(probe)
            if counters.valid:
                continue
            if index >= len(layer.inputs):
                lacking.append("weights from DDR" if layer.weights else "the input port")
            elif counters.beats // layer.inputs[index].per_frame <= self._frames(name, output):
                lacking.append(layer.inputs[index].name)
        return lacking
