"""Random small graphs of every primitive, grown together with their exact results."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from exact_evaluator import apply, decode, each, encode

from nnef_fpga.quant import graph as g
from nnef_fpga.quant.formats import MinMax, ZeroPoint

SAMPLES = 2
MAX_ELEMENTS = 400
BORDERS = ["constant", "constant", "ignore", "replicate", "reflect", "reflect-even"]


@dataclass
class Case:
    graph: g.Graph
    inputs: dict
    expected: dict


class Sketch:
    """A graph under construction. `formatted` is the share of its results that get a format."""

    def __init__(self, random, formatted=1.0):
        self.random, self.formatted = random, formatted
        self.numbers = np.random.default_rng(random.randrange(2**32))
        self.tensors, self.nodes, self.reals, self.codes, self.inputs = {}, [], {}, {}, []

    def shape(self, name):
        return self.tensors[name].shape

    def define(self, reals, format, **fields):
        name = f"t{len(self.tensors)}"
        position = g.Position("graph.nnef", len(self.tensors) + 1)
        if format is not None:
            self.codes[name] = np.array([encode(format, x) for x in reals])
            reals = [decode(format, codes) for codes in self.codes[name]]
        if fields.get("constant"):
            fields["data"] = reals[0].astype(float) if format is None else self.codes[name][0]
        self.tensors[name] = g.Tensor(name, reals[0].shape, position, format, **fields)
        self.reals[name] = reals
        return name

    def fitted(self, reals, axis=None):
        """A format that about covers the reals. Powers of two as scales make ties common."""
        random, x = self.random, np.array(reals, dtype=float)
        bits, signed = random.choice([8, 8, 8, 3, 5, 12]), random.random() < 0.7
        shape = [n if a == axis else 1 for a, n in enumerate(x.shape[1:])]
        least, most = min(x.min(), 0), max(x.max(), 0.01)
        scale = (most - least) / 2**bits * self.numbers.uniform(0.7, 1.6, shape)
        scale = 2 ** np.round(np.log2(scale)) if random.random() < 0.4 else scale
        low = -(2 ** (bits - 1)) * signed
        zero = np.clip(np.round(low - least / scale), low, low + 2**bits - 1).astype(np.int64)
        return ZeroPoint(
            zero, np.float32(scale).astype(float), bits, signed, random.random() < 0.15
        )

    def noise(self, shape):
        return each(Fraction, self.numbers.normal(size=shape).astype(np.float32).astype(float))

    def input(self, shape, format=None):
        reals = [self.noise(shape) for _ in range(SAMPLES)]
        self.inputs.append(self.define(reals, format or self.fitted(reals)))
        return self.inputs[-1]

    def constant(self, shape, *, formatted=True, axis=None, format=None):
        reals = [self.noise(shape)] * SAMPLES
        format = format or (self.fitted(reals, axis) if formatted else None)
        return self.define(reals, format, constant=True)

    def literal(self, value):
        return self.define([np.array(Fraction(value))] * SAMPLES, None, constant=True)

    def node(self, operation, inputs, shape=None, *, inner=False, format=None):
        """Adds a node; an `inner` result has no format."""
        reals = [
            apply(operation, shape, *(self.reals[n][s] for n in inputs)) for s in range(SAMPLES)
        ]
        if format is None and not inner and self.random.random() < self.formatted:
            per_channel = self.formatted < 1 and self.random.random() < 0.15
            format = self.fitted(reals, 1 if per_channel else None)
            if self.random.random() < 0.25 and reals[0].ndim == len(self.shape(inputs[0])):
                given = self.tensors[inputs[0]].format
                format = given if isinstance(given, ZeroPoint) and given.scale.size == 1 else format
        name = self.define(reals, format)
        self.nodes.append(
            g.Node(operation, tuple(inputs), name, "node", self.tensors[name].position)
        )
        return name

    def call(self, function, *inputs, **options):
        return self.node(g.Elementwise(function), inputs, **options)

    def case(self, outputs):
        graph = g.Graph(
            "random", tuple(self.inputs), tuple(outputs), self.tensors, tuple(self.nodes)
        )

        def samples(name):
            whole = self.codes[name] if name in self.codes else np.array(self.reals[name], np.int64)
            return whole[:, 0] if self.shape(name)[:1] == (1,) else whole

        return Case(
            graph, *({name: samples(name) for name in names} for names in (self.inputs, outputs))
        )


class MinMaxSketch(Sketch):
    """Most formats are given by their ends, so that their zero points lie between codes."""

    def fitted(self, reals, axis=None):
        if self.random.random() < 0.2:
            return super().fitted(reals, axis)
        random, x = self.random, np.array(reals, dtype=float)
        shape = [n if a == axis else 1 for a, n in enumerate(x.shape[1:])]
        margin = self.numbers.uniform(0.01, 0.4, (2, *shape))
        ends = np.float32([x.min() * 0.9 - margin[0], x.max() * 0.9 + margin[1]]).astype(float)
        signed = random.random() < 0.3
        return MinMax(
            *ends, random.choice([8, 8, 8, 3, 5]), signed, signed and random.random() < 0.5
        )


def window(random, extents, borders, transposed=False):
    """A window over the extents, and the extents of its result."""
    axes = []
    for n in extents:
        size, stride, dilation = (
            random.randint(1, 3),
            random.randint(1, 3),
            random.choice([1, 1, 2]),
        )
        span = (size - 1) * dilation + 1
        before, after = (random.randint(-1 if n > 3 else 0, size - 1) for _ in range(2))
        if transposed:
            before, after = max(before, 0), max(after, 0)
            out = max((n - 1) * stride + span - before - after, 1) + random.randrange(stride)
        else:
            out = max((n + before + after - span) // stride + 1, 1)
        axes.append((size, stride, dilation, (before, after), out))
    *fields, outs = zip(*axes, strict=True)
    return g.Sliding(*fields, random.choice(borders)), outs


def over_all_axes(sliding, first, rank):
    def fill(values, one):
        return (one,) * first + values + (one,) * (rank - first - len(values))

    size, stride, dilation = (fill(v, 1) for v in (sliding.size, sliding.stride, sliding.dilation))
    return g.Sliding(size, stride, dilation, fill(sliding.padding, (0, 0)), sliding.border)


def is_image(shape):
    return len(shape) in (3, 4) and shape[0] == 1


def activation(s, x):
    kind = s.random.choice(["none", "relu", "clamp", "leaky", "swish", "unary", "scale"])
    if kind == "relu":
        return s.call("max", x, s.literal(0))
    if kind == "clamp":
        return s.call("max", s.call("min", x, s.literal(0.75), inner=True), s.literal(-0.5))
    if kind == "leaky":
        slope = s.constant((1, *s.shape(x)[1:2])[: len(s.shape(x))], formatted=False)
        negative = s.call("lt", x, s.literal(0), inner=True)
        return s.call("select", negative, s.call("mul", x, slope, inner=True), x)
    if kind == "swish":
        return s.call("mul", x, s.call("sigmoid", x, inner=True))
    if kind == "unary":
        return s.call(s.random.choice(["tanh", "abs", "neg", "sign", "floor", "round", "atan"]), x)
    if kind == "scale":
        x = x if s.tensors[x].format or s.formatted < 1 else s.call("copy", x)
        shape = [s.random.choice([1, 1, n]) for n in s.shape(x)]
        factor = s.constant(shape, formatted=s.random.random() < 0.5)
        return s.call(
            s.random.choice(["mul", "add", "sub", "max"]), *s.random.sample([x, factor], 2)
        )
    return s.call("copy", x)


def convolution(s, x):
    random, shape = s.random, s.shape(x)
    if not is_image(shape):
        return None
    groups = random.choice([n for n in range(1, shape[1] + 1) if shape[1] % n == 0])
    outputs, transposed = random.randint(1, 3), random.random() < 0.3
    sliding, extents = window(
        random, shape[2:], ["constant"] if transposed else BORDERS, transposed
    )
    result = (1, outputs * groups, *extents)
    if math.prod(result) > MAX_ELEMENTS:
        return None
    if transposed:
        weights = s.constant((shape[1], outputs, *sliding.size), axis=random.choice([None, 1]))
    else:
        weights = s.constant(
            (result[1], shape[1] // groups, *sliding.size), axis=random.choice([None, 0])
        )
    y = s.node(
        (g.Deconv if transposed else g.Conv)(sliding, groups), [x, weights], result, inner=True
    )
    bias = s.constant(result[:2], formatted=random.random() < 0.5)
    return activation(s, s.call("add", y, bias, inner=random.random() < 0.6))


def pooling(s, x):
    random, shape = s.random, s.shape(x)
    count = random.randint(1, min(len(shape), 2))
    first = random.choice([len(shape) - count] * 2 + [random.randint(0, len(shape) - count)])
    transposed = random.random() < 0.25
    borders = ["constant"] if transposed else BORDERS
    sliding, extents = window(random, shape[first : first + count], borders, transposed)
    if sliding.border == "ignore" and (max(sliding.dilation) > 1 or min(min(sliding.padding)) < 0):
        return None
    if transposed and random.random() < 0.5:
        sliding = g.Sliding(sliding.size, sliding.size, (1,) * count, ((0, 0),) * count, "constant")
        extents = [n * size for n, size in zip(shape[first:], sliding.size, strict=False)]
    result = (*shape[:first], *extents, *shape[first + count :])
    sliding = over_all_axes(sliding, first, len(shape))
    if math.prod(result) > MAX_ELEMENTS:
        return None
    if transposed:
        return s.node(g.Debox(sliding, random.random() < 0.5), [x], result)
    return s.node(g.Pool(random.choice(["sum", "mean", "max"]), sliding), [x], result)


def upsampling(s, x):
    shape = s.shape(x)
    factor = tuple(s.random.randint(1, 3) for _ in shape[2:])
    result = (*shape[:2], *(n * f for n, f in zip(shape[2:], factor, strict=True)))
    if not is_image(shape) or math.prod(result) > MAX_ELEMENTS:
        return None
    method = s.random.choice(["symmetric", "asymmetric", "aligned"])
    border = s.random.choice([border for border in BORDERS if border != "ignore"])
    return s.node(g.LinearUpsample(factor, method, border), [x], result)


def reduction(s, x):
    shape = s.shape(x)
    axes = tuple(sorted(s.random.sample(range(len(shape)), s.random.randint(1, len(shape)))))
    function = s.random.choice(["sum", "mean", "max", "min", "argmax", "argmin"])
    result = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return s.node(g.Reduce(function, axes), [x], result, inner="arg" in function)


def product(s, x):
    random, shape = s.random, s.shape(x)
    if len(shape) < 2:
        return None
    first, swap_data, swap_weights = (random.random() < 0.5 for _ in range(3))
    depth = shape[-1] if first != swap_data else shape[-2]
    matrix = [depth, random.randint(1, 3)][:: 1 if first != swap_weights else -1]
    weights = s.constant((*(random.choice([1, 1, n]) for n in shape[:-2]), *matrix))
    if first:
        return s.node(g.MatMul(swap_data, swap_weights), [x, weights])
    return s.node(g.MatMul(swap_weights, swap_data), [weights, x])


def movement(s, x):
    random, shape = s.random, s.shape(x)
    options = {"inner": random.random() < 0.6}
    kind = random.choice(["reshape", "transpose", "slice", "pad", "pad", "tile"])
    if kind == "reshape":
        rest, extents = math.prod(shape), [1]
        for _ in range(random.randint(0, 2)):
            extents.append(random.choice([n for n in range(1, rest + 1) if rest % n == 0]))
            rest //= extents[-1]
        return s.node(g.Reshape(), [x], (*extents, rest), **options)
    if kind == "transpose":
        axes = (0, *random.sample(range(1, len(shape)), len(shape) - 1))
        return s.node(g.Transpose(axes), [x], **options)
    if kind == "slice":
        ranges = tuple(
            range(n)[random.randrange(n // 2 + 1) :][:: random.choice([1, 1, 1, 2, -1])]
            for n in shape
        )
        return s.node(g.Slice(ranges), [x], **options)
    if math.prod(shape) * 4 > MAX_ELEMENTS:
        return None
    if kind == "tile":
        return s.node(g.Tile((1, *(random.choice([1, 1, 2]) for _ in shape[1:]))), [x], **options)
    padding = (
        (0, 0),
        *((random.choice([0, 0, 1, -(n > 1)]), random.randint(0, 1)) for n in shape[1:]),
    )
    result = tuple(n + sum(pair) for n, pair in zip(shape, padding, strict=True))
    border = random.choice([border for border in BORDERS if border != "ignore"])
    value = 0.0 if options["inner"] else random.choice([0.0, 0.5])
    return s.node(g.Pad(padding, border, value), [x], result, **options)


def junction(s, x):
    random, shape = s.random, s.shape(x)
    axis, joined = random.randrange(len(shape)), random.random() < 0.4

    def fits(other):
        pairs = list(enumerate(zip(shape, other, strict=False)))
        return len(other) == len(shape) and all(
            m == n or (a == axis if joined else m == 1) for a, (n, m) in pairs
        )

    names = [
        n for n, t in s.tensors.items() if not t.constant and t.format and n != x and fits(t.shape)
    ]
    other = random.choice(names) if names and random.random() < 0.8 else s.input(shape)
    if joined:
        parts = [x, other] + [s.constant(shape)] * (random.random() < 0.2)
        return s.node(g.Concat(axis), random.sample(parts, len(parts)))
    function = random.choice(["add", "add", "sub", "mul", "max", "min"])
    if random.random() < 0.5:
        return s.call(function, other, x)
    return s.call("max", s.call(function, x, other, inner=True), s.literal(0))


STEPS = [
    convolution,
    convolution,
    activation,
    pooling,
    upsampling,
    reduction,
    product,
    movement,
    movement,
    junction,
    junction,
]


def random_case(random, formatted=1.0, steps=STEPS, sketch=Sketch):
    s = sketch(random, formatted)
    x = s.input((1, *(random.randint(1, 5) for _ in range(random.choice([1, 2, 3, 3, 3])))))
    for _ in range(random.randint(1, 5)):
        x = random.choice(steps)(s, x) or x
    if s.tensors[x].format is None:
        x = s.call("copy", x, format=s.fitted(s.reals[x]))
    named = [name for name, tensor in s.tensors.items() if tensor.format and not tensor.constant]
    return s.case(list(dict.fromkeys([x, *random.sample(named, random.randint(0, 1))])))
