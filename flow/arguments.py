"""The check that every public function makes of its arguments."""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, ParamSpec, TypeVar, get_args, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from nnef_fpga.quant.errors import InputError, system_message

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_CONFIG = ConfigDict(strict=True, arbitrary_types_allowed=True)


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes an argument that its annotation rules out an InputError, like a path that is refused.

    NumPy's numbers count as Python's, and `until` may be text, as on the command line. Samples are
    left to `flow.inputs`, which knows what the model takes.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        hints = get_type_hints(function, include_extras=True)
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _conforming(name, value, hints[name])
        try:
            return function(*bound.args, **bound.kwargs)
        except OSError as error:
            if error.filename is None:
                raise
            raise InputError(system_message(error)) from error

    return call


def _conforming(name: str, given: Any, hint: Any) -> Any:
    kinds = get_args(hint)
    if isinstance(given, str | os.PathLike) and os.PathLike[str] in kinds:
        if not isinstance(path := os.fspath(given), str) or "\0" in path or not path:
            raise InputError(f"{name}: {path!r} is no path.")
        return given
    if bytes in kinds:  # Of our annotations, only NumPy's `ArrayLike` admits bytes.
        return given
    if name == "until" and isinstance(given, str):
        return tuple(filter(None, map(str.strip, given.split(","))))
    value = _plain(given)
    if hint is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    try:
        TypeAdapter(tuple[hint], config=_CONFIG).validate_python((value,))
    except ValidationError as error:
        why = error.errors()[0]["msg"].replace("Input should", "it should")
        raise InputError(f"{name}={reprlib.repr(given)} is of the wrong kind: {why}.") from None
    return value


def _plain(value: Any) -> Any:
    """`value` in Python's own numbers and containers."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):  # A limit is often a share of another, such as 220 / 2.
        entries = ((key, _plain(entry)) for key, entry in value.items())
        return {k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in entries}
    if isinstance(value, list | tuple | Set | Iterator):
        return tuple(os.fspath(v) if isinstance(v, os.PathLike) else _plain(v) for v in value)
    return value
