"""Follows a recipe of docs/getting-to-nnef.md on a small CNN, down to the integer reference.

    python bench/recipes.py tflite|pytorch

The PyTorch recipe includes the one for ONNX. Each needs its framework and its recipe's packages,
and fails on a result far from the framework's.
"""

import argparse
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from nnef_fpga.flow import nnef, recipes
from nnef_fpga.flow.commands.quantize import quantize
from nnef_fpga.flow.inputs import load_codes
from nnef_fpga.quant import formats, reference
from nnef_fpga.quant.calibrate.comparison import decibels
from nnef_fpga.quant.lower import lower

Floats = NDArray[np.float32]
LEAST_DB = 25


def run_command(recipe: recipes.Recipe) -> None:
    subprocess.run([sys.executable, *shlex.split(recipe.command)[1:]], check=True)


def from_pytorch(images: Floats) -> tuple[Path, Floats]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.ReLU6(), nn.Flatten(), nn.Linear(288, 10)),
    ).eval()
    inputs = torch.from_numpy(images)
    exec(recipes.PYTORCH.python, {"torch": torch, "model": model, "example": inputs[:1]})
    run_command(recipes.PYTORCH)
    return quantize("model.nnef", images, "model-int8").path, model(inputs).detach().numpy()


def from_tflite(images: Floats) -> tuple[Path, Floats]:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3), batch_size=1),
            keras.layers.Conv2D(8, 3, padding="same", activation="relu"),
            keras.layers.MaxPool2D(),
            keras.layers.DepthwiseConv2D(3, activation="relu6"),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )
    channels_last = images.transpose(0, 2, 3, 1)[:, None]
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image] for image in channels_last)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("model.tflite").write_bytes(converter.convert())
    run_command(recipes.TFLITE)
    return Path("model.nnef"), np.concatenate([model(image) for image in channels_last])


def integer_results(model: Path, images: Floats) -> formats.Reals:
    network = lower(nnef.read(model))
    (output,) = network.outputs
    assert output.format is not None
    frames = reference.evaluate(network, load_codes(images, network.inputs, codes=False))
    return formats.dequantize(
        output.format, reference.from_frames(output, frames[output.stream.name])
    )


def main() -> int:
    routes = {"tflite": from_tflite, "pytorch": from_pytorch}
    parser = argparse.ArgumentParser(description="Follows a recipe to NNEF on a small CNN.")
    parser.add_argument("framework", choices=routes)
    framework = parser.parse_args().framework
    images = np.random.default_rng(0).random((64, 3, 16, 16), np.float32)
    with TemporaryDirectory() as folder, chdir(folder):
        model, wanted = routes[framework](images)
        found = integer_results(model, images)
    ratio = decibels(np.square(wanted).sum(), np.square(found - wanted).sum())
    print(f"{framework}: {ratio:.1f} dB of signal to error against the float model")
    return 0 if ratio >= LEAST_DB else 1


if __name__ == "__main__":
    sys.exit(main())
