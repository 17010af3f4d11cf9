"""Contiguous memory with a cache that is never coherent."""

from __future__ import annotations

import numpy as np

_PAGE = 4096


class Memory:
    """Each buffer has two copies, the processor's and DDR's, which start with different noise.

    Only `flush` and `invalidate` carry bytes from one to the other.
    """

    def __init__(self, start: int, size: int) -> None:
        self.start, self._size = start, size
        self.ddr: dict[int, np.ndarray] = {}
        self._cached: dict[int, np.ndarray] = {}
        self._random = np.random.default_rng(0)

    def allocate(self, size: int) -> tuple[int, np.ndarray]:
        """The address, and the processor's copy. A free page follows, so that overruns fault."""
        address = self.start
        for start, taken in sorted(self.ddr.items()):
            if address + size + _PAGE <= start:
                break
            address = max(address, start + (len(taken) // _PAGE + 2) * _PAGE)
        if address + size > self.start + self._size:
            raise RuntimeError(f"Allocate failed: no {size} contiguous bytes are free.")
        self.ddr[address], self._cached[address] = (
            self._random.integers(0, 256, size, np.uint8) for _ in range(2)
        )
        return address, self._cached[address]

    def free(self, address: int) -> None:
        del self.ddr[address], self._cached[address]

    def flush(self, address: int, offset: int, size: int) -> None:
        self.ddr[address][offset : offset + size] = self._cached[address][offset : offset + size]

    def invalidate(self, address: int, offset: int, size: int) -> None:
        self._cached[address][offset : offset + size] = self.ddr[address][offset : offset + size]
