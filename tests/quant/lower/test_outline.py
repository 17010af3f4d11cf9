"""`inspect` finds a large model's problems without laying its tensors out."""

import tracemalloc

import pytest
from nnef_text import INT8, model

from nnef_fpga import flow

FORMAT = INT8.format(0.1)
LARGE = {
    "weights": ((1, 16384), "w = variable(shape = [4096, 16384], label = 'w');\ny = linear(x, w);"),
    "moved weights": (
        (1, 16384),
        "w = variable(shape = [16384, 4096], label = 'w');\n"
        "y = linear(x, transpose(w, axes = [1, 0]));",
    ),
    "images": (
        (1, 16, 4096, 4096),
        "w = variable(shape = [16, 16, 3, 3], label = 'w');\ny = relu(conv(x, w));",
    ),
    "many layers": (
        (1, 8, 256, 256),
        "w = variable(shape = [1, 8], label = 'w');\nt0 = x + w;\n"
        + "".join(
            f"t{n + 1} = pad(t{n}, padding = [(0, 0), (0, 0), (0, 0), (0, 0)]);" for n in range(60)
        )
        + "y = copy(t60);",
    ),
}


@pytest.mark.parametrize("formatted", [True, False])
@pytest.mark.parametrize(("shape", "body"), LARGE.values(), ids=LARGE)
def test_memory_does_not_grow_with_the_model(tmp_path, shape, body, formatted):
    formats = dict.fromkeys("xwy", FORMAT) if formatted else {}
    folder = model(tmp_path, body, shape=shape, formats=formats)
    inspect = flow.inspect
    tracemalloc.start()
    found = inspect(folder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert not found.unsupported
    assert bool(found.format_problems) != formatted


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = conv(x, reshape(x, shape = [1, 1, 2048, 2048]));", "computed at run time"),
        ("y = conv(x, constant(shape = [1, 1, 1, 1], value = [0.3]));", "no format"),
    ],
)
def test_a_large_node_is_still_judged(tmp_path, body, problem):
    folder = model(tmp_path, body, shape=(1, 1, 2048, 2048), formats=dict.fromkeys("xy", FORMAT))
    (found,) = flow.inspect(folder).survey.problems
    assert problem in found.message
