"""A walk that only looks for problems, in memory that does not grow with the model."""

import math

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.indices import index_inputs
from nnef_fpga.quant.lower import ports
from nnef_fpga.quant.lower.operations.custom import require_plugin
from nnef_fpga.quant.lower.operations.products import RUN_TIME_FILTER
from nnef_fpga.quant.lower.values.problems import NeedsFormat, Refusal
from nnef_fpga.quant.lower.walk import Walk, check_size
from nnef_fpga.quant.network import View

MOST_WEIGHTS = 1 << 17


class Outline(Walk):
    """Nodes of small tensors are lowered. The others are judged by their operands alone.

    So a problem that shows only in the numbers of a large node is left for the build to find.
    """

    MOST_ELEMENTS = 1 << 20

    def check(self) -> None:
        self._flowing = set(self._structure.changing)
        self._skipped: set[str] = set()
        """Constants that were not worked out."""
        self._visit()

    def _is_large(self, name: str) -> bool:
        limit = self.MOST_ELEMENTS if name in self._flowing else MOST_WEIGHTS
        return name in self._skipped or math.prod(self._graph.tensors[name].shape) > limit

    def _pass_over(self, tensor: g.Tensor, *, needs_format: bool) -> None:
        check_size(tensor)
        if needs_format and tensor.format is None:
            raise NeedsFormat
        self._values[tensor.name] = self._stand_in(tensor.shape)

    def _open_input(self, tensor: g.Tensor) -> None:
        if self._is_large(tensor.name):
            self._pass_over(tensor, needs_format=tensor.name not in index_inputs(self._graph))
        else:
            super()._open_input(tensor)

    def _open_state(self, tensor: g.Tensor) -> None:
        if self._is_large(tensor.name):
            self._pass_over(tensor, needs_format=True)
        else:
            super()._open_state(tensor)

    def _close_output(self, tensor: g.Tensor) -> View | None:
        if not self._is_large(tensor.name):
            return super()._close_output(tensor)
        whole = ports.whole_range(self._graph, self._structure.producers, tensor.name)
        self._pass_over(tensor, needs_format=whole is None)
        return None

    def _lower(self, node: g.Node) -> None:
        unsupported = isinstance(node.operation, g.Unsupported)
        if unsupported or self._flowing.intersection(node.inputs):
            self._flowing.add(node.output)
        if unsupported or not any(map(self._is_large, (*node.inputs, node.output))):
            super()._lower(node)
            self._builder.forget()
        elif node.output in self._flowing:
            self._judge(node)
        else:
            self._skipped.add(node.output)

    def _judge(self, node: g.Node) -> None:
        operation, tensors = node.operation, self._graph.tensors
        for name in node.inputs:
            check_size(tensors[name])
        if isinstance(operation, g.Custom):
            require_plugin(operation)
        if isinstance(operation, g.Conv | g.Deconv) and node.inputs[1] in self._flowing:
            raise Refusal(RUN_TIME_FILTER)
        if isinstance(operation, g.Conv | g.Deconv | g.MatMul):
            for operand, name in enumerate(node.inputs):
                if name not in self._flowing and not self._has_format(name):
                    raise NeedsFormat(operand)
        self._pass_over(tensors[node.output], needs_format=False)

    def _has_format(self, constant: str) -> bool:
        """Whether it, or a constant that it is made from, has one."""
        waiting, producers = [constant], self._structure.producers
        for name in waiting:
            sources = producers[name].inputs if name in producers else ()
            waiting += [source for source in sources if source not in waiting]
        return any(self._graph.tensors[name].format for name in waiting)
