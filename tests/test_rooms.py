"""Each folder of the source says what lives there and what it may import, and keeps to that."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MOST_MODULES = 18
BELOW = {
    "quant": set(),
    "boards": set(),
    "hw": {"quant"},
    "sim": {"quant", "hw", "boards"},
    "flow": {"quant", "hw", "sim", "boards"},
}
"""The other top folders that each one may import."""


def name_of(folder):
    return ".".join(folder.relative_to(ROOT).parts)


ROOMS = sorted({name_of(path.parent) for top in BELOW for path in (ROOT / top).rglob("*.py")})


def folder_of(room):
    return ROOT.joinpath(*room.split("."))


def rule_of(room):
    """The rooms that follow "May import:" at the end of the folder's docstring."""
    text = ast.get_docstring(ast.parse((folder_of(room) / "__init__.py").read_text("utf-8")))
    match = re.fullmatch(r"\S.+\n\nMay import: ([\w.,\s]+)\.", text or "", re.DOTALL)
    assert match, f'the docstring of {room} must end in a paragraph "May import: a, b.c."'
    return set(re.split(r",\s+", match[1])) - {"nothing"}


def allows(rule, room, other):
    """A room of the same top folder must be named; one of another also goes by a parent's name."""
    if other.split(".")[0] == room.split(".")[0]:
        return other == room or other in rule
    return any(f"{other}.".startswith(f"{name}.") for name in rule)


def imported_rooms(path):
    """Yields the line and the room of each import from this project, in functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            package = ["nnef_fpga", *path.relative_to(ROOT).parts[: -node.level]] * bool(node.level)
            names = [".".join(filter(None, [*package, node.module, n.name])) for n in node.names]
        else:
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if name.startswith("nnef_fpga."):
                inner = name.removeprefix("nnef_fpga.") + "."
                yield node.lineno, max((r for r in ROOMS if inner.startswith(f"{r}.")), key=len)


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_imports_only_what_it_says(room):
    rule = rule_of(room)
    strays = [
        f"{path.relative_to(ROOT)}:{line} imports {other}"
        for path in sorted(folder_of(room).glob("*.py"))
        for line, other in imported_rooms(path)
        if not allows(rule, room, other)
    ]
    assert strays == []


@pytest.mark.parametrize("room", ROOMS)
def test_a_rule_names_rooms_and_none_above_its_own(room):
    rule, top = rule_of(room), room.split(".")[0]
    assert rule <= set(ROOMS)
    assert {name.split(".")[0] for name in rule} <= BELOW[top] | {top}


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_is_small(room):
    assert len(list(folder_of(room).glob("*.py"))) <= MOST_MODULES


def test_the_check_sees_a_stray_import():
    rule = rule_of("hw.parts")
    assert allows(rule, "hw.parts", "hw") and allows(rule, "hw.parts", "quant.lower")
    assert not allows(rule, "hw.parts", "hw.engine") and not allows(rule, "hw.parts", "sim")
    assert "hw.engine" in {room for _, room in imported_rooms(ROOT / "hw" / "circuits.py")}


def test_the_planner_names_no_class_of_circuit_or_layer():
    from nnef_fpga.hw import circuits
    from nnef_fpga.hw.block import Circuit
    from nnef_fpga.quant.network import Layer

    def family(base):
        return {name for each in base.__subclasses__() for name in (each.__name__, *family(each))}

    classes = family(Circuit) | family(Layer)
    assert {circuits.MatrixCircuit.__name__, "State", "Receive"} <= classes
    for path in (ROOT / "flow" / "planner").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        used = {getattr(node, key, None) for node in nodes for key in ("id", "attr", "name")}
        assert not used & classes, path.name
