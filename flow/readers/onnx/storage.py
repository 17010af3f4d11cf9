"""The model's file, and the tensors that lie in it or beside it."""

import math
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.external_data_helper import uses_external_data

from nnef_fpga.flow.nnef.files import limits
from nnef_fpga.flow.readers import files
from nnef_fpga.flow.readers.onnx import item_types
from nnef_fpga.flow.readers.onnx.skimming import is_skipped, skim
from nnef_fpga.flow.readers.refusals import Malformed, Unsupported, check_shape
from nnef_fpga.flow.readers.stand_ins import stand_in
from nnef_fpga.quant.errors import InputError

_DENSEST_PACKING = 4
"""Items in a byte, at two bits each."""


def load(path: Path, data: bool = True) -> onnx.ModelProto:
    """The model, without its external data. Without `data`, it lacks its large weights too."""
    content = files.content_of(path, whole=data)
    try:
        model = onnx.ModelProto.FromString(content) if data else skim(memoryview(content))
        if model.HasField("graph"):
            return model
    except DecodeError:
        pass
    raise files.refusal(path, content, "ONNX")


class Tensors:
    """Decodes one model's stored tensors, within a limit on them all."""

    def __init__(self, path: Path, data: bool = True) -> None:
        self._path, self._data = path, data
        self._items = 0

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        if tensor.data_type not in item_types.READABLE:
            raise Unsupported(f"it holds items of the type {item_types.name_of(tensor.data_type)}")
        count = math.prod(check_shape(tensor.dims))
        self._items += count
        if self._items > limits.TENSOR_ITEMS:
            raise InputError(
                f"{self._path}: its constants have more than the limit of "
                f"{limits.TENSOR_ITEMS:,} items."
            )
        external = self._external(tensor, count) if uses_external_data(tensor) else None
        if not self._data and is_skipped(tensor):
            return item_types.held(stand_in(tensor.dims, bool), tensor.data_type)
        if external:
            file, offset, length = external
            with file.open("rb") as opened:
                opened.seek(offset)
                content = opened.read(length)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        if count > _DENSEST_PACKING * tensor.ByteSize():
            raise Malformed(f"it holds too little data for the shape {list(tensor.dims)}")
        return item_types.held(numpy_helper.to_array(tensor), tensor.data_type)

    def _external(self, tensor: TensorProto, count: int) -> tuple[Path, int, int]:
        """The file that holds the tensor, and its offset and length there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"{self._path}: the data of {tensor.name} lies in {location!r}, which"
        folder = self._path.parent.resolve()
        try:
            # Models that were saved on Windows have its separator.
            file = (folder / location.replace("\\", "/")).resolve()
            inside, present = file.is_relative_to(folder), file.is_file()
        except (OSError, RuntimeError):  # The name is too long, or links form a loop.
            inside, present = True, False
        if not inside:
            raise InputError(
                f"{subject} is outside the model's folder, or a link that leads out of it. "
                "Copy the model and its data into one folder."
            )
        if not present:
            raise InputError(f"{subject} is missing. Copy that file along with the model.")
        bits, _ = item_types.INTEGERS.get(tensor.data_type, (0, False))
        bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset, length = int(entries.get("offset", 0)), -(-count * bits // 8)
        if offset < 0 or int(entries.get("length", length)) != length:
            raise Malformed(f"its place in {location!r} does not fit its shape")
        if offset + length > file.stat().st_size:
            raise InputError(f"{subject} is cut short. Copy that file again.")
        return file, offset, length
