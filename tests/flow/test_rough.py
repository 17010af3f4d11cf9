import pytest
from cases import shared

from bench import results
from nnef_fpga.flow import inspect


@pytest.mark.parametrize("model", ["resnet8", "kws", "vww", "ad"])
def test_the_rough_interval_is_near_the_simulated_one(model):
    found = inspect(shared(f"models/mlperf-tiny/{model}"))
    assert found.speed.likely == "layers"
    assert 0.6 < found.interval_cycles / results.load()[model]["interval_cycles"] < 1.5
