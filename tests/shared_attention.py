"""Random attention layers as integer networks, and engines that can run them."""

from fractions import Fraction

import numpy as np
from random_layers import pick, upto
from shared_networks import CODES, Sketch

from nnef_fpga.quant import network as net


def draw_softmax(rng, x, output):
    steps = np.arange(x.high - x.low + 1)
    top = 2 ** pick(rng, [14, 22]) - 1
    powers = np.round(top * np.exp(-steps * rng.uniform(1, 20) / len(steps))).astype(np.int64)
    gain = (output.high - output.low + 1) * pick(rng, [1, Fraction(rng.uniform(1, x.channels))])
    return net.Softmax((x,), output, powers, Fraction(gain), output.low + pick(rng, [0, 0, 2]))


def draw_attention(rng, most_tokens=35):
    """A network, and one frame `[1, height, width, channels]` of each of its streams, by name."""
    tokens, heads, depth = (
        upto(rng, most_tokens),
        pick(rng, [1, 1, 2, 3]),
        pick(rng, [16, upto(rng, 20)]),
    )
    s = Sketch(rng, 1, tokens, upto(rng, 12), pick(rng, CODES))
    frame = pick(rng, [{"height": tokens, "width": heads}, {"width": tokens * heads}])

    def by_head():
        start = pick(rng, [0, 3, 16])
        x = s.filter(s.input, start + heads * depth + 2)
        indices = start + np.arange(heads * depth)
        x = s.add(net.SelectChannels((x,), s.like(x, channels=len(indices)), indices))
        if heads == 1:
            return x
        return s.add(net.Reshape((x,), s.like(x, channels=depth, **frame)))

    def product(first, second, channels, transposed):
        zeros = tuple(int(pick(rng, [0, x.low, s.codes(x, ())])) for x in (first, second))
        output = s.recoded(first, channels=channels)
        return s.rounded(net.MatMul((first, second), output, heads, transposed, zeros, None))

    queries = by_head()
    scores = product(queries, pick(rng, [queries, by_head()]), tokens, True)
    if rng.random() < 0.3:
        mask = s.codes(scores, (scores.height, scores.width, tokens))
        scores = s.sum(scores, s.add(net.Constant((), s.like(scores), mask)))
    shares = s.add(draw_softmax(rng, scores, s.recoded(scores)))
    first = s.sum(shares, scores) if rng.random() < 0.2 else shares
    mixed = product(first, by_head(), depth, False)
    if rng.random() < 0.5:
        total = s.rounded(net.ChannelReduce((mixed,), s.recoded(mixed, channels=1), "sum", None))
        spread = s.like(total, channels=depth)
        pair = mixed, s.add(net.SelectChannels((total,), spread, np.zeros(depth, np.int64)))
        scaled = net.Multiply(pair, s.recoded(mixed), s.codes(mixed, (2, depth)) // 2, None)
        mixed = s.sum(s.rounded(scaled), spread)
    return s.network(*dict.fromkeys([mixed, pick(rng, [mixed, scores, shares])])), s.frames
