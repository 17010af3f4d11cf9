"""ResNet-18 from Hugging Face to a quantized NNEF folder, with its error against PyTorch.

    pip install ".[resnet]"
    python bench/resnet18.py DIR

`DIR/int8` is the model, and `DIR/int8/input.npz` holds inputs for `simulate`.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file
from skimage import data, transform
from torch import nn

from nnef_fpga.flow import nnef, recipes
from nnef_fpga.flow.commands.quantize import quantize
from nnef_fpga.flow.inputs import save_arrays
from nnef_fpga.flow.progress import Progress, silent
from nnef_fpga.quant import real
from nnef_fpga.quant.calibrate.comparison import decibels

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# The colour photographs that come with scikit-image itself; the others are downloads.
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
CALIBRATION_CROPS, TEST_CROPS = 32, 16


@dataclass(frozen=True)
class Prepared:
    """The quantized model, and its logits against PyTorch's on crops not used in calibration."""

    model: Path
    inputs: Path
    crops: int
    signal_to_error_db: float
    centred_signal_to_error_db: float
    same_top_class: int


class Residual(nn.Module):
    def __init__(self, channels_in: int, channels: int) -> None:
        super().__init__()
        stride = channels // channels_in
        self.conv1 = nn.Conv2d(channels_in, channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = None
        if stride > 1:
            shortcut = nn.Conv2d(channels_in, channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet18(nn.Module):
    """With the parameter names of timm, which itself would bring in torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256), Residual(256, 256))
        self.layer4 = nn.Sequential(Residual(256, 512), Residual(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.maxpool(torch.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def crops(count: int, seed: int) -> NDArray[np.float32]:
    """Random squares of the photographs, scaled and normalized as the model was trained."""
    rng = np.random.default_rng(seed)
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS]
    found = []
    for n in range(count):
        photograph = photographs[n % len(photographs)]
        side = int(min(photograph.shape[:2]) * rng.uniform(0.5, 1))
        y, x = (rng.integers(extent - side + 1) for extent in photograph.shape[:2])
        square = transform.resize(photograph[y : y + side, x : x + side], (SIZE, SIZE))
        found.append(((square - MEAN) / DEVIATION).transpose(2, 0, 1))
    return np.array(found, np.float32)


def prepare(folder: Path, progress: Progress = silent) -> Prepared:
    """Downloads, exports and quantizes the model into `folder`."""
    progress(f"Exporting {REPOSITORY}")
    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    folder.mkdir(parents=True, exist_ok=True)
    exported, quantized = folder / "model.nnef", folder / "int8"
    shutil.rmtree(exported, ignore_errors=True)
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, SIZE, SIZE),),
        folder / "model.onnx",
        input_names=["input"],
        output_names=["logits"],
        opset_version=13,
        dynamo=False,
    )
    convert = [sys.executable, *shlex.split(recipes.PYTORCH.command)[1:]]
    subprocess.run(convert, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    quantize(exported, crops(CALIBRATION_CROPS, seed=0), quantized, progress=progress)

    progress("Comparing with PyTorch")
    test = crops(TEST_CROPS, seed=1)
    with torch.no_grad():
        wanted = model(torch.from_numpy(test)).numpy()
    found = real.evaluate(nnef.read(quantized), {"input": test.astype(np.float64)})["logits"][:, 0]
    save_arrays(quantized / "input.npz", {"input": test[:2]})
    return Prepared(
        quantized,
        quantized / "input.npz",
        TEST_CROPS,
        decibels(np.square(wanted).sum(), np.square(found - wanted).sum()),
        decibels(wanted.var(axis=1).sum(), (found - wanted).var(axis=1).sum()),
        int((found.argmax(axis=1) == wanted.argmax(axis=1)).sum()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Exports and quantizes {REPOSITORY}.")
    parser.add_argument("folder", type=Path)
    print(json.dumps(asdict(prepare(parser.parse_args().folder)), default=str, indent=2))
