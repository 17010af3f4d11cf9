"""Each operator in float, against LiteRT's reference kernels."""

import numpy as np
import pytest
from tflite_files import Net, litert, schema

from nnef_fpga.flow import nnef, readers
from nnef_fpga.flow.readers.tflite import OPERATORS
from nnef_fpga.quant import real

RNG = np.random.default_rng(0)
IMAGE = (1, 6, 8, 4)
X = object()
"""Stands for the model's input among a case's operands."""
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6, TANH = (getattr(schema.ActivationFunctionType, n) for n in ("RELU", "RELU6", "TANH"))
CASES = []


def reals(*shape):
    return RNG.normal(size=shape).astype("f4")


def scalar(value):
    return np.int32(value)


def case(kind, *operands, shape=IMAGE, results=1, dtype="f4", positive=False, **settings):
    def make(net):
        x = net.input(shape)
        x = net.op("EXP", [x]) if positive else x
        outputs = [net.tensor(dtype=dtype) for _ in range(results)]
        net.op(kind, [x if each is X else each for each in operands or [X]], outputs, **settings)

    CASES.append(pytest.param(make, id=kind))


def network(make):
    CASES.append(pytest.param(make, id=make.__name__))
    return make


for kind in (
    "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG_SOFTMAX", "LOGISTIC", "NEG",
    "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH",
    "ZEROS_LIKE",
):  # fmt: skip
    case(kind)
for kind in ("LOG", "SQRT", "RSQRT"):
    case(kind, positive=True)
case("POW", X, np.float32([1.5]), positive=True)
for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
    case(kind, X, reals(4))
for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(kind, X, reals(8, 1), dtype="?")
for kind in ("Add", "Sub", "Mul", "Div"):
    case(kind.upper(), reals(6, 1, 4), X, options=kind, fusedActivationFunction=RELU6)
for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
    case(kind, X, [1, -2, 1], options="Reducer", keepDims=kind == "SUM")
case("ADD_N", X, X, reals(*IMAGE))
case("ARG_MAX", X, [3], dtype="i4", options="ArgMax", outputType=schema.TensorType.INT32)
case("ARG_MIN", X, [-3], dtype="i8", options="ArgMin", outputType=schema.TensorType.INT64)
case("CAST", dtype="i4")
case("CAST", dtype="?")
case("CUMSUM", X, scalar(2), options="Cumsum")
case("CUMSUM", X, scalar(-1), options="Cumsum", exclusive=True, reverse=True)
case("FAKE_QUANT", options="FakeQuant", min=-0.7, max=1.3, numBits=5)
case("GELU", options="Gelu")
case("GELU", options="Gelu", approximate=True)
case("L2_NORMALIZATION", options="L2Norm")
case("LEAKY_RELU", options="LeakyRelu", alpha=0.2)
case(
    "LOCAL_RESPONSE_NORMALIZATION",
    options="LocalResponseNormalization",
    radius=1,
    bias=2.0,
    alpha=0.3,
    beta=0.75,
)
case("PRELU", X, reals(1, 1, 4))
case("SOFTMAX", options="Softmax", beta=0.5)

STRIDES = {"strideH": 2, "strideW": 3}
DILATED = {"strideH": 1, "strideW": 1, "dilationHFactor": 2, "dilationWFactor": 3}
for padding in (SAME, VALID):
    for window in (STRIDES, DILATED):
        given = {"padding": padding, "fusedActivationFunction": RELU, **window}
        case("CONV_2D", X, reals(5, 3, 2, 4), reals(5), options="Conv2D", **given)
        case(
            "DEPTHWISE_CONV_2D",
            X,
            reals(1, 3, 2, 8),
            reals(8),
            options="DepthwiseConv2D",
            depthMultiplier=2,
            **given,
        )
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        case(kind, options="Pool2D", padding=padding, filterHeight=3, filterWidth=4, **STRIDES)
case("CONV_2D", X, reals(6, 1, 1, 2), reals(6), options="Conv2D", **STRIDES)
case("CONV_2D", X, reals(2, 3, 3, 4), reals(2), shape=(3, 5, 4, 4), options="Conv2D", **DILATED)
case(
    "CONV_3D",
    X,
    reals(2, 3, 1, 2, 3),
    reals(3),
    shape=(1, 4, 5, 3, 2),
    options="Conv3D",
    strideD=2,
    **STRIDES,
)
for padding, extents in ((SAME, (12, 24)), (SAME, (11, 22)), (VALID, (13, 25))):
    case(
        "TRANSPOSE_CONV",
        [1, *extents, 3],
        reals(3, 3, 4, 4),
        X,
        reals(3),
        options="TransposeConv",
        padding=padding,
        **STRIDES,
    )
case(
    "FULLY_CONNECTED",
    X,
    reals(5, 192),
    reals(5),
    options="FullyConnected",
    fusedActivationFunction=RELU,
)
case("FULLY_CONNECTED", X, reals(5, 4), -1, options="FullyConnected", keepNumDims=True)
case("BATCH_MATMUL", X, reals(6, 3, 4), options="BatchMatMul", adjY=True)
case("BATCH_MATMUL", reals(8, 2), X, options="BatchMatMul", adjX=True)
for size in ([12, 16], [11, 29], [4, 3], [6, 1]):
    for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
        case("RESIZE_BILINEAR", X, size, options="ResizeBilinear", **mode)
        case("RESIZE_NEAREST_NEIGHBOR", X, size, options="ResizeNearestNeighbor", **mode)

PADDING = [[0, 0], [1, 2], [3, 0], [0, 1]]
case("BATCH_TO_SPACE_ND", X, [2, 3], [[1, 0], [0, 2]], shape=(6, 2, 3, 2))
case("BROADCAST_TO", X, [2, 3, 4], shape=(1, 4))
case("CONCATENATION", X, reals(1, 6, 2, 4), X, options="Concatenation", axis=-2)
case("DEPTH_TO_SPACE", shape=(1, 2, 3, 8), options="DepthToSpace", blockSize=2)
case("DYNAMIC_UPDATE_SLICE", X, reals(1, 2, 3, 4), [0, 1, 7, 0])
case("EMBEDDING_LOOKUP", [2, 0], X, shape=(3, 4))
case("EXPAND_DIMS", X, scalar(-2))
case("GATHER", X, [[0, 2, 4], [5, 5, 1]], options="Gather", axis=1)
case("GATHER_ND", X, [[0, 3], [0, 1]])
case("MIRROR_PAD", X, PADDING, options="MirrorPad", mode=0)
case("MIRROR_PAD", X, PADDING, options="MirrorPad", mode=1)
case("PACK", X, X, options="Pack", valuesCount=2, axis=2)
case("PAD", X, PADDING)
case("PADV2", X, PADDING, np.float32([-2]))
case("RESHAPE", X, [3, -1])
case("RESHAPE", options="Reshape", newShape=[-1, 2])
case("REVERSE_V2", X, [2])
case("SLICE", X, [0, 1, 2, 0], [1, -1, 3, 2])
case("SPACE_TO_BATCH_ND", X, [2, 3], [[1, 1], [0, 1]])
case("SPACE_TO_DEPTH", options="SpaceToDepth", blockSize=2)
case("SPLIT", scalar(1), X, results=3, options="Split", numSplits=3)
case("SPLIT_V", X, [1, -1, 2], scalar(2), results=3, options="SplitV", numSplits=3)
case("SQUEEZE", shape=(1, 3, 1, 2), options="Squeeze")
case("SQUEEZE", shape=(1, 3, 1, 2), options="Squeeze", squeezeDims=[-2])
for masks in ({}, {"beginMask": 2, "endMask": 4}, {"shrinkAxisMask": 3}, {"newAxisMask": 1}):
    case("STRIDED_SLICE", X, [0, -2, 6], [1, 6, 1], [1, 1, -2], options="StridedSlice", **masks)
case("STRIDED_SLICE", X, [0, 1], [0, 3], [1, 1], options="StridedSlice", ellipsisMask=1)
case("TILE", X, [1, 2, 1, 3])
case("TRANSPOSE", X, [0, 3, 1, 2])
case("UNPACK", results=4, options="Unpack", num=4, axis=3)


@network
def logic(net):
    x = net.input((3, 4))

    def truth(kind, *inputs, **settings):
        return net.op(kind, inputs, [net.tensor(dtype="?")], **settings)

    above, below = truth("GREATER", x, np.float32([-1])), truth("LESS", x, np.float32([1]))
    mask = truth("LOGICAL_OR", truth("LOGICAL_AND", above, below), truth("LOGICAL_NOT", above))
    rows = truth("REDUCE_ALL", mask, [1], options="Reducer")
    columns = truth("REDUCE_ANY", truth("LOGICAL_NOT", mask), [0], options="Reducer")
    net.op("SELECT_V2", [columns, net.op("SELECT", [rows, x, reals(3, 4)]), np.float32([7])])


@network
def computed_shapes(net):
    x = net.input(IMAGE)

    def whole(kind, *inputs, **settings):
        return net.op(kind, inputs, [net.tensor(dtype="i4")], **settings)

    shape = whole("SHAPE", x, options="Shape", outType=schema.TensorType.INT32)
    axes = whole("RANGE", scalar(1), whole("RANK", x), scalar(1))
    count = whole("REDUCE_PROD", whole("GATHER", shape, axes), [0], options="Reducer")
    rows = whole("DIV", count, scalar(47), options="Div")
    flat = net.op("RESHAPE", [x, whole("PACK", rows, scalar(-1), options="Pack", valuesCount=2)])
    filled = net.op("FILL", [whole("BROADCAST_ARGS", [4, 1], [48]), np.float32(2)])
    net.op("MUL", [flat, filled], options="Mul")


@network
def one_hot(net):
    x, best = net.input((3, 4)), net.tensor(dtype="i4")
    net.op("ARG_MAX", [x, [1]], [best], "ArgMax", outputType=schema.TensorType.INT32)
    net.op("ONE_HOT", [best, scalar(4), np.float32(5), np.float32(-1)], None, "OneHot", axis=0)


@network
def float16_weights(net):
    weights = net.op("DEQUANTIZE", [reals(3, 4).astype("f2")])
    net.op("FULLY_CONNECTED", [net.input((1, 4)), weights, -1], options="FullyConnected")


@network
def sparse_weights(net):
    """The matrix has two rows of three blocks, each of 1 x 2 items."""

    def level(size=0, segments=None, indices=None):
        if size:
            return schema.DimensionMetadataT(format=0, denseSize=size)
        kind, vector = schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT
        return schema.DimensionMetadataT(1, 0, kind, vector(segments), kind, vector(indices))

    levels = [level(2), level(0, [0, 2, 3], [0, 2, 1]), level(2)]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    weights = net.op("DENSIFY", [net.constant(reals(6), shape=(2, 6), sparsity=sparsity)])
    net.op("FULLY_CONNECTED", [net.input((1, 6)), weights, -1], options="FullyConnected")


@network
def quantized_and_back(net):
    codes = net.op("QUANTIZE", [net.input(IMAGE)], [net.tensor(IMAGE, "i1", 0.01, 5)])
    net.op("DEQUANTIZE", [codes])


@network
def composite(net):
    body = Net(net.model)
    body.op("TANH", [body.op("ADD", [body.input((1, 4)), reals(4)], options="Add")])
    settings = {"name": "f", "decompositionSubgraphIndex": body.index, "compositeAttributes": [0]}
    net.op("STABLEHLO_COMPOSITE", [net.input((1, 4))], None, "StableHLOComposite", **settings)


@network
def branch(net):
    yes, no = Net(net.model), Net(net.model)
    yes.op("NEG", [yes.input((1, 4))])
    no.op("EXP", [no.input((1, 4))])
    settings = {"thenSubgraphIndex": yes.index, "elseSubgraphIndex": no.index}
    net.op("IF", [np.array([False]), net.input((1, 4))], None, "If", **settings)


@network
def loop(net):
    test, body = Net(net.model), Net(net.model)
    count, _ = test.input((), "i4"), test.input((1, 4))
    test.op("LESS", [count, scalar(3)], [test.tensor(dtype="?")])
    count, x = body.input((), "i4"), body.input((1, 4))
    count = body.op("ADD", [count, scalar(1)], [body.tensor(dtype="i4")], "Add")
    body.graph.outputs = [count, body.op("SIN", [x])]
    results = [net.tensor(dtype="i4"), net.tensor((1, 4))]
    settings = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    net.op("WHILE", [scalar(0), net.input((1, 4))], results, "While", **settings)
    net.graph.outputs = results[1:]


@network
def variables(net):
    def handle(net):
        return net.op("VAR_HANDLE", [], [net.tensor(dtype="RESOURCE")], "VarHandle", sharedName="v")

    start = Net(net.model)
    start.op("ASSIGN_VARIABLE", [handle(start), reals(1, 4)], [])
    start.graph.outputs = []
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    x, variable = net.input((1, 4)), handle(net)
    total = net.op(
        "ADD", [x, net.op("READ_VARIABLE", [variable], [net.tensor((1, 4))])], None, "Add"
    )
    net.op("ASSIGN_VARIABLE", [variable, total], [])
    net.op("NEG", [net.op("READ_VARIABLE", [variable], [net.tensor((1, 4))])])


def recurrent(kind, shape, operands, **settings):
    """In `operands`, a tuple is the shape of a state."""

    def make(net):
        states = (net.tensor(x, isVariable=True) if type(x) is tuple else x for x in operands)
        net.op(kind, [net.input(shape), *states], **settings)

    CASES.append(pytest.param(make, id=kind))


def lstm(coupled=False, peepholes=False, projection=False):
    hidden = 2 if projection else 3
    gates = [[reals(*shape) for _ in range(4)] for shape in ((3, 4), (3, hidden), (3,))]
    looks = [reals(3) if peepholes else -1 for _ in range(3)]
    for operands in (*gates, looks) if coupled else ():
        operands[0] = -1
    last = [reals(2, 3), reals(2)] if projection else [-1, -1]
    return [*gates[0], *gates[1], *looks, *gates[2], *last, (1, hidden), (1, 3)]


RNN = [reals(3, 4), reals(3, 3), reals(3), (1, 3)]
SEQUENCE = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": TANH}
recurrent("RNN", (1, 4), RNN, options="RNN", fusedActivationFunction=TANH)
recurrent(
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    (5, 1, 4),
    RNN,
    options="SequenceRNN",
    timeMajor=True,
    fusedActivationFunction=RELU6,
)
recurrent(
    "SVDF",
    (1, 4),
    [reals(6, 4), reals(6, 3), reals(3), (1, 18)],
    options="SVDF",
    rank=2,
    fusedActivationFunction=RELU,
)
recurrent("LSTM", (1, 4), lstm(peepholes=True), options="LSTM", fusedActivationFunction=TANH)
recurrent("UNIDIRECTIONAL_SEQUENCE_LSTM", (1, 5, 4), lstm(), cellClip=0.7, **SEQUENCE)
recurrent(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    (5, 1, 4),
    lstm(True, True, True),
    projClip=0.9,
    timeMajor=True,
    **SEQUENCE,
)
recurrent(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    (1, 3, 4),
    [*lstm(peepholes=True), *(reals(3) for _ in range(4))],
    **SEQUENCE,
)
recurrent(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    (1, 5, 4),
    [*RNN, reals(2, 4), reals(2, 2), reals(2), (1, 2), -1, -1, -1],
    options="BidirectionalSequenceRNN",
    mergeOutputs=True,
    fusedActivationFunction=TANH,
)
recurrent(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    (5, 1, 4),
    [*lstm()[:-2], *lstm(peepholes=True)[:-2], *[(1, 3)] * 4, *[-1] * 9],
    options="BidirectionalSequenceLSTM",
    mergeOutputs=True,
    fusedActivationFunction=TANH,
)


@pytest.mark.parametrize("make", CASES)
def test_an_operator_means_what_litert_computes_also_once_it_is_stored(tmp_path, make):
    make(net := Net())
    path = net.save(tmp_path)
    graph = readers.read(path)
    (name,) = graph.inputs
    inputs = {
        name: np.random.default_rng(1).normal(0, 2, (4, *graph.tensors[name].shape)).astype("f4")
    }
    expected = litert(path, inputs)
    if any(node.spelling == "LOCAL_RESPONSE_NORMALIZATION" for node in graph.nodes):
        # The reference kernel's window lacks its last channel. The usual one is TensorFlow's.
        expected = litert(path, inputs, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    found = real.evaluate(graph, inputs)
    stored = real.evaluate(nnef.read_files(nnef.write_files(graph)), inputs)
    assert list(found) == list(stored) == list(expected)
    for output, values in found.items():
        assert np.array_equal(values, stored[output])
        assert values.shape[1:] == expected[output].shape[1:]
        values = np.broadcast_to(values, expected[output].shape)
        np.testing.assert_allclose(values, expected[output], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make", CASES)
def test_khronos_reads_what_is_written_of_an_operator(tmp_path, make):
    khronos = pytest.importorskip("nnef")
    make(net := Net())
    graph, files = readers.stored(net.save(tmp_path))
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    loaded = khronos.load_graph(str(tmp_path))
    khronos.infer_shapes(loaded)
    shapes = [tuple(loaded.tensors[name].shape) for name in loaded.outputs]
    assert shapes == [graph.tensors[name].shape for name in graph.outputs]


def test_every_operator_has_a_case():
    names = {number: name for name, number in vars(schema.BuiltinOperator).items()}
    tested = set()
    for each in CASES:
        each.values[0](net := Net())
        tested |= {names[code.builtinCode] for code in net.model.operatorCodes}
    assert tested == set(OPERATORS)
