"""The shapes of a model's inputs, from what it declares and what `--shape` adds."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches

from nnef_fpga.flow.files import StrPath
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Shape

Declared = Sequence[int | None] | None
"""None stands for an open extent or, in place of the whole, for an open rank."""


def input_shape(file: StrPath, name: str, declared: Declared, given: Sequence[int] | None) -> Shape:
    """An open batch is 1 unless `given`. Any other open extent must be given."""
    pattern = "" if declared is None else "x".join(str(n or "?") for n in declared) or "scalar"
    if given is None:
        if declared is None or None in declared[1:]:
            example = "1" + pattern[1:] if pattern.startswith("?") else pattern or "1x?x?"
            raise InputError(
                f"{file}: the input {name} has open extents. "
                f'Fix them with --shape "{name}={example}", a number for each "?".'
            )
        return tuple(1 if extent is None else extent for extent in declared)
    text = "x".join(map(str, given))
    if any(extent < 1 for extent in given):
        raise InputError(f"--shape: {name}={text} has no items. Every extent is at least 1.")
    if declared is not None and (
        len(declared) != len(given)
        or any(own not in (None, extent) for own, extent in zip(declared, given, strict=True))
    ):
        raise InputError(
            f"{file}: the input {name} has the shape {pattern}, which {text} does not fit. "
            '--shape only fixes open extents, shown as "?".'
        )
    return tuple(map(int, given))


def check_names(file: StrPath, inputs: Collection[str], given: Collection[str]) -> None:
    """Refuses a shape for an input that the model does not have."""
    for name in given:
        if name not in inputs:
            close = get_close_matches(name, inputs, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(inputs)}."
            raise InputError(f"{file}: --shape names {name}, which is no input. {advice}")


def check_fixed(
    file: StrPath, inputs: Mapping[str, Shape], given: Mapping[str, Sequence[int]]
) -> None:
    """Accepts shapes for a model without open extents only if they repeat its own."""
    check_names(file, inputs, given)
    for name, shape in given.items():
        input_shape(file, name, inputs[name], shape)
