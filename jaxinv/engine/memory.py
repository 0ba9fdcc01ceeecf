"""Keep work within the memory that the process may use."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import jax
from cachetools import LRUCache
from jaxtyping import PyTree

from jaxinv.core import Policy
from jaxinv.core.binding import needs_training
from jaxinv.engine import devices, memory_limits
from jaxinv.out_of_memory import OutOfMemoryError, format_bytes

PROCESS_BYTES = 600e6  # before any work, as measured on the shipped studies
MIN_CACHE_BYTES = 2**29
T = TypeVar("T")


def create_memory_error(subject: str, needed_bytes: float, available_bytes: int) -> OutOfMemoryError:
    """Return the error for `subject`, which needs more memory than is available."""
    return OutOfMemoryError(
        f"{subject} needs about {format_bytes(needed_bytes)} of memory, and {format_bytes(available_bytes)} is "
        "available; reduce the size of the problem or the policy, or raise the memory limit"
    )


def validate_preparation_memory(policy: Policy, periods: int) -> None:
    """Raise an `OutOfMemoryError` if fitting, solving or training one policy would not fit in memory."""
    needed_bytes = policy.preparing_footprint(periods) * jax.dtypes.canonicalize_dtype(float).itemsize
    if needs_training(policy) and devices.get_platform().is_gpu:
        available_bytes = memory_limits.get_device_memory()
    else:
        available_bytes = memory_limits.get_host_memory()
        needed_bytes += int(PROCESS_BYTES)
    if needed_bytes > available_bytes:
        raise create_memory_error(f"{type(policy).__name__}: preparing it", needed_bytes, available_bytes)


def count_bytes(tree: PyTree) -> int:
    """Return the total size of the arrays in `tree`."""
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))


def create_cache(max_bytes: int, get_bytes: Callable[[T], int], max_entries: int = 256) -> LRUCache[Hashable, T]:
    """Return a cache that is bounded in bytes and in entries. An entry above `max_bytes` is kept, but alone."""
    min_bytes = max_bytes // max_entries
    return LRUCache(max_bytes, lambda entry: min(max(get_bytes(entry), min_bytes), max_bytes))
