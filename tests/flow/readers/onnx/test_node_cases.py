"""Every standard operator that is claimed, against the `onnx` package's own node tests."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nnef_fpga.flow.readers import onnx as reader
from nnef_fpga.quant import graph as g
from nnef_fpga.quant import real
from nnef_fpga.quant.cutting import cut
from nnef_fpga.quant.errors import InputError

pytestmark = pytest.mark.slow

# Alone it is refused. test_runtime.py has it before the products that it may precede.
ONLY_IN_CONTEXT = {"DynamicQuantizeLinear"}
# ONNX Runtime writes it into the standard's domain. test_transformers.py has it.
NOT_STANDARD = {"SimplifiedLayerNormalization"}
CLAIMED = sorted(
    {name for family in reader.FAMILIES if not family.domain for name in family.rules}
    - ONLY_IN_CONTEXT
    - NOT_STANDARD
)
OF_CONSTANTS = next(family.rules for family in reader.FAMILIES if family.title == "Constants")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        collected = collect_testcases(None)
    found = defaultdict(list)
    for case in collected:
        (first, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        tensors = (np.ndarray, np.generic, TensorProto)
        if not others and all(isinstance(each, tensors) for each in [*inputs, *outputs]):
            found[first.op_type].append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def results(path, case, flowing):
    """With the first `flowing` inputs at run time and the rest constant. None if it is refused."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    names = [each.name for each in model.graph.input]
    given = list(zip(names, map(as_array, case.data_sets[0][0]), strict=True))
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in given[flowing:])
    model.graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
    feeds = {"unused": np.zeros(1), **dict(given[:flowing])}
    onnx.save(model, path)
    try:
        graph = cut(reader.read(path, {name: x.shape for name, x in feeds.items()}))
    except InputError:
        return None
    if any(isinstance(node.operation, g.Unsupported) for node in graph.nodes):
        return None
    found = real.evaluate(graph, {name: x.astype(float)[None] for name, x in feeds.items()})
    return [found[output.name][0] for output in model.graph.output]


@pytest.mark.parametrize("operator", CLAIMED)
def test_each_case_is_right_or_refused_and_one_is_right(tmp_path, cases, operator):
    passed = set()
    for case in cases[operator]:
        inputs, outputs = case.data_sets[0]
        for flowing in {0, min(len(inputs), 1), len(inputs)}:
            found = results(tmp_path / "model.onnx", case, flowing)
            for mine, expected in zip(found or [], map(as_array, outputs), strict=bool(found)):
                # The package's own runner allows bfloat16 its precision too.
                share = {"bfloat16": 2**-6, "float16": 2**-9}.get(expected.dtype.name, case.rtol)
                assert mine.shape == expected.shape, case.name
                np.testing.assert_allclose(
                    mine, expected.astype(float), share, max(case.atol, 1e-6), err_msg=case.name
                )
                passed.add(flowing)
    assert passed if operator in OF_CONSTANTS else max(passed) > 0
