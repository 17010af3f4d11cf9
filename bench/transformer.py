"""A keyword transformer with seeded random weights, calibrated on random spectrograms."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from nnef_fpga.flow import quantize
from nnef_fpga.flow.inputs import save_arrays

_FEATURES, _CLASSES, _SAMPLES = 40, 12, 8

_LAYER = """
    all@ = MatMul(x@, w_qkv@)
    q@, k@, v@ = Split<axis = -1, num_outputs = 3>(all@)
    qs@ = Reshape(q@, split)  qh@ = Transpose<perm = [0, 2, 1, 3]>(qs@)
    ks@ = Reshape(k@, split)  kh@ = Transpose<perm = [0, 2, 3, 1]>(ks@)
    vs@ = Reshape(v@, split)  vh@ = Transpose<perm = [0, 2, 1, 3]>(vs@)
    dots@ = MatMul(qh@, kh@)  scores@ = Mul(dots@, scale)  shares@ = Softmax<axis = -1>(scores@)
    mixed@ = MatMul(shares@, vh@)
    tokens@ = Transpose<perm = [0, 2, 1, 3]>(mixed@)  heads@ = Reshape(tokens@, joined)
    out@ = MatMul(heads@, w_out@)  attended@ = Add(out@, b_out@)  first@ = Add(attended@, x@)
    normal@ = LayerNormalization(first@, g_first@, b_first@)
    up@ = MatMul(normal@, w_up@)  wide@ = Add(up@, b_up@)  active@ = Gelu(wide@)
    down@ = MatMul(active@, w_down@)  fed@ = Add(down@, b_down@)  second@ = Add(fed@, normal@)
    x# = LayerNormalization(second@, g_second@, b_second@)
"""


@dataclass(frozen=True)
class Transformer:
    """By default KWT-1 (Berg et al., 2021). The first of the `tokens` is the class token."""

    layers: int = 12
    tokens: int = 99
    width: int = 64
    heads: int = 1
    hidden: int = 256

    def write(self, folder: Path) -> None:
        """As a quantized NNEF folder, with two real inputs in `input.npz`."""
        random = np.random.default_rng(0)
        samples = random.normal(size=(_SAMPLES, self.tokens - 1, _FEATURES))
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(self.model(random), path := Path(scratch) / "transformer.onnx")
            quantize(path, samples, folder, bits=8)
        save_arrays(folder / "input.npz", {"features": samples[:2]})

    def model(self, random: np.random.Generator) -> onnx.ModelProto:
        body = "".join(
            _LAYER.replace("@", str(n)).replace("#", str(n + 1)) for n in range(self.layers)
        )
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 20]>
            transformer (float[1, {self.tokens - 1}, {_FEATURES}] features)
                => (float[1, {_CLASSES}] logits) {{
                product = MatMul(features, w_in)  patches = Add(product, b_in)
                sequence = Concat<axis = 1>(class_token, patches)  x0 = Add(sequence, positions)
                {body}
                summary = Gather<axis = 1>(x{self.layers}, zero)
                logits = Gemm(summary, w_head, b_head)
            }}""")
        for name, array in self._constants(random).items():
            single = array.astype(np.float32) if array.dtype == np.float64 else array
            model.graph.initializer.append(numpy_helper.from_array(single, name))
        return model

    def _constants(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        width, depth = self.width, self.width // self.heads
        found = {
            "split": np.array([1, self.tokens, self.heads, depth]),
            "joined": np.array([1, self.tokens, width]),
            "scale": np.array(depth**-0.5),
            "zero": np.array(0),
            "class_token": random.normal(size=(1, 1, width)),
            "positions": random.normal(0, 0.5, (1, self.tokens, width)),
        }
        dense = {"in": (_FEATURES, width), "head": (width, _CLASSES)}
        for n in range(self.layers):
            found[f"w_qkv{n}"] = random.normal(0, width**-0.5, (width, 3 * width))
            dense |= {f"out{n}": (width, width), f"up{n}": (width, self.hidden)}
            dense[f"down{n}"] = self.hidden, width
            for name in (f"first{n}", f"second{n}"):
                found[f"g_{name}"] = random.uniform(0.7, 1.3, width)
                found[f"b_{name}"] = random.normal(0, 0.1, width)
        for name, (inputs, outputs) in dense.items():
            found[f"w_{name}"] = random.normal(0, inputs**-0.5, (inputs, outputs))
            found[f"b_{name}"] = random.normal(0, 0.1, outputs)
        return found
