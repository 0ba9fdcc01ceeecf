"""Problem-independent algorithms: training, neural policies, TD learning, rollout and level search."""

from jaxinv.learning.agent import Agent
from jaxinv.learning.family.base import ProblemDistribution
from jaxinv.learning.optimal import Solver
from jaxinv.learning.rule import Rule

__all__ = ["Agent", "ProblemDistribution", "Rule", "Solver"]
