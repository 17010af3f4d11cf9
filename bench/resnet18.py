"""ResNet-18 from Hugging Face, as ONNX, quantized and compared with its float self.

    pip install ".[resnet]"
    python bench/resnet18.py DIR

`DIR/int8` is the model, and `DIR/int8/input.npz` holds inputs for `simulate`.
"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file
from skimage import data
from sklearn.datasets import load_sample_images

from nnef_fpga import flow
from nnef_fpga.flow.inputs import save_arrays
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant.calibrate.comparison import decibels

Floats = NDArray[np.float32]

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# The colour photographs that come with scikit-image itself; the others are downloads.
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
CALIBRATION_CROPS, TEST_CROPS = 48, 200


@dataclass(frozen=True)
class Prepared:
    """The quantized model, and its logits against the float model's on crops that it has not seen.

    Signal is what varies between crops. `same_top_class` is a share of 1.
    """

    model: Path
    inputs: Path
    crops: int
    widened: int
    widest_bits: int
    signal_to_error_db: float
    same_top_class: float


def as_onnx(weights: Mapping[str, Floats]) -> onnx.ModelProto:
    """The nodes that PyTorch exports for ResNet-18, on weights that have timm's names."""
    nodes: list[onnx.NodeProto] = []

    def node(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def normed_conv(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parameters = (f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, x, *parameters)

    x = node("Relu", "act1", normed_conv("input", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{n}" for stage in range(1, 5) for n in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = node("Relu", f"{block}.act1", normed_conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = normed_conv(y, f"{block}.conv2", f"{block}.bn2")
        if stride > 1:
            x = normed_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = node("Relu", f"{block}.act2", node("Add", f"{block}.add", y, x))
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    read = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(weights[name], name) for name in sorted(read & weights.keys())],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def crops(count: int, seed: int) -> Floats:
    """Random squares of the photographs, scaled and normalized as the model was trained."""
    rng = np.random.default_rng(seed)
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS] + load_sample_images().images
    found = []
    for n in range(count):
        photograph = photographs[n % len(photographs)]
        side = int(min(photograph.shape[:2]) * rng.uniform(0.5, 1))
        y, x = (rng.integers(extent - side + 1) for extent in photograph.shape[:2])
        square = Image.fromarray(photograph[y : y + side, x : x + side])
        pixels = np.asarray(square.resize((SIZE, SIZE), Image.Resampling.BILINEAR)) / 255
        found.append(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1))
    return np.array(found, np.float32)


def prepare(folder: Path, progress: Progress = silent) -> Prepared:
    """Downloads the model into `folder`, and quantizes it with the default options."""
    progress(f"Writing {REPOSITORY} as ONNX")
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "model.onnx"
    onnx.save(as_onnx(load_file(hf_hub_download(REPOSITORY, "model.safetensors"))), source)
    calibration, test = crops(CALIBRATION_CROPS, seed=0), crops(TEST_CROPS, seed=1)
    quantized = flow.quantize(source, calibration, folder / "int8", progress=progress)
    save_arrays(quantized.path / "input.npz", {"input": test[:2]})

    progress("Running the float model in ONNX Runtime")
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    wanted = np.concatenate([session.run(None, {"input": x[None]})[0] for x in test])
    found = flow.run(quantized, test, progress=progress).outputs["logits"]
    return Prepared(
        model=quantized.path,
        inputs=quantized.path / "input.npz",
        crops=TEST_CROPS,
        widened=len(quantized.widened),
        widest_bits=max(quantized.widened.values(), default=8),
        signal_to_error_db=decibels(wanted.var(axis=0).mean(), np.square(found - wanted).mean()),
        same_top_class=float(np.mean(found.argmax(axis=1) == wanted.argmax(axis=1))),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Quantizes {REPOSITORY}, and checks the result.")
    parser.add_argument("folder", type=Path)
    print(json.dumps(asdict(prepare(parser.parse_args().folder)), default=str, indent=2))
