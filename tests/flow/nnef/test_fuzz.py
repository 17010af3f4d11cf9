"""Seeded damage to texts and tensor files: each model is read, or refused with one message."""

import random
import re
import struct

import numpy as np
import pytest
from nnef_examples import EXAMPLES, SHAPE, example
from nnef_text import INT8, TRACT, document, model, quant, save

from nnef_fpga.flow.nnef import read
from nnef_fpga.flow.nnef.files import dat
from nnef_fpga.quant.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = 3000
HEAD = """fragment f<? = scalar>(a: tensor<?>, k: (integer, scalar)[] = [(1, 2.0)])
-> (b: tensor<?>[]) { b = [for (i, s) in k if i in [1, 2] yield a * s if i > 0 else -a] * 2; }"""
BODIES = [
    *EXAMPLES.values(),
    "[u, y] = f<scalar>(x, k = [(length_of('ab'[1:]), 2.0 ^ 3.0 / scalar(2))]);",
    "y = tract_core_resize(x, scales = [1.0, 1.0, 2.0, 0.5], nearest_mode = 'floor');",
    "y = tract_core_resize(x, sizes = [1, 4, 12, 12], interpolator = 'linear');",
    "y = tract_core_cast(tract_core_broadcast(x, shape = [2, 4, 6, 6]), to = 'QU8(Z:1 S:0.5)');",
    "y = conv(x, w, tract_core_cast([1, 2, 3, 4, 5, 6], to = 'i32'), groups = 2);",
    "y = reshape(x, shape = [slice(tract_core_shape_of(x), [0], [1], [2]), -1]);",
]
FORMATS = quant(
    x=INT8.format(0.5),
    w=INT8.format([1, 2, 3, 4, 5, 6]),
    b="logarithmic_quantize(max = 1.0, bits = 3)",
    c="linear_quantize(min = [[-1, -2, -3, -4]], max = 1.0, bits = 8)",
)
NUMBERS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-7",
    "64",
    "0.5",
    "1e38",
    "1e-44",
    "1e99",
    "9" * 18,
    "9" * 5000,
]
VALUES = [*NUMBERS, "x", "w", "c", "[]", "[[]]", "[x]", "(1, 2)", "''", "'ignore'", "true", "inf"]
MARKS = [*"()[]{}<>,;:=+-*/^!?#'\"\\\0é", "if", "else", "for", "in", "yield", "fragment", "&&", ""]
TOKEN = re.compile(r"\[[-\d., ]*\]|'[^']*'|[\w.]+|\S")


def damaged(text, generator, start=0):
    """Mostly changes that still parse, so that they reach the operations."""
    for _ in range(generator.choice([1, 1, 2, 3])):
        pattern, choices = generator.choices(
            [
                (r"(?<![\w.])[\d.]+", NUMBERS),
                (r"\[[-\d., ]*\]|'\w*'|\b[a-z]\b(?! =)", VALUES),
                (TOKEN, MARKS),
            ],
            [4, 4, 1],
        )[0]
        if found := list(re.compile(pattern).finditer(text, start)):
            begin, end = generator.choice(found).span()
            text = text[:begin] + generator.choice(choices) + text[end:]
    return text


def is_read(folder, **options):
    try:
        graph = read(folder, **options)
    except InputError as error:
        assert re.match(r"graph\.(nnef|quant):\d+: |\w+\.dat: ", str(error)), error
        return False
    known = {*graph.inputs, *(name for name, tensor in graph.tensors.items() if tensor.constant)}
    for node in graph.nodes:
        assert known.issuperset(node.inputs) and node.output not in known
        known.add(node.output)
    assert known == set(graph.tensors) >= set(graph.outputs)
    return True


@pytest.mark.slow
def test_texts(tmp_path):
    generator, results = random.Random(0), []
    _, tensors = example("external")
    model(tmp_path, "", tensors=tensors)
    for _ in range(ROUNDS):
        body = generator.choice(BODIES)
        used = [k for k in tensors if re.search(rf"\b{k}\b", body)]
        variables = "".join(
            f"{k} = variable(shape = {list(tensors[k].shape)}, label = '{k}');" for k in used
        )
        head = generator.choice(["", TRACT]) + HEAD * ("f<" in body)
        text = document(variables + body, shape=SHAPE, head=head)
        formats = "".join(line for line in FORMATS.splitlines(True) if line[1] in ("x", *used))
        if generator.random() < 0.15:
            formats = damaged(formats, generator)
        else:
            text = damaged(
                text, generator, generator.choice([0, text.index(body), text.index(body)])
            )
        save(tmp_path, {"graph.nnef": text, "graph.quant": formats})
        results.append(is_read(tmp_path, data=generator.random() < 0.7))
    assert 0.1 < np.mean(results) < 0.9


@pytest.mark.slow
def test_tensor_files(tmp_path):
    generator, results = random.Random(0), []
    words = [
        0,
        1,
        2,
        3,
        4,
        5,
        8,
        16,
        17,
        32,
        64,
        65,
        0x7F800000,
        0x7F7FFFFF,
        0xBF800000,
        0xFFFFFFFF,
    ]
    for _ in range(ROUNDS // 2):
        formats = generator.choice([{}, {"y": INT8.format(1e-30)}])
        content = bytearray(dat.encode(np.ones((2, 4), generator.choice(["f2", "f4", "i1", "u8"]))))
        for _ in range(generator.randint(1, 4)):
            place = generator.choice(
                [*range(0, 24, 4), *[44, 48, 48, 48, 52, 56, 56, 128, 132] * 2]
            )
            struct.pack_into("<I", content, place, generator.choice(words))
        if generator.random() < 0.1:
            del content[generator.randrange(len(content)) :]
        body = "y = variable(shape = [2, 4], label = 'y');"
        results.append(
            is_read(model(tmp_path, body, formats=formats, tensors={"y": bytes(content)}))
        )
    assert 0.1 < np.mean(results) < 0.9
