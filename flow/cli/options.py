"""The arguments and options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nnef_fpga.quant.errors import InputError

Model = Annotated[
    Path, Argument(metavar="MODEL", help="A .tflite or .onnx file, or an NNEF folder or archive.")
]
Directory = Annotated[Path, Argument(metavar="DIR", help="A folder that build wrote.")]
Board = Annotated[
    str, Option(metavar="NAME|FILE.toml", help="A name that 'boards' lists, or a board file.")
]
Architecture = Annotated[
    Literal["auto", "layers", "shared"],
    Option(help="One block a layer, or one shared engine; by default the faster."),
]
Clock = Annotated[
    float | None, Option(metavar="MHZ", help="A clock that the board can make; else its default.")
]
Codes = Annotated[bool, Option("--codes", help="Values in and out are codes, not real values.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Labels = Annotated[
    Path | None, Option(metavar="FILE.npy", help="Each sample's class: prints the accuracy.")
]
Mean = Annotated[
    str | None, Option(metavar="M|R,G,B", help="Pictures become (pixel - mean) / std.")
]
Std = Annotated[
    str | None,
    Option(metavar="S|R,G,B", help="Pixels are 0 to 255, or 0 to 1 if neither option exceeds 1."),
]
Saturate = Annotated[
    bool, Option("--saturate", help="Accept inputs that lie far outside their format.")
]
Outputs = Annotated[
    Path | None, Option("-o", "--output", metavar="OUT.npz", help="The outputs, keyed by name.")
]
Shape = Annotated[
    list[str] | None,
    Option(metavar="NAME=1x3x224x224", help="Fix an input's open extents; repeat it for more."),
]
State = Annotated[
    list[str] | None,
    Option(metavar="INPUT=OUTPUT", help="Keep that output on chip as the next frame's input."),
]
ResetState = Annotated[
    bool, Option("--reset-state", help="Start each frame from the model's initial state.")
]
Until = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="Make these tensors the outputs.")
]

SAMPLES_HELP = "A picture, a folder of them, an .npy file of samples, or an .npz by input name."
BUDGET_METAVAR = "dsp=N,bram=N,lut=N,..."


def names(lists: list[str] | None) -> tuple[str, ...]:
    """Names given with commas, or by repeating the option."""
    given = (name.strip() for text in lists or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, given)))


def shapes(entries: list[str] | None) -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    for entry in entries or ():
        match = re.fullmatch(r"(.+?) *= *(\d{1,18}(?: *[xX,] *\d{1,18})*)", entry.strip())
        if not match:
            raise InputError(f'--shape: cannot read "{entry}". Write it as input=1x3x224x224.')
        shape = tuple(map(int, re.split("[xX,]", match[2])))
        if found.setdefault(match[1], shape) != shape:
            raise InputError(f"--shape: {match[1]} has two shapes. Give it once.")
    return found


def states(entries: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries or ():
        before, _, after = map(str.strip, entry.partition("="))
        if not (before and after):
            raise InputError(f'--state: cannot read "{entry}". Write it as INPUT=OUTPUT.')
        if found.setdefault(before, after) != after:
            raise InputError(f"--state: {before} has two sources. Give it once.")
    return found


def budget(lists: list[str] | None) -> dict[str, int]:
    limits: dict[str, int] = {}
    for entry in names(lists):
        match = re.fullmatch(r"(\w+) *= *(\d+(?:_\d+)*)", entry)
        if not match:
            raise InputError(f'--budget: cannot read "{entry}". Write it as dsp=64,lut=16000.')
        key, amount = match[1].lower(), int(match[2])
        if limits.setdefault(key, amount) != amount:
            raise InputError(f"--budget: {key} is both {limits[key]} and {amount}. Give it once.")
    return limits
