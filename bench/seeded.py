"""Writes int8 networks as TFLite's converter would, from seeded uniform weights.

Activations have zero points, and weights a scale a channel. Each layer is evaluated on one image
as it is added, and scaled so that its codes use their range however deep it lies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nnef_fpga.flow.files import write_files
from nnef_fpga.flow.inputs import save_arrays
from nnef_fpga.flow.nnef.files import dat

Reals = NDArray[np.float32]
Activation = Literal["relu", "relu6", "leaky", None]


@dataclass(frozen=True, eq=False)
class Tensor:
    """`values` are `[channels, height, width]`, for the image that sets the formats."""

    name: str
    values: Reals
    scale: float
    zero_point: int

    @property
    def channels(self) -> int:
        return len(self.values)


class Builder:
    """Each method adds one layer to the files, and gives its output."""

    def __init__(self, shape: tuple[int, int, int], seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._lines = [f"image = external<scalar>(shape = {[1, *shape]});"]
        self._formats: list[str] = []
        self._data: dict[str, bytes] = {}
        self.images = self._random.uniform(-1, 1, (1, *shape)).astype(np.float32)
        self.image = self._format("image", self.images[0])

    def conv(
        self,
        x: Tensor,
        channels: int,
        size: int,
        *,
        stride: int = 1,
        depthwise: bool = False,
        activation: Activation = "relu",
    ) -> Tensor:
        name, pad = self._name("conv"), size // 2
        shape = (channels, 1 if depthwise else x.channels, size, size)
        codes = self._random.integers(-127, 128, shape, np.int8)
        windows = _windows(x.values, size, stride, (pad, pad), 0)
        if depthwise:
            sums = np.einsum("cyxij,cij->cyx", windows, codes[:, 0].astype(np.float32))
        else:
            sums = np.tensordot(codes.astype(np.float32), windows, ((1, 2, 3), (0, 3, 4)))
        values = self._weigh(name, x, codes, sums)
        self._lines.append(
            f"{name} = conv({x.name}, {name}_filter, {name}_bias, stride = {[stride] * 2}, "
            f"padding = {[(pad, pad)] * 2}, groups = {channels if depthwise else 1});"
        )
        return self._activate(name, values, activation)

    def classify(self, x: Tensor, classes: int) -> Tensor:
        """The mean of each channel, and a dense layer."""
        mean, flat, name = self._name("mean"), self._name("flat"), "logits"
        self._lines += [
            f"{mean} = mean_reduce({x.name}, axes = [2, 3]);",
            f"{flat} = squeeze({mean}, axes = [2, 3]);",
            f"{name} = linear({flat}, {name}_filter, {name}_bias);",
        ]
        pooled = self._format(mean, x.values.mean((1, 2), keepdims=True))
        self._format(flat, pooled.values, like=pooled)
        codes = self._random.integers(-127, 128, (classes, x.channels), np.int8)
        sums = np.tensordot(codes.astype(np.float32), pooled.values, 1)
        return self._format(name, self._weigh(name, pooled, codes, sums))

    def add(self, a: Tensor, b: Tensor, activation: Activation = None) -> Tensor:
        name = self._name("add")
        self._lines.append(f"{name} = add({a.name}, {b.name});")
        return self._activate(name, a.values + b.values, activation)

    def max_pool(self, x: Tensor, size: int, stride: int, pad: tuple[int, int] = (0, 0)) -> Tensor:
        name = self._name("pool")
        self._lines.append(
            f"{name} = max_pool({x.name}, size = {[1, 1, size, size]}, border = 'ignore', "
            f"stride = {[1, 1, stride, stride]}, padding = {[(0, 0), (0, 0), pad, pad]});"
        )
        return self._format(name, _windows(x.values, size, stride, pad, -np.inf).max((3, 4)), x)

    def upsample(self, x: Tensor) -> Tensor:
        name = self._name("up")
        self._lines.append(f"{name} = nearest_upsample({x.name}, factor = [2, 2]);")
        return self._format(name, x.values.repeat(2, 1).repeat(2, 2), like=x)

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        name = self._name("concat")
        self._lines.append(f"{name} = concat([{a.name}, {b.name}], axis = 1);")
        return self._format(name, np.concatenate([a.values, b.values]))

    def files(self, outputs: Sequence[Tensor]) -> dict[str, bytes | str]:
        names = ", ".join(output.name for output in outputs)
        variables = [line for line in self._lines if "= variable" in line or "= external" in line]
        body = "\n".join([*variables, *(line for line in self._lines if line not in variables)])
        return {
            "graph.nnef": f"version 1.0;\ngraph seeded(image) -> ({names})\n{{\n{body}\n}}\n",
            "graph.quant": "".join(self._formats),
            **self._data,
        }

    def _name(self, kind: str) -> str:
        return f"{kind}{len(self._formats)}"

    def _weigh(self, name: str, x: Tensor, codes: NDArray[np.int8], sums: Reals) -> Reals:
        """Stores the filter and a bias. As batch normalization would, they centre each channel."""
        count = len(codes)
        centre = sums.mean((1, 2)) if sums[0].size > 1 else np.zeros(count)
        spread = (sums - centre[:, None, None]).std()
        scales = (self._random.uniform(1, 3, count) / spread).astype(np.float32)
        shift = self._random.normal(0, 0.3 * spread, count)
        bias = np.rint((shift - centre) / x.scale).astype(np.int32)
        for part, items, scale, bits in (
            (f"{name}_filter", codes, scales, 8),
            (f"{name}_bias", bias[None], scales * np.float32(x.scale), 32),
        ):
            shape = list(items.shape)
            self._lines.append(f"{part} = variable<scalar>(shape = {shape}, label = '{part}');")
            self._formats.append(_entry(part, [0] * count, scale.tolist(), bits))
            self._data[f"{part}.dat"] = dat.encode(items, codes=True)
        return ((sums + (bias * x.scale)[:, None, None]) * scales[:, None, None]).astype(np.float32)

    def _activate(self, name: str, values: Reals, activation: Activation) -> Tensor:
        if activation is None:
            return self._format(name, values)
        after = self._name(activation + "_")
        if activation == "leaky":
            self._lines.append(f"{after} = leaky_relu({name}, alpha = 0.1);")
            self._format(name, values)
            return self._format(after, np.maximum(values, 0.1 * values))
        formula = f"relu({name})" if activation == "relu" else f"clamp({name}, 0.0, 6.0)"
        self._lines.append(f"{after} = {formula};")
        result = self._format(after, values.clip(0, None if activation == "relu" else 6))
        self._format(name, result.values, like=result)
        return result

    def _format(self, name: str, values: Reals, like: Tensor | None = None) -> Tensor:
        if like:
            scale, zero_point = like.scale, like.zero_point
        else:
            low, high = min(float(values.min()), 0), max(float(values.max()), 1e-3)
            scale = float(np.float32((high - low) / 255))
            zero_point = round(-128 - low / scale)
        self._formats.append(_entry(name, zero_point, scale, 8))
        return Tensor(name, values, scale, zero_point)


@dataclass(frozen=True)
class Seeded:
    """`layers` adds the network to a builder, and gives its outputs."""

    shape: tuple[int, int, int]
    layers: Callable[[Builder], Sequence[Tensor]]
    seed: int = 0

    def write(self, folder: Path) -> None:
        """As an NNEF folder, with one image in `input.npz`."""
        builder = Builder(self.shape, self.seed)
        write_files(folder, builder.files(self.layers(builder)))
        save_arrays(folder / "input.npz", {"image": builder.images})


def _windows(values: Reals, size: int, stride: int, pad: tuple[int, int], fill: float) -> Reals:
    padded = np.pad(values, ((0, 0), pad, pad), constant_values=fill)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def _entry(name: str, zero_point: object, scale: object, bits: int) -> str:
    return (
        f'"{name}": zero_point_linear_quantize(zero_point = {zero_point}, scale = {scale}, '
        f"bits = {bits}, signed = true, symmetric = false);\n"
    )
