"""Networks that are made, not exported: seeded random weights, calibrated on random images."""

import re
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx

from bench.seeded import Seeded
from bench.transformer import Transformer
from nnef_fpga.flow import nnef, quantize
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
        files: dict[str, bytes | str] = {"graph.nnef": self.text()}
        for name, (outputs, inputs) in self.filters.items():
            weights = random.normal(0, (2 / (9 * inputs)) ** 0.5, (outputs, inputs, 3, 3))
            files[f"{name}.dat"] = dat.encode(weights.astype(np.float32))
        images = random.uniform(-1, 1, (2, *self.shape))
        with tempfile.TemporaryDirectory() as scratch:
            write_files(scratch, files)
            quantize(scratch, images, folder, bits=8)
        save_arrays(folder / "input.npz", {"image": images})

    def text(self) -> str:
        variables = "".join(
            f"{name} = variable<scalar>(shape = {[*channels, 3, 3]}, label = '{name}');\n"
            for name, channels in self.filters.items()
        )
        return (
            f"version 1.0;\ngraph made(image) -> ({self.outputs})\n{{\n"
            f"image = external<scalar>(shape = {[1, *self.shape]});\n{variables}{self.body}}}\n"
        )


@dataclass(frozen=True)
class Quantized:
    """A network with fixed formats and no samples, to measure `build` alone, at any size."""

    network: Network

    def write(self, folder: Path) -> None:
        random, filters = np.random.default_rng(0), self.network.filters
        scales = dict.fromkeys(["image", *re.findall(r"(\w+) =", self.network.body)], 0.25)
        scales |= {"image": 0.1} | dict.fromkeys(filters, 2**-9)
        files: dict[str, bytes | str] = {"graph.nnef": self.network.text()}
        files["graph.quant"] = _int8_formats(scales)
        for name, channels in filters.items():
            weights = random.integers(-127, 128, (*channels, 3, 3), np.int8)
            files[f"{name}.dat"] = dat.encode(weights, codes=True)
        write_files(folder, files)


@dataclass(frozen=True)
class Structure:
    """A network without its weights, for `inspect`."""

    network: Network

    def write(self, folder: Path) -> None:
        write_files(folder, {"graph.nnef": self.network.text()})


@dataclass(frozen=True)
class Lstm:
    """A float ONNX classifier of sequences: an LSTM of 32 units, and a dense layer on its end."""

    steps: int

    def write(self, folder: Path) -> None:
        """As a quantized NNEF folder, with two sequences in `input.npz`."""
        random = np.random.default_rng(0)
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
            made (float[1, {self.steps}, 16] x) => (float[1, 1, 10] y) {{
                steps = Transpose<perm = [1, 0, 2]>(x)
                all, last = LSTM<hidden_size = 32>(steps, w, r, b)
                y = MatMul(last, dense)
            }}""")
        shapes = {"w": (1, 128, 16), "r": (1, 128, 32), "b": (1, 256), "dense": (32, 10)}
        for name, shape in shapes.items():
            weights = random.uniform(-0.3, 0.3, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
        sequences = random.normal(size=(32, self.steps, 16))
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, source := Path(scratch, "model.onnx"))
            quantize(source, sequences, folder, bits=8)
        save_arrays(folder / "input.npz", {"x": sequences[:2]})


@dataclass(frozen=True)
class Perceptron:
    """Dense int8 layers with ReLUs between, power-of-two scales and no zero points."""

    sizes: tuple[int, ...]

    def write(self, folder: Path) -> None:
        random, last = np.random.default_rng(0), len(self.sizes) - 1
        lines = [f"x0 = external<scalar>(shape = [1, {self.sizes[0]}]);"]
        files: dict[str, bytes | str] = {}
        scales = {"x0": 2**-5}
        for n, (inputs, outputs) in enumerate(pairwise(self.sizes), 1):
            weights = random.integers(-127, 128, (outputs, inputs), np.int8)
            files[f"w{n}.dat"] = dat.encode(weights, codes=True)
            lines.append(f"w{n} = variable<scalar>(shape = {[outputs, inputs]}, label = 'w{n}');")
            lines.append(f"s{n} = linear(x{n - 1}, w{n});")
            lines.append(f"x{n} = {'copy' if n == last else 'relu'}(s{n});")
            scales |= {f"w{n}": 2.0 ** -(6 + inputs.bit_length() // 2), f"x{n}": 2**-5}
        body = "\n".join(lines)
        files["graph.nnef"] = f"version 1.0;\ngraph made(x0) -> (x{last})\n{{\n{body}\n}}\n"
        write_files(folder, files | {"graph.quant": _int8_formats(scales)})
        codes = random.integers(-128, 128, (64, self.sizes[0]), np.int8)
        save_arrays(folder / "input.npz", {"x0": codes})


@dataclass(frozen=True)
class Narrowed:
    """The shapes of a model in NNEF, with random weights, and all codes of `bits`."""

    model: Path
    bits: int

    def write(self, folder: Path) -> None:
        random, graph = np.random.default_rng(0), nnef.read(self.model, data=False)
        text = (self.model / "graph.nnef").read_text()
        files: dict[str, bytes | str] = {"graph.nnef": text}
        for name in re.findall(r"label = '(\w+)'", text):
            shape = graph.tensors[name].shape
            weights = random.uniform(-1, 1, shape) * (6 / np.prod(shape[1:])) ** 0.5
            files[f"{name}.dat"] = dat.encode(weights.astype(np.float32))
        (image,) = graph.inputs
        images = random.uniform(-1, 1, (8, *graph.tensors[image].shape[1:]))
        with tempfile.TemporaryDirectory() as scratch:
            write_files(scratch, files)
            quantize(scratch, images, folder, bits=self.bits)
        save_arrays(folder / "input.npz", {image: images[:2]})


Made = Network | Quantized | Structure | Lstm | Perceptron | Narrowed | Seeded | Transformer


def _int8_formats(scales: dict[str, float]) -> str:
    return "".join(
        f'"{name}": zero_point_linear_quantize(zero_point = 0, scale = {scale}, bits = 8, '
        "signed = true, symmetric = false);\n"
        for name, scale in scales.items()
    )


def chain(length: int) -> Quantized:
    """Additions that all read the input, each one layer later than the last.

    A convolution at the end sets a slow pace. At full rate the FIFOs would outgrow every part.
    """
    sums = ["image", *(f"sum{n}" for n in range(length))]
    body = "".join(f"{after} = add({before}, image);\n" for before, after in pairwise(sums))
    body += f"result = conv({sums[-1]}, w);\n"
    return Quantized(Network(shape=(4, 8, 8), outputs="result", filters={"w": (4, 4)}, body=body))


FULL_HD = Quantized(
    Network(
        shape=(3, 1080, 1920),
        outputs="conv8",
        filters={"w1": (8, 3), **{f"w{n}": (8, 8) for n in range(2, 8)}, "w8": (3, 8)},
        body="""
            conv1 = conv(image, w1); conv2 = conv(conv1, w2); conv3 = conv(conv2, w3);
            conv4 = conv(conv3, w4); conv5 = conv(conv4, w5); conv6 = conv(conv5, w6);
            conv7 = conv(conv6, w7); skip = add(conv1, conv7); conv8 = conv(skip, w8);
        """,
    )
)

HEAVY = Quantized(
    Network(
        shape=(1024, 3, 3),
        outputs="conv4",
        filters={"w1": (1024, 1024), "w2": (2304, 1024), "w3": (1024, 2304), "w4": (16, 1024)},
        body="conv1 = conv(image, w1); conv2 = conv(conv1, w2);"
        "conv3 = conv(conv2, w3); conv4 = conv(conv3, w4);",
    )
)
"""52 million weights."""

AT_THE_LIMITS = Structure(
    Network(
        shape=(4, 8192, 8192),
        outputs="conv2",
        filters={"w1": (4, 4), "w2": (5000, 5000)},
        body="conv1 = conv(image, w1); small = max_pool(conv1, size = [1, 1, 128, 128], "
        "stride = [1, 1, 128, 128]); deep = tile(small, repeats = [1, 1250, 1, 1]);"
        "conv2 = conv(deep, w2);",
    )
)
"""A tensor of the most items that the reader takes, and nearly the most weights."""

_LONGEST = 26_000
LONG_TEXT = Structure(
    Network(
        shape=(4, 8, 8),
        outputs=f"conv{_LONGEST}",
        filters={f"w{n}": (4, 4) for n in range(_LONGEST)},
        body="conv0 = copy(image);\n"
        + "".join(
            f"conv{n + 1} = conv(conv{n}, w{n}, 0.0, stride = [1, 1], dilation = [1, 1], "
            "border = 'constant', padding = [(1, 1), (1, 1)], groups = 1);\n"
            for n in range(_LONGEST)
        ),
    )
)
"""Nearly the most tokens that the reader takes, spelled as exporters do."""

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
