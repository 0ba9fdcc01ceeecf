"""The Threefry-2x32 block cipher (Salmon et al. 2011), for JAX arrays and for graph nodes alike."""

from typing import Protocol, Self, TypeVar

_PARITY = 0x1BD11BDA
_ROTATIONS = (17, 29, 16, 24), (13, 15, 26, 6)


class _Word(Protocol):
    def __add__(self, other: Self | int, /) -> Self: ...
    def __xor__(self, other: Self | int, /) -> Self: ...
    def __or__(self, other: Self, /) -> Self: ...
    def __lshift__(self, count: int, /) -> Self: ...
    def __rshift__(self, count: int, /) -> Self: ...


Word = TypeVar("Word", bound=_Word)  # of dtype uint32


def encrypt_block(key: tuple[Word, Word], block: tuple[Word, Word]) -> tuple[Word, Word]:
    """Return the two words of a block after 20 rounds."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    left = block[0] + key[0]
    right = block[1] + key[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[group % 2]:
            left = left + right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left = left + schedule[group % 3]
        right = right + (schedule[(group + 1) % 3] + group)
    return left, right
