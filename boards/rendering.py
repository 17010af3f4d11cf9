"""Fills in the files of `templates/`."""

import re
from pathlib import Path

import jinja2


def render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["tcl"] = tcl_word
    return templates.get_template(template).render(**values)


def tcl_word(text: str) -> str:
    """`text` as one word of a Tcl command or list, in which nothing is substituted."""
    escaped = re.sub(r"[^A-Za-z0-9_. -]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return f'"{escaped}"'
