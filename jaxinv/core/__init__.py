"""The base classes of problems and policies, and the simulation loop."""

from jaxinv.core.component import Component, derived, parameter, prepared
from jaxinv.core.parameters import ParameterError, require
from jaxinv.core.policy import FiniteHorizonPolicy, Policy
from jaxinv.core.problem import Accounts, Episode, Metrics, Problem, Status
from jaxinv.core.spaces import Box, Discrete, Hybrid, MultiDiscrete

__all__ = [
    "Accounts",
    "Box",
    "Component",
    "Discrete",
    "Episode",
    "FiniteHorizonPolicy",
    "Hybrid",
    "Metrics",
    "MultiDiscrete",
    "ParameterError",
    "Policy",
    "Problem",
    "Status",
    "derived",
    "parameter",
    "prepared",
    "require",
]
