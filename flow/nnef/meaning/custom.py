"""Operations that NNEF does not define and that the model gives no body."""

from nnef_fpga.flow.nnef.meaning.call import Call, tensors_in
from nnef_fpga.flow.nnef.meaning.values import Draft, Fault, Value
from nnef_fpga.flow.nnef.syntax.tree import Fragment
from nnef_fpga.quant import plugins
from nnef_fpga.quant.errors import InputError
from nnef_fpga.quant.graph import Custom


def unknown(call: Call, *, nested: bool) -> Draft:
    """If `nested` in a fragment, the node is spelled otherwise, so the reason names it."""
    subject = f"it invokes {call.name}, which" if nested else "it"
    reason = f"{subject} is neither a standard operation nor a fragment of the model"
    return call.builder.unsupported(reason, call.given_tensors())


def declared(call: Call, fragment: Fragment, found: dict[str, plugins.Plugin | None]) -> Value:
    """Asks the plug-ins for a fragment without a body. `found` spares the slow search twice."""
    builder = call.builder
    inputs, attributes = [], {}
    for parameter in fragment.parameters:
        if parameter.type == "tensor":
            inputs.append(call.tensor(parameter.name))
        elif parameter.type == "tensor[]":
            inputs += call.tensors(parameter.name)
        else:
            attributes[parameter.name] = call.arguments[parameter.name]
    if tensors_in(list(attributes.values())):
        return builder.unsupported("a plug-in's attributes cannot be tensors", inputs)
    if call.name not in found:
        found[call.name] = plugins.find(call.name)
    plugin = found[call.name]
    if plugin is None:
        reason = "its fragment has no body. Give it one, or install a plug-in for it"
        return builder.unsupported(reason, inputs)
    if [result.type for result in fragment.results] != ["tensor"]:
        return builder.unsupported("a plug-in's operation must have one result", inputs)
    try:
        shape = [int(n) for n in plugin.shape([each.shape for each in inputs], attributes)]
    except (InputError, ValueError, TypeError, LookupError) as error:
        raise Fault(f"the plug-in for {call.name} refuses these arguments: {error}") from error
    return builder.emit(Custom(call.name, attributes), inputs, shape)
