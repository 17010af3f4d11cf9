"""Which nodes the outputs need, how they connect, and what to call them in a message."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.cutting import needed_by
from nnef_fpga.quant.formats import Format
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Problem, Refusal

_NARROWER = "Give its tensors narrower formats, or one format for all channels"


class Structure:
    """The part of a graph that leads to `outputs`, in this frame or through state."""

    def __init__(self, graph: g.Graph, outputs: Sequence[str]) -> None:
        self._graph = graph
        self.outputs = tuple(dict.fromkeys(outputs))
        self.producers = {node.output: node for node in graph.nodes}
        updates = [n.inputs[0] for n in graph.nodes if isinstance(n.operation, g.Update)]
        needed = needed_by(graph, outputs)
        self.nodes = [node for node in graph.nodes if node.output in needed]
        self.variables = [name for name in updates if name in needed]
        looping = (n.output for n in self.nodes if isinstance(n.operation, g.Step | g.Carry))
        self.changing = (*graph.inputs, *self.variables, *looping)
        """The tensors from which all follow that are not constant."""
        self.readers: dict[str, list[g.Node]] = defaultdict(list)
        self._labels: dict[str, str] = {}
        for node in self.nodes:
            for name in node.inputs:
                self.readers[name].append(node)
        for node in reversed(self.nodes):
            self._labels.update((name, self.label(node.output)) for name in node.inputs)

    def label(self, name: str) -> str:
        """The tensor's name or, if the model gives it none, that of the result it leads to."""
        return self._labels.get(name, name.lstrip("%")) if name.startswith("%") else name

    def coming_format(self, name: str) -> Format | None:
        """The tensor's format, or a single one that its elements get before anything reads them."""
        tensor = self._graph.tensors[name]
        while (format := self._graph.tensors[name].format) is None:
            readers = self.readers[name]
            if len(readers) != 1 or name in self.outputs:
                return None
            operation = readers[0].operation
            if not isinstance(operation, g.Reshape | g.Transpose) and operation != g.Elementwise(
                "copy"
            ):
                return None
            name = readers[0].output
        if name == tensor.name:
            return format
        single: dict[str, Any] = {}
        for field in fields(format):
            parameter = getattr(format, field.name)
            if isinstance(parameter, np.ndarray):
                if parameter.size > 1:
                    return None
                single[field.name] = parameter.reshape([1] * len(tensor.shape))
        return replace(format, **single)

    def problem(self, name: str, node: g.Node | None, cause: NeedsFormat | Refusal) -> Problem:
        """What to tell the user when the tensor `name`, made by `node`, cannot be lowered."""
        tensors = self._graph.tensors
        if isinstance(cause, Refusal):
            label = self.label(name)
            subject = label if node is None else f"{label} ({node.spelling})"
            message = f"{subject} {str(cause).rstrip('.')}."
            return Problem(tensors[name].position, label, message, "unsupported")
        culprit = name if node is None else self._unformatted(node, cause.operand)
        if culprit is None:
            reason = "would need too wide an integer or too large a table to be exact"
            return self.problem(name, node, Refusal(f"{reason}. {_NARROWER}"))
        label = self.label(culprit)
        inside = label != culprit and label in tensors and tensors[label].format is not None
        subject = f"a tensor inside {label}" if inside else label
        where = " in graph.quant" if tensors[culprit].position.line else ""
        message = f'{subject} has no format{where}. Run "nnef-fpga quantize" to calibrate one.'
        return Problem(tensors[culprit].position, label, message, "format")

    def _unformatted(self, node: g.Node, operand: int | None) -> str | None:
        """The tensor whose format would help: if possible, one that the model names."""
        tensors = self._graph.tensors
        if operand is not None:
            waiting = [(*node.inputs, node.output)[operand]]
        else:
            waiting = [name for name in node.inputs if not tensors[name].constant]
        waiting = [name for name in waiting if tensors[name].format is None]
        first, seen = next(iter(waiting), None), set(waiting)
        for name in waiting:
            if not name.startswith("%"):
                return name
            for source in self.producers[name].inputs if name in self.producers else ():
                if (
                    tensors[source].format is None
                    and not tensors[source].constant
                    and source not in seen
                ):
                    seen.add(source)
                    waiting.append(source)
        return first
