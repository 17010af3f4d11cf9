from pathlib import Path

import pytest

from nnef_fpga.flow import readers, recipes
from nnef_fpga.quant.errors import InputError

PAGE = Path(__file__).parents[2] / "docs" / "getting-to-nnef.md"


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("A.H5", recipes.KERAS), ("a.pth", recipes.PYTORCH)],
)
def test_another_frameworks_file_gets_the_documented_recipe(tmp_path, name, recipe):
    (tmp_path / name).write_bytes(b"\x08\x07")
    with pytest.raises(InputError) as refusal:
        readers.read(tmp_path / name)
    for step in (*recipe.python, f"nnef-fpga quantize {recipe.file}"):
        assert step in str(refusal.value)
        assert step in PAGE.read_text("utf-8")


def test_a_folder_is_never_another_frameworks_file(tmp_path):
    (tmp_path / "converted.pt").mkdir()
    assert recipes.recipe_for(tmp_path / "converted.pt") is None
