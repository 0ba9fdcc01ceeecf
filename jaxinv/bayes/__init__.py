"""Finite MDPs with Dirichlet beliefs: the two-agent newsvendor, solvers, and learning policies."""

from jaxinv.bayes.finite_mdp import Chain, FiniteMdp
from jaxinv.bayes.known_mdp import solve
from jaxinv.bayes.newsvendor import Newsvendor
from jaxinv.bayes.online import decision_values, observe

__all__ = ["Chain", "FiniteMdp", "Newsvendor", "decision_values", "observe", "solve"]
