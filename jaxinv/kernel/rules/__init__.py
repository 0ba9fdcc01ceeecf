"""One lowering rule for each supported primitive of JAX. Importing the modules fills the table."""

from jaxinv.kernel.rules import control_flow, elementwise, indexing, prng, reductions, views, windows
from jaxinv.kernel.rules.registry import RULES, lower_jaxpr

__all__ = ["RULES", "control_flow", "elementwise", "indexing", "lower_jaxpr", "prng", "reductions", "views", "windows"]
