from pathlib import Path

from nnef_fpga.flow.readers import manual, onnx, tflite


def test_the_page_is_current_and_has_every_operator():
    written = (Path(__file__).parents[3] / "docs" / "operations.md").read_text("utf-8")
    assert written == manual.page()
    assert [
        name for name in (*tflite.OPERATORS, *onnx.OPERATORS) if f"`{name}`" not in written
    ] == []
