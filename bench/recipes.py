"""Follows a recipe of docs/getting-to-nnef.md on a small CNN, down to the integer reference.

    python bench/recipes.py keras|pytorch

Each needs its framework, and fails on a result far from the framework's.
"""

import argparse
import pathlib
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from nnef_fpga import flow
from nnef_fpga.flow import recipes
from nnef_fpga.quant.calibrate.comparison import decibels

Floats = NDArray[np.float32]
LEAST_DB = 25


def from_pytorch(images: Floats) -> Floats:
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.ReLU6(), nn.Flatten(), nn.Linear(288, 10)),
    ).eval()
    inputs = torch.from_numpy(images)
    exec("\n".join(recipes.PYTORCH.python), {"torch": torch, "model": model, "example": inputs[:1]})
    return model(inputs).detach().numpy()


def from_keras(images: Floats) -> Floats:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            keras.layers.Conv2D(8, 3, padding="same", activation="relu"),
            keras.layers.MaxPool2D(),
            keras.layers.DepthwiseConv2D(3, activation="relu6"),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )
    exec("\n".join(recipes.KERAS.python), {"tf": tf, "model": model, "pathlib": pathlib})
    return np.asarray(model(images))


def main() -> int:
    routes = {
        "keras": (from_keras, recipes.KERAS, (16, 16, 3)),
        "pytorch": (from_pytorch, recipes.PYTORCH, (3, 16, 16)),
    }
    parser = argparse.ArgumentParser(description="Follows a recipe on a small CNN.")
    parser.add_argument("framework", choices=routes)
    framework = parser.parse_args().framework
    export, recipe, shape = routes[framework]
    images = np.random.default_rng(0).random((64, *shape), np.float32)
    with TemporaryDirectory() as folder, chdir(folder):
        wanted = export(images)
        quantized = flow.quantize(recipe.file, images, "model-int8")
        (found,) = flow.run(quantized, images).outputs.values()
    ratio = decibels(np.square(wanted).sum(), np.square(found - wanted).sum())
    print(f"{framework}: {ratio:.1f} dB of signal to error against the float model")
    return 0 if ratio >= LEAST_DB else 1


if __name__ == "__main__":
    sys.exit(main())
