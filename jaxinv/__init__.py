"""A batch simulator for inventory control and Bayesian learning.

Each function is imported on first access, so that `import jaxinv` imports neither JAX nor pandas.
"""

import importlib
import os
from typing import TYPE_CHECKING

from jaxinv.errors import InputError
from jaxinv.events import ProgressEvent, SearchEvent, ValidationEvent

if TYPE_CHECKING:
    from jaxinv.api import allocate, backtest, fit, load, orders, read_history, run
    from jaxinv.core.simulation import simulate
    from jaxinv.decision_tables import decide, decisions, plot_decisions
    from jaxinv.library import load_policy, make, replication, train

# By default a JAX process reserves 75% of each GPU, so a second shard or Gymnasium worker would run out of memory.
# JAX reads the variable when its back end starts, and child processes inherit it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__all__ = [
    "InputError",
    "ProgressEvent",
    "SearchEvent",
    "ValidationEvent",
    "allocate",
    "backtest",
    "decide",
    "decisions",
    "fit",
    "load",
    "load_policy",
    "make",
    "orders",
    "plot_decisions",
    "read_history",
    "replication",
    "run",
    "simulate",
    "train",
]

_LAZY_EXPORTS = {
    "jaxinv.api": ("allocate", "backtest", "fit", "load", "orders", "read_history", "run"),
    "jaxinv.core.simulation": ("simulate",),
    "jaxinv.decision_tables": ("decide", "decisions", "plot_decisions"),
    "jaxinv.library": ("load_policy", "make", "replication", "train"),
}

if not TYPE_CHECKING:  # type checkers would otherwise accept any attribute name

    def __getattr__(name: str) -> object:
        for module_name, names in _LAZY_EXPORTS.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(module_name), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
