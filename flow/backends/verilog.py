"""The back end of Amaranth and Verilog, which writes `rtl/`, `vivado/` and `deploy/`."""

from collections.abc import Mapping
from pathlib import Path

from nnef_fpga.boards import driver
from nnef_fpga.boards.board import Board
from nnef_fpga.flow.backends import shared
from nnef_fpga.flow.backends.backend import Backend, Generated
from nnef_fpga.flow.files import Content
from nnef_fpga.flow.folder import deploy
from nnef_fpga.flow.folder.opened import MANIFEST, PROGRAM, Folder
from nnef_fpga.flow.inputs import sample_shape
from nnef_fpga.flow.progress import Progress
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.emit.rtl import generate
from nnef_fpga.hw.manifest import Manifest
from nnef_fpga.hw.mixed import rtl as mixed
from nnef_fpga.hw.mixed.design import SharedDesign
from nnef_fpga.hw.shared.compiler import listing
from nnef_fpga.quant.errors import CheckError, InputError
from nnef_fpga.quant.network import IntegerNetwork, Ints
from nnef_fpga.sim import sources
from nnef_fpga.sim.checking.expected import Expected
from nnef_fpga.sim.rtl import verilator
from nnef_fpga.sim.rtl.harness import DesignError, Harness, LoadError
from nnef_fpga.sim.rtl.simulate import Measurement, measure

_AGAIN = 'Run "nnef-fpga build" again.'


class Verilog(Backend):
    writes_verilog = True

    def check(self, network: IntegerNetwork) -> None:
        """Every layer has a circuit."""

    def generate(
        self,
        network: IntegerNetwork,
        design: Design | SharedDesign,
        board: Board,
        progress: Progress,
    ) -> Generated:
        progress("Generating Verilog")
        bus = deploy.BUSES[board.family]
        if isinstance(design, SharedDesign):
            rtl = mixed.generate(design, bus, progress)
        else:
            rtl = generate(design, bus, progress)
        files: dict[str, Content] = {
            **{f"rtl/{name}": content for name, content in rtl.files.items()},
            **deploy.files(design, rtl, board, network),
            MANIFEST: rtl.manifest.model_dump_json(indent=1) + "\n",
        }
        if isinstance(design, SharedDesign):
            files[PROGRAM] = listing(design.program)
        return Generated(rtl.manifest, files)

    def record(self, folder: Folder) -> Manifest:
        return folder.manifest

    def simulate(
        self, folder: Folder, inputs: Mapping[str, Ints], stall: float, progress: Progress
    ) -> Measurement:
        expected = expected_streams(folder, inputs)
        if folder.summary.engine:
            return shared.measure(folder, expected, stall, progress)
        weights, ddr = streamed_weights(folder), folder.summary.board.ddr.at(folder.plan.clock_mhz)
        sources.memories(folder.rtl, sources.verilog(folder.rtl))
        library = verilator.library(folder.rtl, folder.manifest, progress)

        def open_harness() -> Harness:
            harness = Harness(library, folder.rtl)
            harness.set_ddr(bytes_per_cycle=ddr.bytes_per_cycle, latency_cycles=ddr.latency_cycles)
            return harness

        progress("Simulating")
        try:
            return measure(
                open_harness,
                folder.manifest,
                expected,
                weights=weights,
                predicted_interval=folder.summary.interval_cycles,
                stall=stall,
                progress=progress,
            )
        except LoadError as error:
            raise InputError(f"{error}. {_AGAIN}") from error
        except DesignError as error:
            raise CheckError(str(error)) from error


def expected_streams(folder: Folder, inputs: Mapping[str, Ints]) -> Expected:
    """What each stream of the build must carry, for these inputs."""
    path = folder.deploy / driver.METADATA
    codec, network = folder.codec, folder.network
    for tensors, views in ((codec.inputs, network.inputs), (codec.outputs, network.outputs)):
        shapes = {view.name: sample_shape(view.shape) for view in views}
        if {name: tensor.shape for name, tensor in tensors.items()} != shapes:
            raise InputError(f"{path} describes another model than model/ holds. {_AGAIN}")
    return Expected(network, inputs, codec, folder.plan.strip_width)


def streamed_weights(folder: Folder) -> bytes:
    """What the build reads from DDR."""
    images = [layer.weights for layer in folder.manifest.layers.values() if layer.weights]
    path = folder.deploy / driver.WEIGHTS
    weights = _read(path) if images else b""
    if any(image.offset + image.length > len(weights) for image in images):
        raise InputError(f"{path}: the file is cut short. {_AGAIN}")
    return weights


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {_AGAIN}") from error
