"""How a long step tells its caller what it is doing."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Progress = Callable[[str], None]
"""Called with a short phrase, such as "Planning", as each step starts."""

Item = TypeVar("Item")

_SECONDS_BETWEEN_COUNTS = 3


def silent(step: str) -> None:
    """The `Progress` that shows nothing."""


def counted(items: Sequence[Item], step: str, progress: Progress) -> Iterator[Item]:
    """Yields `items`, after announcing `step`. Every few seconds it says how many are done."""
    progress(step)
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _SECONDS_BETWEEN_COUNTS:
            progress(f"{step}: {done / len(items):.0%}")
            last = time.monotonic()
        yield item
