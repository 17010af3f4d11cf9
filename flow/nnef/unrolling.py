"""Loops in standard NNEF, which has none: the text of a cell, repeated for each step.

The writer spells a loop with the operations in `meaning.loops`, and `unrolled` turns those lines
into flat standard ones. `rolled` is its inverse, for the reader. It takes a loop back only if that
unrolls to the very same text, so a file that was edited means what it says. Both work on text,
since parsing a thousand steps would take longer than all the rest of a build.

A cell's tensors are named `LOOP_NUMBER_STEP`. In the rolled form they have those of step 0.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nnef_fpga.flow.nnef.files.source import GRAPH
from nnef_fpga.flow.nnef.meaning.loops import CARRY, COLLECT, NEXT, RESERVED, STEP
from nnef_fpga.quant.errors import InputError

_HEADING = "    # {} is {} steps of one cell, which nnef-fpga builds once while they are alike\n"
_FIRST, _END = "    # step 0\n", "    # end of {}\n"
_LOOP = re.compile(_HEADING.format(r"(\w{1,64})", r"(\d{1,7})"))
_MOST_LOOPS = 256  # Each takes a pass through the text. Any further ones are read step by step.
_NOW, _LATER = "\0", "\1"


@dataclass(frozen=True)
class Rolled:
    """One loop: its lines in `graph.nnef`, and those of its cell's tensors in `graph.quant`."""

    name: str
    steps: int
    statements: Sequence[str]
    formats: Sequence[str]

    @property
    def unrolled_bytes(self) -> int:
        """About the size of the longer of its two texts."""
        return self.steps * max(sum(map(len, part)) for part in (self.statements, self.formats))


def unrolled(loop: Rolled) -> tuple[str, str]:
    """The loop's parts of `graph.nnef` and of `graph.quant`."""
    name, steps = loop.name, loop.steps

    def marked(text: str) -> str:
        return re.sub(rf"\b({name}_\d+_)([01])\b", lambda m: m[1] + (_NOW, _LATER)[int(m[2])], text)

    def each_step(text: str, between: str = "") -> str:
        text = marked(text)
        copies = (text.replace(_NOW, str(n)).replace(_LATER, str(n + 1)) for n in range(steps))
        return between.join(copies)

    before, cell, after, states = [], [f"    # step {_NOW}\n"], [], []
    for line in loop.statements:
        target, operation, operand = _parts(line)
        if operation == STEP:
            before.append(f"    [{each_step(target, ', ')}] = unstack({operand}, axis = 0);\n")
        elif operation == CARRY:
            before.append(f"    {target} = copy({operand});\n")
            states.append(f'"{target}"')
        elif operation == NEXT:
            cell.append(f"    {target} = copy({operand});\n")
        elif operation == COLLECT:
            after.append(f"    {target} = stack([{each_step(operand, ', ')}], axis = 0);\n")
        else:
            cell.append(line)
    text = _HEADING.format(name, steps), *before, each_step("".join(cell)), *after
    lasts = (marked(line) for line in loop.formats if line.startswith(tuple(states)))
    formats = each_step("".join(loop.formats)) + "".join(lasts).replace(_NOW, str(steps))
    return "".join(text) + _END.format(name), formats


def _parts(line: str) -> tuple[str, str, str]:
    """The target, the operation and the last tensor of a line at a loop's end."""
    match = re.match(rf" *(\w+) = ({RESERVED}\w+)\((?:\w+, (?!steps =))?([^,)]+)", line)
    return (match[1], match[2], match[3]) if match else ("", "", "")


def rolled(text: str, formats: str) -> tuple[str, str, set[str]]:
    """`graph.nnef` and `graph.quant` with each loop as one step, and the names of cells' tensors.

    All other lines keep their numbers.
    """
    if found := re.search(rf"\b{RESERVED}\w*\s*[(<]", text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{GRAPH}:{line}: operations named {RESERVED}... are reserved. Rename it.")
    names: set[str] = set()
    for heading in list(_LOOP.finditer(text))[:_MOST_LOOPS]:
        name, steps = heading[1], int(heading[2])
        start = text.find(heading[0])
        block, end, _ = text[start:].partition(_END.format(name))
        loop = _first_step(name, steps, block, formats)
        if loop is None or steps < 2 or loop.unrolled_bytes > 2 * (len(text) + len(formats)):
            continue
        whole, own = unrolled(loop)
        rest = text.replace(whole, "", 1) + formats.replace(own, "", 1)
        if whole == block + end and own in formats and not re.search(rf"\b{name}_\d", rest):
            text = text.replace(whole, _as_long("".join(["\n", *loop.statements]), whole), 1)
            formats = formats.replace(own, _as_long("".join(loop.formats), own), 1)
            names.update(re.findall(rf"\b{name}_\d+_[01]\b", "".join(loop.statements)))
    return text, formats, names


def _as_long(text: str, other: str) -> str:
    return text + "\n" * (other.count("\n") - text.count("\n"))


def _first_step(name: str, steps: int, block: str, formats: str) -> Rolled | None:
    """The loop that `block` would be if all its steps were like the first."""
    before, _, cell = block.partition(_FIRST)
    cell, inner, count = cell.partition("    # step 1\n")[0], rf"{name}_\d+", f"steps = {steps}"
    items = re.findall(rf"^    \[({inner}_0),[^]\n]*\] = unstack\((\w+),", before, re.M)
    states = dict(re.findall(rf"^    ({inner})_0 = copy\(([^,()\n]+)\);", before, re.M))
    results = re.findall(r"^    (\w+) = stack\(\[([^,\n]+),", block, re.M)
    lines = [f"{item} = {STEP}({sequence}, {count})" for item, sequence in items]
    lines += [f"{state}_0 = {CARRY}({first}, {count})" for state, first in states.items()]
    waiting = set(states)
    for line in cell.splitlines():
        match = re.fullmatch(rf"    ({inner})_([01]) = (\w+)(.*);", line)
        if match is None or match[3] in ("external", "variable", "update"):
            return None
        tensor, later, _, rest = match.groups()
        if set(re.findall(rf"\b{inner}_(\d+)", rest)) - {"0"} or (later == "1") != (
            tensor in waiting
        ):
            return None
        waiting.discard(tensor)
        lines.append(f"{tensor}_1 = {NEXT}({tensor}_0, {rest[1:]}" if later == "1" else line[4:-1])
    lines += [f"{target} = {COLLECT}({item}, {count})" for target, item in results]
    own = re.findall(rf'^"{inner}_0":.*\n', formats, re.M)
    return None if waiting else Rolled(name, steps, [f"    {line};\n" for line in lines], own)
