"""The compiler's steps in their order, from an integer network to an image."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nnef_fpga.hw.shared.compiler.assembler import Assembler
from nnef_fpga.hw.shared.compiler.buffers import Placed, first_fit, in_ddr
from nnef_fpga.hw.shared.compiler.partition import Partition
from nnef_fpga.hw.shared.compiler.program import (
    ALIGNMENT_BYTES,
    DIRECTORY,
    Compiled,
    LayerProfile,
    Port,
    Program,
    aligned,
)
from nnef_fpga.hw.shared.compiler.timing import Ddr, Timeline, predict
from nnef_fpga.hw.shared.compiler.writer import Home, Writer
from nnef_fpga.hw.shared.config import Engine
from nnef_fpga.hw.shared.instructions import INSTRUCTION_BYTES, Region, encode
from nnef_fpga.hw.shared.operations.lowering import Lowered, lower
from nnef_fpga.hw.shared.operations.operation import Tensor
from nnef_fpga.quant.network import IntegerNetwork, Stream


def estimate_cycles(network: IntegerNetwork, engine: Engine, ddr: Ddr) -> int:
    """About the latency, from shapes alone. Raises InputError as `compile_network` does."""
    return Partition(lower(network, engine), engine, ddr).cycles()


def compile_network(
    network: IntegerNetwork,
    engine: Engine,
    ddr: Ddr,
    *,
    pixel_major: Collection[str] = (),
) -> Compiled:
    """Raises InputError, which names the layer, if the engine lacks an operation or a width.

    Outputs in `pixel_major` have each pixel's words side by side.
    """
    lowered = lower(network, engine, pixel_major)
    groups = Partition(lowered, engine, ddr).placed()
    homes, sizes = _homes(engine, lowered, groups)
    assembler = Assembler(engine, sizes)
    writer = Writer(engine, homes, assembler)
    last_uses: dict[Tensor, int] = {}
    for placed in groups:
        writer.write(placed)
        last_uses |= dict.fromkeys(placed.group.loaded, len(writer.owners))
    streams = {view.stream.name: view.stream for view in network.inputs}
    streams |= {layer.name: layer.output for layer in network.layers}

    def port(name: str, tensor: Tensor) -> Port:
        return _port(engine, streams[name], tensor, homes[tensor], lowered.padding.get(name, 0))

    lists = Program(assembler.fetches, assembler.loads, assembler.computes, assembler.stores)
    scratch = aligned(len(writer.image) + sum(map(len, lists)) * INSTRUCTION_BYTES)
    program = assembler.program(scratch // engine.lanes)
    constants = np.zeros(_constant_words(engine, lowered) * engine.lanes, np.uint8)
    for tensor, codes in lowered.constants.items():
        frame = Stream(tensor.name, tensor.height, tensor.width, tensor.channels, 0, 0)
        _port(engine, frame, tensor, homes[tensor], 0).pack(codes, constants)
    timeline = predict(engine, ddr, program._replace(fetches=assembler.passes), writer.works)
    results = {o.output.name: o.output for o in lowered.operations if o.output.name in o.layers}
    spills = {}
    for name, tensor in results.items():
        if name in streams and tensor in last_uses and homes[tensor].region == Region.IMAGE:
            place = port(name, tensor)
            spills[name] = replace(place, offset=scratch + place.offset), last_uses[tensor]
    return Compiled(
        engine=engine,
        image=_linked(writer.image, program).ljust(scratch, b"\0") + constants.tobytes(),
        scratch_bytes=sizes[Region.IMAGE] * engine.lanes - len(constants),
        inputs={name: port(name, tensor) for name, tensor in lowered.inputs.items()},
        outputs={name: port(name, tensor) for name, tensor in lowered.outputs.items()},
        program=program,
        passes=tuple(assembler.passes),
        owners=tuple(writer.owners),
        layers=_profile(engine, network, writer, timeline),
        latency_cycles=round(timeline.end),
        spills=spills,
    )


def _words(engine: Engine, tensor: Tensor) -> int:
    return aligned(tensor.whole.words * engine.lanes) // engine.lanes


def _constant_words(engine: Engine, lowered: Lowered) -> int:
    """With the assembler's spare word, they start the scratch and end the image."""
    return ALIGNMENT_BYTES // engine.lanes + sum(_words(engine, t) for t in lowered.constants)


def _homes(
    engine: Engine, lowered: Lowered, groups: Sequence[Placed]
) -> tuple[dict[Tensor, Home], dict[Region, int]]:
    """The places in DDR, and each region's words. The scratch is reused by lifetime."""
    homes = {}
    ends = {Region.IMAGE: ALIGNMENT_BYTES // engine.lanes, Region.INPUT: 0, Region.OUTPUT: 0}
    own = [*lowered.constants, *(each.scratch for each in lowered.operations if each.scratch)]
    fixed = own, lowered.inputs.values(), lowered.outputs.values()
    for region, tensors in zip(ends, fixed, strict=True):
        for tensor in tensors:
            homes[tensor] = Home(region, in_ddr(tensor, ends[region]))
            ends[region] += _words(engine, tensor)
    lifetimes: dict[Tensor, range] = {}
    for number, placed in enumerate(groups):
        for tensor in (*placed.group.loaded, *placed.group.stored):
            if tensor not in homes:
                lifetimes[tensor] = range(lifetimes.get(tensor, [number])[0], number + 1)
    sizes, base = {tensor: _words(engine, tensor) for tensor in lifetimes}, ends[Region.IMAGE]
    for tensor, start in first_fit(sizes, lifetimes).items():
        homes[tensor] = Home(Region.IMAGE, in_ddr(tensor, base + start))
        ends[Region.IMAGE] = max(ends[Region.IMAGE], base + start + sizes[tensor])
    return homes, ends


def _port(engine: Engine, stream: Stream, tensor: Tensor, home: Home, fill: int) -> Port:
    offset, row, pixel, block = (words * engine.lanes for words in home.layout)
    shape, size = (stream.height, stream.width, stream.channels), tensor.whole.words * engine.lanes
    port = Port(shape, stream.signed, offset, size, row, pixel, block, engine.lanes, fill)
    if tensor.order == "dense":
        return replace(port, pixel=stream.channels, block=0, lanes=stream.channels)
    return port


def _linked(parameters: bytearray, program: Program) -> bytes:
    image, directory = bytearray(parameters), []
    for instructions in program:
        directory += [len(image), len(instructions)]
        image += b"".join(map(encode, instructions))
    DIRECTORY.pack_into(image, 0, *directory)
    return bytes(image)


def _profile(
    engine: Engine, network: IntegerNetwork, writer: Writer, timeline: Timeline
) -> tuple[LayerProfile, ...]:
    """Each cycle goes to the layer whose instruction finishes next, and the rest to the last."""
    cycles: Counter[str] = Counter()
    ends = np.round([0, *timeline.computes[:-1], timeline.end]).astype(np.int64)
    for owner, spent in zip(writer.owners, np.diff(ends).tolist(), strict=True):
        cycles[owner] += spent
    names = dict.fromkeys([*(layer.name for layer in network.layers), *writer.owners])
    read, written, lanes = writer.read, writer.written, engine.lanes
    return tuple(LayerProfile(n, cycles[n], read[n] * lanes, written[n] * lanes) for n in names)
