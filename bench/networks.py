"""Networks that are made, not exported: seeded random weights, calibrated on random images."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.flow import quantize
from nnef_fpga.flow.files import write_files
from nnef_fpga.flow.inputs import save_arrays
from nnef_fpga.flow.nnef.files import dat


@dataclass(frozen=True)
class Network:
    """`body` takes `image`, of `shape` (channels first), and the 3x3 `filters` (out, in)."""

    shape: tuple[int, int, int]
    outputs: str
    filters: dict[str, tuple[int, int]]
    body: str

    def write(self, folder: Path) -> None:
        """As a quantized NNEF folder, with two real images in `input.npz`."""
        random = np.random.default_rng(0)
        files: dict[str, bytes | str] = {"graph.nnef": self._text()}
        for name, (outputs, inputs) in self.filters.items():
            weights = random.normal(0, (2 / (9 * inputs)) ** 0.5, (outputs, inputs, 3, 3))
            files[f"{name}.dat"] = dat.encode(weights.astype(np.float32))
        images = random.uniform(-1, 1, (2, *self.shape))
        with tempfile.TemporaryDirectory() as scratch:
            write_files(scratch, files)
            quantize(scratch, images, folder, bits=8)
        save_arrays(folder / "input.npz", {"image": images})

    def _text(self) -> str:
        variables = "".join(
            f"{name} = variable<scalar>(shape = {[*channels, 3, 3]}, label = '{name}');\n"
            for name, channels in self.filters.items()
        )
        return (
            f"version 1.0;\ngraph made(image) -> ({self.outputs})\n{{\n"
            f"image = external<scalar>(shape = {[1, *self.shape]});\n{variables}{self.body}}}\n"
        )


WIDE_IMAGE = Network(
    shape=(1, 16, 1920),
    outputs="conv4",
    filters={"w1": (32, 1), "w2": (32, 32), "w3": (32, 32), "w4": (1, 32)},
    body="""
        conv1 = conv(image, w1); relu1 = relu(conv1);
        conv2 = conv(relu1, w2); relu2 = relu(conv2);
        conv3 = conv(relu2, w3); relu3 = relu(conv3);
        conv4 = conv(relu3, w4);
    """,
)

# 1,502 columns are twice a prime, so no number of strips but two divides them.
STRIDE_AND_SKIP = Network(
    shape=(1, 12, 1502),
    outputs="conv4",
    filters={"w1": (16, 1), "w2": (32, 16), "w3": (16, 32), "w4": (1, 16)},
    body="""
        conv1 = conv(image, w1); relu1 = relu(conv1);
        conv2 = conv(relu1, w2, stride = [2, 2]); relu2 = relu(conv2);
        conv3 = conv(relu2, w3); relu3 = relu(conv3);
        up = nearest_upsample(relu3, factor = [2, 2]);
        skip = add(relu1, up);
        conv4 = conv(skip, w4);
    """,
)

TWO_OUTPUTS = Network(
    shape=(8, 64, 64),
    outputs="early, late",
    filters={"w1": (8, 8), "w2": (8, 8), "w3": (8, 8)},
    body="""
        early = conv(image, w1);
        conv2 = conv(early, w2); relu2 = relu(conv2);
        late = conv(relu2, w3);
    """,
)
