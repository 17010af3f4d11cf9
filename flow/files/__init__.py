"""Writing output whole or not at all, without harm to the inputs or to the user's other files.

May import: quant.
"""

from nnef_fpga.flow.files.apart import PICTURE_SUFFIXES, is_litter, require_apart, visible_files
from nnef_fpga.flow.files.commit import finish_interrupted
from nnef_fpga.flow.files.record import (
    KEPT,
    RECORD,
    Content,
    StrPath,
    digest,
    digest_of,
    read_record,
)
from nnef_fpga.flow.files.writing import add_file, drop_files, write_file, write_files

__all__ = [
    "KEPT",
    "PICTURE_SUFFIXES",
    "RECORD",
    "Content",
    "StrPath",
    "add_file",
    "digest",
    "digest_of",
    "drop_files",
    "finish_interrupted",
    "is_litter",
    "read_record",
    "require_apart",
    "visible_files",
    "write_file",
    "write_files",
]
