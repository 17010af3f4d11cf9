"""What is asked of every runtime, what it gives, and the checks that they share."""

from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.formats import Reals
from nnef_fpga.quant.graph import Shape

Trace = Mapping[str, Reals]
"""The real values of a model's tensors for one sample, by name, each in its own shape."""

Step = Callable[[Trace], Trace]
"""Runs the next sample: from the inputs, to every tensor that was requested."""


@dataclass(frozen=True)
class Request:
    """The model at `path` as far as `outputs`, with those of its tensors that are in `names`."""

    path: Path
    inputs: Mapping[str, Shape]
    outputs: Mapping[str, Shape]
    names: Set[str]

    def require_ports(self, inputs: Collection[str], made: Collection[str]) -> None:
        """Refuses a source that has other inputs, or does not make an output."""
        known = {*inputs, *made}
        differences = [
            *(f"it has no input {name}" for name in self.inputs if name not in inputs),
            *(f"it has another input, {name}" for name in inputs if name not in self.inputs),
            *(f"it has no tensor {name}" for name in self.outputs if name not in known),
        ]
        if differences:
            raise InputError(
                f"{self.path}: is not the model's source: {differences[0]}. Pass the file that the "
                "model was made from to --source, with the same --state."
            )


@dataclass(frozen=True)
class Source:
    """A model in the runtime that is called `runtime`. `start` puts it in its first state.

    The tensors in `quantized` are rounded to codes there.
    """

    request: Request
    runtime: str
    quantized: Set[str]
    start: Callable[[], Step]

    def traces(
        self, samples: Mapping[str, Reals], state: Mapping[str, str], reset_state: bool
    ) -> Iterator[Trace]:
        """Runs `[samples, *shape]` in order. `state` feeds outputs back to inputs, from zero."""
        shapes, trace = self.request.inputs, None
        for sample in zip(*samples.values(), strict=True):
            with blaming(self.request.path, self.runtime):
                if trace is None or reset_state:
                    step, held = self.start(), {name: np.zeros(shapes[name]) for name in state}
                else:
                    held = {name: trace[state[name]].reshape(shapes[name]) for name in state}
                trace = step(dict(zip(samples, sample, strict=True)) | held)
            yield trace


@contextmanager
def blaming(path: Path, runtime: str) -> Iterator[None]:
    """Turns a runtime's refusal into a message. Their exceptions share no narrower class."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path}: {runtime} cannot run it: {error}") from error
