"""`plan.json` as text: written for people to edit, and read as their editors save it."""

import json
from pathlib import Path
from typing import Any

import hjson
import webencodings
from pydantic import ValidationError

from nnef_fpga.flow.files import StrPath
from nnef_fpga.hw.plan import Plan
from nnef_fpga.quant.errors import InputError


def plan_text(plan: Plan) -> str:
    """One layer a line, so that a plan reads, and compares, like a table."""
    entries = plan.model_dump(mode="json")
    layers = [f"    {_pair(name, layer)}" for name, layer in entries.pop("layers").items()]
    if not plan.engine:
        del entries["engine"]
    head = "".join(f"  {_pair(key, value)},\n" for key, value in entries.items())
    body = "{\n" + ",\n".join(layers) + "\n  }" if layers else "{}"
    return "{\n" + head + f'  "layers": {body}\n}}\n'


def read_plan(path: StrPath) -> Plan:
    """Takes a byte order mark, CRLF, comments and trailing commas. Errors name the entry."""
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the plan: {error.strerror}.") from error
    text, _ = webencodings.decode(raw, "utf-8")
    try:
        return Plan.model_validate(hjson.loads(text, object_pairs_hook=_without_repeats))
    except hjson.HjsonDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from error
    except ValidationError as error:
        faults = (_fault(fault) for fault in error.errors())
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults)) from error
    except IndexError as error:  # How hjson runs off the end of the text.
        raise InputError(f"{path}: not valid JSON: a comment or string is not closed.") from error
    except (ValueError, OverflowError, RecursionError) as error:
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
    if entry == "version" and isinstance(fault["input"], int):
        return f"this is a plan of version {fault['input']}, which this release cannot read."
    if fault["type"] == "extra_forbidden":
        return f"{entry} is no entry of a plan. Check its spelling."
    if fault["type"] == "missing":
        return f"{entry} is missing."
    return f"{entry} is {json.dumps(fault['input'])}: {fault['msg'].lower()}."
