"""A Bloom filter of problem sizes, with the same bits on every machine."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Collection
from dataclasses import dataclass

Size = tuple[int, int, int]
MAX_HASHES = 64


@dataclass(frozen=True)
class Bloom:
    """A set that may claim a size that it was never given, but never denies one that it was."""

    name: str
    hashes: int
    bits: bytes

    @classmethod
    def of(cls, name: str, members: Collection[Size], false_positive_rate: float) -> Bloom:
        """The smallest filter of `members` whose expected error is no more than that rate."""
        hashes = math.ceil(-math.log2(false_positive_rate))
        # Tiny filters fill unevenly, and the spare bytes keep them within the rate.
        spare = 4 if members else 0
        bits = bytearray(math.ceil(len(members) * hashes / math.log(2) / 8) + spare)
        for size in members:
            for position in _positions(name, size, hashes, len(bits)):
                bits[position >> 3] |= 1 << (position & 7)
        return cls(name, hashes, bytes(bits))

    def __contains__(self, size: Size) -> bool:
        if not self.bits:
            return False
        positions = _positions(self.name, size, self.hashes, len(self.bits))
        return all(self.bits[position >> 3] >> (position & 7) & 1 for position in positions)


def _positions(name: str, size: Size, hashes: int, length: int) -> list[int]:
    # Saved sieves depend on every detail of this hash.
    m, n, k = size
    digest = hashlib.shake_128(f"{name} {m} {n} {k}".encode()).digest(4 * hashes)
    return [word % (8 * length) for word in struct.unpack(f"<{hashes}I", digest)]
