"""How to export a framework's own files to a format that is read. `bench/recipes.py` runs these."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    """The lines of `python` write `model` to `file`."""

    introduction: str
    python: tuple[str, ...]
    file: str

    def __str__(self) -> str:
        return "\n".join(
            [
                self.introduction,
                *(f"  >>> {line}" for line in self.python),
                "Then quantize it:",
                f"  nnef-fpga quantize {self.file} --calibration samples.npy -o model-int8",
            ]
        )


PYTORCH = Recipe(
    "Export the PyTorch model to ONNX, with an example input whose batch is 1:",
    (
        'torch.onnx.export(model.eval(), (example,), "model.onnx", input_names=["input"], '
        'output_names=["output"], opset_version=13, dynamo=False)',
    ),
    "model.onnx",
)
KERAS = Recipe(
    "Export the Keras model to TFLite:",
    (
        "converter = tf.lite.TFLiteConverter.from_keras_model(model)",
        'pathlib.Path("model.tflite").write_bytes(converter.convert())',
    ),
    "model.tflite",
)

_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pt2", ".pth", ".ckpt", ".safetensors"), PYTORCH),
    **dict.fromkeys((".h5", ".hdf5", ".keras"), KERAS),
}


def recipe_for(path: str | PathLike[str]) -> Recipe | None:
    """What to do with a framework's own file, or None if `path` is not named like one."""
    return None if Path(path).is_dir() else _BY_SUFFIX.get(Path(path).suffix.lower())
