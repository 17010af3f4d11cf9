"""Small ONNX models with attention or a normalization, in the spellings of several exporters."""

import numpy as np
from onnx_text import save

_CENTRED = "m = ReduceMean<axes = [-1]>(h) d = Sub(h, m)"
_AFFINE = "s = Mul(u, gamma) n = Add(s, beta)"

# Each takes `h` to `n`, and has its opset.
NORMALIZATIONS = {
    "operator": (17, "n = LayerNormalization(h, gamma, beta)"),
    "pytorch": (
        13,
        f"{_CENTRED} q = Pow(d, two) v = ReduceMean<axes = [-1]>(q) e = Add(v, epsilon) "
        f"r = Sqrt(e) u = Div(d, r) {_AFFINE}",
    ),
    "keras": (
        13,
        f"{_CENTRED} q = Mul(d, d) v = ReduceMean<axes = [-1]>(q) e = Add(v, epsilon) r = Sqrt(e) "
        "i = Reciprocal(r) k = Mul(i, gamma) a = Mul(h, k) b = Mul(m, k) c = Sub(beta, b) "
        "n = Add(a, c)",
    ),
    "keras-negated": (
        13,
        f"{_CENTRED} q = Mul(d, d) v = ReduceMean<axes = [-1]>(q) e = Add(v, epsilon) r = Sqrt(e) "
        "i = Reciprocal(r) k = Mul(i, gamma) a = Mul(h, k) o = Neg(m) b = Mul(o, k) "
        "c = Add(b, beta) n = Add(a, c)",
    ),
    "flax": (
        13,
        f"{_CENTRED} q = Mul(h, h) mq = ReduceMean<axes = [-1]>(q) qm = Mul(m, m) w = Sub(mq, qm) "
        "v = Relu(w) e = Add(v, epsilon) r = Sqrt(e) i = Reciprocal(r) k = Mul(i, gamma) "
        "a = Mul(d, k) n = Add(a, beta)",
    ),
    "skip": (17, "n = com.microsoft.SkipLayerNormalization(h, x, gamma, beta, beta)"),
    "rms": (23, "n = RMSNormalization(h, gamma)"),
    "rms-simplified": (17, "n = SimplifiedLayerNormalization(h, gamma)"),
    "rms-skip": (17, "n = com.microsoft.SkipSimplifiedLayerNormalization(h, x, gamma, beta)"),
    "rms-llama": (
        13,
        "q = Pow(h, two) v = ReduceMean<axes = [-1]>(q) e = Add(v, epsilon) r = Sqrt(e) "
        "i = Div(one, r) u = Mul(h, i) n = Mul(gamma, u)",
    ),
    "instance": (
        13,
        "t = Transpose<perm = [0, 2, 1]>(h) u = InstanceNormalization(t, gamma, beta) "
        "n = Transpose<perm = [0, 2, 1]>(u)",
    ),
    "group": (
        21,
        "t = Transpose<perm = [0, 2, 1]>(h) u = GroupNormalization<num_groups = 2>(t, gamma, beta) "
        "n = Transpose<perm = [0, 2, 1]>(u)",
    ),
}

_SCORES = (
    "qh = Reshape(q, split) kh = Reshape(k, split) vh = Reshape(v, split) "
    "qt = Transpose<perm = [0, 2, 1, 3]>(qh) kt = Transpose<perm = [0, 2, 3, 1]>(kh) "
    "vt = Transpose<perm = [0, 2, 1, 3]>(vh) raw = MatMul(qt, kt) s = Div(raw, two) "
)
_VALUES = (
    " p = Softmax<axis = -1>(z) o = MatMul(p, vt) ot = Transpose<perm = [0, 2, 1, 3]>(o) "
    "n = Reshape(ot, joined)"
)
_HEADS = "q_num_heads = 2, kv_num_heads = 2"

# Each takes `q`, `k` and `v` to `n`. `present` is an input of 0 and 1 a token.
ATTENTIONS = {
    "plain": (13, f"{_SCORES} z = Identity(s) {_VALUES}"),
    "added-infinity": (13, f"{_SCORES} z = Add(s, infinities) {_VALUES}"),
    "added-before-scale": (13, f"{_SCORES} a = Add(raw, huge) z = Div(a, two) {_VALUES}"),
    "chosen-infinity": (13, f"{_SCORES} z = Where(causal, s, infinity) {_VALUES}"),
    "padding-added": (
        13,
        f"{_SCORES} row = Reshape(present, keys) gone = Sub(one, row) mask = Mul(gone, least) "
        f"z = Add(s, mask) {_VALUES}",
    ),
    "padding-chosen": (
        13,
        f"{_SCORES} row = Reshape(present, keys) gone = Equal(row, zero) "
        f"z = Where(gone, infinity, s) {_VALUES}",
    ),
    "spelled-softmax": (
        13,
        f"{_SCORES} z = Add(s, huge) top = ReduceMax<axes = [-1]>(z) d = Sub(z, top) e = Exp(d) "
        "total = ReduceSum(e, last)" + _VALUES.replace("Softmax<axis = -1>(z)", "Div(e, total)"),
    ),
    "over-queries": (13, _SCORES + " z = Identity(s) " + _VALUES.replace("-1", "2")),
    "operator": (23, f"n = Attention<{_HEADS}, is_causal = 1>(q, k, v)"),
    "operator-padding": (
        23,
        "row = Reshape(present, keys) all = Expand(row, square) mask = Cast<to = 9>(all) "
        f"n = Attention<{_HEADS}>(q, k, v, mask)",
    ),
    "rotary": (
        23,
        "qr = RotaryEmbedding<num_heads = 2>(q, cos, sin) "
        f"kr = RotaryEmbedding<num_heads = 2>(k, cos, sin) n = Attention<{_HEADS}>(qr, kr, v)",
    ),
    "einsum": (
        13,
        "qh = Reshape(q, split) kh = Reshape(k, split) vh = Reshape(v, split) "
        'raw = Einsum<equation = "aecd,abcd->acbe">(kh, qh) z = Div(raw, two) '
        'p = Softmax<axis = -1>(z) o = Einsum<equation = "acbe,aecd->abcd">(p, vh) '
        "n = Reshape(o, joined)",
    ),
    "of-channels": (
        13,
        "qt = Transpose<perm = [0, 2, 1]>(q) raw = MatMul(qt, k) z = Div(raw, two) "
        "p = Softmax<axis = -1>(z) vt = Transpose<perm = [0, 2, 1]>(v) o = MatMul(p, vt) "
        "n = Transpose<perm = [0, 2, 1]>(o)",
    ),
}


def write(folder, rng, opset, body, *, tokens=6, width=8):
    """`body` between dense layers. Gives the model's path, and samples for each input."""
    causal = np.tril(np.ones((tokens, tokens), bool))
    angles = np.arange(tokens)[None, :, None] * 0.3 ** np.arange(width // 4)
    constants = {
        **{f"w{name}": rng.normal(0, width**-0.5, (width, width)) for name in "hqkvy"},
        **{"gamma": rng.uniform(0.5, 1.5, width), "beta": rng.normal(0, 0.2, width)},
        **{"zero": 0.0, "one": 1.0, "two": 2.0, "epsilon": 1e-5, "infinity": -np.inf},
        **{"least": float(np.finfo(np.float32).min), "causal": causal},
        **{"infinities": np.where(causal, 0, -np.inf), "huge": np.where(causal, 0, -1e9)},
        **{"split": [1, tokens, 2, width // 2], "joined": [1, tokens, width]},
        **{"keys": [1, 1, 1, tokens], "square": [1, 1, tokens, tokens], "last": [-1]},
        **{"cos": np.cos(angles), "sin": np.sin(angles)},
    }
    names = "qkv" if "(q" in body and "(h" not in body else "h"
    samples = {"x": rng.normal(0, 1, (48, tokens, width))}
    inputs = f"float[1, {tokens}, {width}] x"
    if "present" in body:
        inputs += f", float[1, {tokens}] present"
        samples["present"] = (np.arange(tokens) < rng.integers(1, tokens + 1, (48, 1))) * 1.0
    dense = " ".join(f"{name} = MatMul(x, w{name})" for name in names)
    text = f"g ({inputs}) => (float[1, {tokens}, {width}] y) {{ {dense} {body} y = MatMul(n, wy) }}"
    used = {name: value for name, value in constants.items() if name in text}
    return save(folder, text, opset, **used), {k: x.astype(np.float32) for k, x in samples.items()}
