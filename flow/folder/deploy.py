"""The files of a build's `deploy/` and `vivado/` folders."""

import hashlib
import io
import json
from dataclasses import asdict
from importlib.resources import files as package_files
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.boards import driver, processors, vivado
from nnef_fpga.boards.board import Board, Family
from nnef_fpga.boards.driver.files import METADATA_VERSION, checksum
from nnef_fpga.hw.design import Design
from nnef_fpga.hw.emit.rtl import Rtl
from nnef_fpga.hw.manifest import SHELL, Bus, Manifest
from nnef_fpga.hw.mixed.design import SharedDesign, engine_of
from nnef_fpga.hw.plan import PLAIN_PORT_BITS, Plan, PortBits
from nnef_fpga.quant import formats, reference
from nnef_fpga.quant.network import IntegerNetwork, Ints, State, Stream, View

NOTEBOOK = "inference.ipynb"

BUSES: dict[Family, Bus] = {"zynq-7000": "axi3", "zynq-ultrascale+": "axi4"}
"""The form of shell that each family's processor takes."""

_PLACE = "offset", "size", "row", "pixel", "block", "lanes", "fill"
_LONG_FRAME_CYCLES = 200_000
"""Beyond this there are fewer test vectors, to keep the self-test short under emulation."""


def bitstream_key(design_hash: str, board: Board, clock_mhz: float) -> str:
    return f"{design_hash} {board.part} {clock_mhz:g}"


def masters(plan: Plan, manifest: Manifest) -> tuple[processors.Master, ...]:
    """The shell's buses to DDR."""
    if plan.architecture == "layers":
        return processors.layer_masters(manifest.streams_weights, plan.port_bits)
    engine = engine_of(plan)
    return processors.engine_masters(engine.ports, engine.port_bytes)


def files(
    design: Design | SharedDesign, rtl: Rtl, board: Board, whole: IntegerNetwork
) -> dict[str, bytes | str]:
    """By their paths in the build folder. `whole` is the reference, neither pruned nor cut."""
    package = package_files("nnef_fpga.boards")
    described = _metadata(design, rtl, board, whole)
    deploy: dict[str, bytes | str] = {
        "accelerator.py": (package / "templates" / "accelerator.py.txt").read_text("utf-8"),
        **{
            f"nnef_driver/{module.name}": module.read_text("utf-8")
            for module in (package / "driver").iterdir()
            if module.name.endswith(".py")
        },
        NOTEBOOK: (package / "templates" / NOTEBOOK).read_text("utf-8"),
        driver.METADATA: json.dumps(described | {"checksum": checksum(described)}, indent=1) + "\n",
        driver.VECTORS: _test_vectors(
            whole, 2 if design.estimate.interval_cycles > _LONG_FRAME_CYCLES else 4
        ),
    }
    if rtl.weights:
        deploy[driver.WEIGHTS] = rtl.weights
    script = vivado.script(
        board,
        clock_mhz=design.plan.clock_mhz,
        design_hash=rtl.design_hash,
        top=SHELL,
        rtl_files=rtl.files,
        masters=masters(design.plan, rtl.manifest),
    )
    placed = {f"deploy/{name}": content for name, content in deploy.items()}
    return placed | {f"vivado/{vivado.SCRIPT}": script}


def _metadata(
    design: Design | SharedDesign, rtl: Rtl, board: Board, whole: IntegerNetwork
) -> dict[str, Any]:
    """`accelerator.json`: all that the driver and the simulated board know of a design."""
    bits = design.plan.port_bits
    strips = design.strips if isinstance(design, Design) else None
    described = {
        "version": METADATA_VERSION,
        "design_hash": rtl.design_hash,
        "board": {
            "name": board.name,
            "family": board.family,
            "reach": processors.reach(board),
            "ddr": board.ddr.at(design.plan.clock_mhz, bits // 8).model_dump(),
        },
        "clock_mhz": design.plan.clock_mhz,
        "interval_cycles": int(design.estimate.interval_cycles),
        "latency_cycles": int(design.estimate.latency_cycles),
        "recurrent": any(isinstance(layer, State) for layer in design.network.layers),
        "weights": {"sha256": hashlib.sha256(rtl.weights).hexdigest()} if rtl.weights else None,
        "strips": asdict(strips) if strips else None,
        **ports(whole, design.network, bits),
    }
    return (
        _with_engine(described, design, rtl, board)
        if isinstance(design, SharedDesign)
        else described
    )


def _with_engine(
    described: dict[str, Any], design: SharedDesign, rtl: Rtl, board: Board
) -> dict[str, Any]:
    """Adds where each tensor lies in DDR, and what else the driver must set aside and set up."""
    program, network = design.program, design.network
    for side, views, places in (
        ("inputs", network.inputs, program.inputs),
        ("outputs", network.outputs, design.outputs),
    ):
        for entry, view in zip(described[side], views, strict=True):
            if place := places.get(view.stream.name):
                entry["wire"]["place"] = {key: int(getattr(place, key)) for key in _PLACE}
    described["board"]["ddr"] = board.ddr.shared_at(design.plan.clock_mhz).model_dump()
    described["engine"] = {
        "ports": [master.port for master in masters(design.plan, rtl.manifest)],
        "scratch_bytes": int(program.scratch_bytes),
        "inputs": {"bytes": int(program.input_bytes)},
        "outputs": {"bytes": int(design.result_bytes), "port_offset": design.tail_result.start},
    }
    return described


def ports(
    whole: IntegerNetwork, built: IntegerNetwork, bits: PortBits = PLAIN_PORT_BITS
) -> dict[str, Any]:
    """With `strips`, all that the driver's `Codec` needs."""
    return {
        "inputs": list(map(_tensor, whole.inputs, built.inputs, repeat(bits))),
        "outputs": list(map(_tensor, whole.outputs, built.outputs, repeat(bits))),
    }


def _tensor(view: View, built: View, port_bits: PortBits) -> dict[str, Any]:
    stream, wire = view.stream, built.stream
    low, high = formats.code_range(view.format) if view.format else (stream.low, stream.high)
    return {
        "name": view.name,
        "shape": _whole_numbers(view.shape[1:] if view.shape[:1] == (1,) else view.shape),
        "format": _format(view.format),
        "range": _whole_numbers((low, high)),
        "split": _whole_numbers(view.split),
        "axes": _whole_numbers(view.axes),
        "frame": _frame(stream),
        "wire": {
            "frame": _frame(wire),
            "bits": wire.bits,
            "signed": bool(wire.signed),
            "port_bits": port_bits,
        },
    }


def _whole_numbers(values: tuple[int, ...]) -> list[int]:
    return [int(value) for value in values]


def _frame(stream: Stream) -> list[int]:
    return _whole_numbers((stream.height, stream.width, stream.channels))


def _format(format: formats.Format | None) -> dict[str, Any]:
    match format:
        case formats.ZeroPoint():
            kind, fields = "zero_point", {"scale": format.scale, "zero_point": format.zero_point}
            if format.ties != "up":
                fields["tie_parity"] = np.asarray(int(format.ties == "odd"))
        case formats.MinMax():
            kind, fields = "min_max", {"min": format.min, "max": format.max}
        case formats.Logarithmic():
            kind, fields = "logarithmic", {"least_exponent": formats.least_exponent(format)}
        case None:
            kind, fields = "integer", {}
    return {"kind": kind} | {name: np.asarray(value).tolist() for name, value in fields.items()}


def _test_vectors(network: IntegerNetwork, count: int) -> bytes:
    """Seeded noise, each sample weaker than the last so that not all of them saturate."""
    random = np.random.default_rng(0)
    inputs = {}
    for view in network.inputs:
        stream = view.stream
        shape = (count, *_frame(stream))
        noise = random.integers(stream.low, stream.high, shape, endpoint=True)
        level = random.integers(stream.low, stream.high, (count, 1, 1, 1), endpoint=True)
        frames = level + (noise - level) // (1 << np.arange(count).reshape(level.shape))
        inputs[view.name] = reference.from_frames(view, frames)
    streams = reference.evaluate(network, inputs, outputs_only=True)
    arrays: dict[str, Any] = {
        f"input{n}": _narrow(codes) for n, codes in enumerate(inputs.values())
    }
    for n, view in enumerate(network.outputs):
        arrays[f"output{n}"] = _narrow(reference.from_frames(view, streams[view.stream.name]))
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _narrow(codes: Ints) -> NDArray[Any]:
    """In the least signed type that holds them: wider ones take far longer to compress."""
    return codes.astype(np.min_scalar_type(min(int(codes.min()), ~int(codes.max()), -1)))
