"""What a layer reads beyond the edges of its input."""

from nnef_fpga.hw.shared.operations.kernels import runs_of
from nnef_fpga.hw.shared.operations.operation import Run
from nnef_fpga.hw.shared.operations.tiles import MOST_PADDING, MOST_STRIDE
from nnef_fpga.quant import network as net


def overhangs(layer: net.Windowed) -> bool:
    rows, columns = runs_of(layer.window, layer.output)
    return rows.overhangs(layer.inputs[0].height) or columns.overhangs(layer.inputs[0].width)


def is_checkable(run: Run) -> bool:
    """Whether an instruction's fields can tell which of its taps lie outside."""
    return run.source_step <= MOST_STRIDE and max(run.reach, -run.source) <= MOST_PADDING


def pads_in_passing(layer: net.Windowed) -> bool:
    """Whether an instruction's own bounds and its one `fill` can do the layer's padding."""
    checkable = all(map(is_checkable, runs_of(layer.window, layer.output)))
    return not overhangs(layer) or (checkable and bool((layer.fill == layer.fill[0]).all()))


def codes_read(layer: net.Layer) -> list[tuple[int, int]]:
    """The range of each input's codes, with the padding."""
    ranges = [(stream.low, stream.high) for stream in layer.inputs]
    if isinstance(layer, net.Resample) or (isinstance(layer, net.Windowed) and overhangs(layer)):
        low, high = ranges[0]
        return [(min(low, int(layer.fill.min())), max(high, int(layer.fill.max())))]
    return ranges
