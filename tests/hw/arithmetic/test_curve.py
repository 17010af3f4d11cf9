"""Wide tables as curves: exact at every entry, and in a small part of the memory."""

import numpy as np
import pytest
from block_bench import check_circuit
from scipy.special import erf, expit

from nnef_fpga.hw.arithmetic import parabolas
from nnef_fpga.hw.pipelines.table import TableCircuit
from nnef_fpga.hw.plan import Fold
from nnef_fpga.quant import network as net

# From -1..1 to about -1..1.
FUNCTIONS = {
    "tanh": lambda x: np.tanh(8 * x),
    "sigmoid": lambda x: 2.1 * expit(10 * x) - 1,
    "gelu": lambda x: x * (1 + erf(4 * x)) - 0.9,
    "rsqrt": lambda x: 2 * (1 + 30000 * (x + 1)) ** -0.5 - 1,
}


def entries(name, bits, count):
    half = 1 << (bits - 1)
    reals = FUNCTIONS[name](np.linspace(-1, 1, count))
    return np.floor(reals * half + 0.5).clip(-half, half - 1).astype(np.int64)


def circuit_of(rows, low, bits, channels=3):
    x = net.Stream("x", 2, 9, channels, low, low + len(rows[0]) - 1)
    y = net.Stream("y", 2, 9, channels, -1 << (bits - 1), (1 << (bits - 1)) - 1)
    return TableCircuit(net.Table((x,), y, np.array(rows)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_pieces_give_every_entry(name):
    table = entries(name, 16, 1 << 16)
    found = parabolas.fit(table, 8, 1024)
    block, within = np.divmod(np.arange(len(table)), 256)
    piece, place = np.divmod(within << found.halvings[block], 256)
    coefficients = found.coefficients[found.first_pieces[block] + piece]
    assert (parabolas.evaluate(coefficients, place[:, None] - 128, 8)[:, 0] == table).all()


@pytest.mark.parametrize(
    ("name", "low", "style", "storage"),
    [
        ("tanh", -32768, "dsp", "bram"),
        ("sigmoid", -32767, "lut", "lut"),
        ("gelu", -1000, "lut", "bram"),
        ("rsqrt", 0, "dsp", "lut"),
    ],
)
def test_a_curve_of_16_bits_equals_the_reference(name, low, style, storage):
    circuit = circuit_of([entries(name, 16, 65535)], low, 16)
    fold = Fold(table="curve", requantizer=style, weights=storage)
    assert fold.model_copy(update={"requantizer": "dsp", "weights": "lut"}) in circuit.folds(100)
    assert circuit.resources(fold).bram36 <= 2 and circuit.resources(fold).lut < 1500
    check_circuit(circuit, fold, slack=1)


def test_each_channel_may_have_a_curve_of_its_own():
    circuit = circuit_of([entries(name, 12, 4096) for name in ("tanh", "gelu", "rsqrt")], 0, 12)
    check_circuit(circuit, Fold(lanes=2, table="curve"), slack=1)


def test_a_rough_table_has_no_curve():
    circuit = circuit_of([np.random.default_rng(0).integers(-128, 128, 4096)], 0, 8)
    assert all(fold.table == "entries" for fold in circuit.folds(100))
    with pytest.raises(ValueError, match="too rough"):
        circuit.check(Fold(table="curve"))
