"""An NNEF source, such as the float model that was quantized, evaluated in float64."""

from dataclasses import replace

from nnef_fpga.flow import readers
from nnef_fpga.flow.runtimes.source import Request, Source, Step, Trace
from nnef_fpga.quant import formats, real
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.graph import Update


def open_source(request: Request) -> Source:
    whole = readers.read(request.path)
    request.require_ports(whole.inputs, whole.tensors)
    model = cut(whole, tuple(request.outputs))
    names = request.names & model.tensors.keys()
    updates = [node for node in model.nodes if isinstance(node.operation, Update)]

    def start() -> Step:
        tensors = dict(model.tensors)

        def step(sample: Trace) -> Trace:
            batch = {name: x[None] for name, x in sample.items()}
            (values,) = real.batches(replace(model, tensors=tensors), batch)
            for node in updates:
                variable, reals = tensors[node.inputs[0]], values[node.output][0]
                data = formats.quantize(variable.format, reals) if variable.format else reals
                tensors[variable.name] = replace(variable, data=data)
            return {name: values[name][0] for name in names}

        return step

    quantized = {name for name in names if model.tensors[name].format}
    return Source(request, "NNEF in float64", quantized, start)
