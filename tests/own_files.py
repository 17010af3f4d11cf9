"""Stand-ins for the model and the photograph of the README. Usage: python own_files.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut
from tflite_files import Net


def write(folder):
    random, net = np.random.default_rng(0), Net()

    def layer(kind, source, weights, shape, **settings):
        codes = net.constant(random.integers(-127, 128, weights, np.int8), scale=0.004)
        result = net.tensor(shape, "i1", scale=0.03, zero=-20)
        return net.op(kind, [source, codes, -1], [result], **settings)

    image = net.input((1, 8, 8, 3), "i1", scale=1 / 255, zero=-128, name="image")
    steps = {"strideW": 2, "strideH": 2, "dilationWFactor": 1, "dilationHFactor": 1}
    features = layer("CONV_2D", image, (4, 3, 3, 3), (1, 4, 4, 4), options="Conv2D", **steps)
    layer("FULLY_CONNECTED", features, (5, 64), (1, 5), options="FullyConnected")
    net.save(folder)
    Image.fromarray(astronaut()).save(folder / "photo.jpg")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
