"""`plan.json` as text: written for people to edit, and read as their editors save it."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nnef_fpga.flow.files import StrPath
from nnef_fpga.hw.plan import Plan
from nnef_fpga.quant.errors import InputError

_STRING = r'("(?:\\.|[^"\\\n])*")'
_COMMENT = re.compile(rf"{_STRING}|(?://|#)[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


def plan_text(plan: Plan) -> str:
    """One layer a line, so that a plan reads, and compares, like a table."""
    entries = plan.model_dump(mode="json")
    layers = [f"    {_pair(name, layer)}" for name, layer in entries.pop("layers").items()]
    head = "".join(f"  {_pair(key, value)},\n" for key, value in entries.items())
    return "{\n" + head + '  "layers": {\n' + ",\n".join(layers) + "\n  }\n}\n"


def read_plan(path: StrPath) -> Plan:
    """Takes a byte order mark, CRLF, comments and trailing commas. Errors name the entry."""
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the plan: {error.strerror}.") from error
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        return Plan.model_validate(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from error
    except ValidationError as error:
        faults = (_fault(fault) for fault in error.errors())
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}.") from error


def _pair(key: str, value: object) -> str:
    return f"{json.dumps(key)}: {json.dumps(value)}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f'"{key}" is given twice in one entry. Delete one')
        entries[key] = value
    return entries


def _fault(fault: Any) -> str:
    entry = ".".join(map(str, fault["loc"])) or "the plan"
    if entry == "version":
        return f"this is a plan of version {fault['input']}, which this release cannot read."
    if fault["type"] == "extra_forbidden":
        return f"{entry} is no entry of a plan. Check its spelling."
    if fault["type"] == "missing":
        return f"{entry} is missing."
    return f"{entry} is {json.dumps(fault['input'])}: {fault['msg'].lower()}."
