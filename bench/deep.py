"""The deep networks that AMD's DPU is measured on, with seeded weights.

python -m bench.deep NAME FOLDER [--seed N]
"""

import argparse
from dataclasses import replace
from pathlib import Path

from bench.seeded import Builder, Seeded, Tensor

_INVERTED_RESIDUALS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""MobileNetV2's stages: expansion, channels, blocks, and the first block's stride."""


def _mobilenet_v2(net: Builder) -> list[Tensor]:
    x = net.conv(net.image, 32, 3, stride=2, activation="relu6")
    for expansion, channels, blocks, first_stride in _INVERTED_RESIDUALS:
        for block in range(blocks):
            y = net.conv(x, x.channels * expansion, 1, activation="relu6") if expansion > 1 else x
            stride = 1 if block else first_stride
            y = net.conv(y, y.channels, 3, stride=stride, depthwise=True, activation="relu6")
            y = net.conv(y, channels, 1, activation=None)
            x = net.add(x, y) if block else y
    return [net.classify(net.conv(x, 1280, 1, activation="relu6"), 1000)]


def _resnet(net: Builder, stages: tuple[int, ...], *, bottleneck: bool) -> list[Tensor]:
    x = net.max_pool(net.conv(net.image, 64, 7, stride=2), 3, 2, (1, 1))
    for stage, blocks in enumerate(stages):
        width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            if bottleneck:  # Version 1.5: the stride is the 3x3 convolution's.
                y = net.conv(net.conv(x, width, 1), width, 3, stride=stride)
                y = net.conv(y, 4 * width, 1, activation=None)
            else:
                y = net.conv(net.conv(x, width, 3, stride=stride), width, 3, activation=None)
            if y.values.shape != x.values.shape:
                x = net.conv(x, y.channels, 1, stride=stride, activation=None)
            x = net.add(x, y, "relu")
    return [net.classify(x, 1000)]


def _yolov3_tiny(net: Builder) -> list[Tensor]:
    def conv(x: Tensor, channels: int, size: int = 3) -> Tensor:
        return net.conv(x, channels, size, activation="leaky")

    x = net.image
    for channels in (16, 32, 64, 128, 256):
        fine = conv(x, channels)
        x = net.max_pool(fine, 2, 2)
    coarse = conv(conv(net.max_pool(conv(x, 512), 2, 1, (0, 1)), 1024), 256, 1)
    first = net.conv(conv(coarse, 512), 255, 1, activation=None)
    joined = net.concat(net.upsample(conv(coarse, 128, 1)), fine)
    return [first, net.conv(conv(joined, 256), 255, 1, activation=None)]


def _chain(net: Builder) -> list[Tensor]:
    x = net.image
    for _ in range(200):
        x = net.conv(x, 32, 3)
    return [x]


NETWORKS = {
    "mobilenet-v2": Seeded((3, 224, 224), _mobilenet_v2),
    "resnet-18": Seeded((3, 224, 224), lambda net: _resnet(net, (2, 2, 2, 2), bottleneck=False)),
    "resnet-50": Seeded((3, 224, 224), lambda net: _resnet(net, (3, 4, 6, 3), bottleneck=True)),
    "yolov3-tiny": Seeded((3, 416, 416), _yolov3_tiny),
    "chain-200": Seeded((32, 16, 16), _chain),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.deep", description="Writes a network.")
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    replace(NETWORKS[given.name], seed=given.seed).write(given.folder)
