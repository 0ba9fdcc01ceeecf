"""The mapping between a spec's `kind` values and classes."""

from jaxinv.bayes import finite_mdp, newsvendor, policies
from jaxinv.core import Component, Policy, Problem
from jaxinv.errors import InputError, format_suggestions
from jaxinv.inventory import Demand, DualSourcing, Inventory, Network, Perishable, counts, rules
from jaxinv.inventory.adaptive.network import AdaptiveNetwork
from jaxinv.inventory.adaptive.rule import Adaptive
from jaxinv.inventory.demand import continuous, empirical
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.demand.periodic import Periodic
from jaxinv.inventory.dual_sourcing import rules as dual_sourcing_rules
from jaxinv.inventory.joint_replenishment import rules as joint_rules
from jaxinv.inventory.joint_replenishment.problem import JointReplenishment
from jaxinv.inventory.network import rules as network_rules
from jaxinv.inventory.network.balanced import Balanced
from jaxinv.inventory.network.reorder_point import EchelonReorderPoint
from jaxinv.inventory.perishable.rules import WasteAwareBaseStock
from jaxinv.inventory.pretrained.distribution import PretrainingDistribution
from jaxinv.inventory.pretrained.policy import Pretrained
from jaxinv.inventory.single_item.look_ahead import LookAhead
from jaxinv.inventory.single_item.rules import ReorderPoint
from jaxinv.learning.approximators import MLP, Approximator
from jaxinv.learning.family.base import ProblemDistribution
from jaxinv.learning.neural import Neural
from jaxinv.learning.optimal import Optimal
from jaxinv.learning.ppo import PPO
from jaxinv.learning.random import Random
from jaxinv.learning.rollout import Rollout
from jaxinv.learning.td_learning.updates import ResidualGradient, Sarsa
from jaxinv.spec import plugins
from jaxinv.spec.saved import Saved

HISTORY_KINDS = ("replay", "bootstrap")  # kinds whose `file` is a demand history

KINDS: dict[type, dict[str, type[Component]]] = {
    Problem: {
        "inventory": Inventory,
        "perishable": Perishable,
        "dual_sourcing": DualSourcing,
        "network": Network,
        "joint_replenishment": JointReplenishment,
        "newsvendor": newsvendor.Newsvendor,
        "chain": finite_mdp.Chain,
        "finite_mdp": finite_mdp.FiniteMdp,
    },
    Demand: {
        "ar_garch": ArGarch,
        "poisson": counts.Poisson,
        "geometric": counts.Geometric,
        "negative_binomial": counts.NegativeBinomial,
        "binomial": counts.Binomial,
        "discrete": counts.Tabulated,
        "normal": continuous.Normal,
        "gamma": continuous.Gamma,
        "uniform": continuous.Uniform,
        "periodic": Periodic,
        "bootstrap": empirical.Bootstrap,
        "replay": empirical.Replay,
    },
    Policy: {
        "sarsa": Sarsa,
        "residual_gradient": ResidualGradient,
        "random": Random,
        "rollout": Rollout,
        "neural": Neural,
        "ppo": PPO,
        "pretrained": Pretrained,
        "optimal": Optimal,
        "look_ahead": LookAhead,
        "reorder_point": ReorderPoint,
        "base_stock": rules.BaseStock,
        "capped_base_stock": rules.CappedBaseStock,
        "adaptive": Adaptive,
        "adaptive_network": AdaptiveNetwork,
        "waste_aware_base_stock": WasteAwareBaseStock,
        "single_index": dual_sourcing_rules.SingleIndex,
        "dual_index": dual_sourcing_rules.DualIndex,
        "capped_dual_index": dual_sourcing_rules.CappedDualIndex,
        "base_surge": dual_sourcing_rules.BaseSurge,
        "echelon_base_stock": network_rules.EchelonBaseStock,
        "local_base_stock": network_rules.LocalBaseStock,
        "echelon_reorder_point": EchelonReorderPoint,
        "balanced": Balanced,
        "can_order": joint_rules.CanOrder,
        "periodic_order_up_to": joint_rules.PeriodicOrderUpTo,
        "aggregate_order_up_to": joint_rules.AggregateOrderUpTo,
        "cost_threshold": joint_rules.CostThreshold,
        "knowledge_gradient": policies.KnowledgeGradient,
        "exploit": policies.Exploit,
        "local_bandit": policies.LocalBandit,
        "value_of_information": policies.ValueOfInformation,
        "posterior_sampling": policies.PosteriorSampling,
        "saved": Saved,
    },
    Approximator: {"mlp": MLP},
    ProblemDistribution: {"pretraining": PretrainingDistribution},
}

_plugin_kinds: dict[type, str] = {}  # of the plug-in classes loaded so far


def find_class(base: type, kind: object, location: str) -> type:
    """Return the subclass of `base` that `kind` names, and import it if it is a plug-in.

    Args:
        base: A key of `KINDS`.
        kind: A built-in kind in any case, `module:Class` or `file.py:Class`.
        location: The prefix of error messages.

    Raises:
        InputError: If `kind` is None or unknown, or the plug-in cannot be loaded.
    """
    if plugins.is_plugin(kind):
        plugin_class = plugins.load_class(str(kind), base, location)
        _plugin_kinds[plugin_class] = str(kind)
        return plugin_class
    cls = KINDS[base].get(str(kind).lower())
    if cls is None:
        cause = "`kind` is missing" if kind is None else f"unknown kind {kind!r}"
        raise InputError(
            f"{location}: {cause}; {format_suggestions(kind, KINDS[base])} (or name a plug-in as file.py:Class)"
        )
    return cls


def find_kind(cls: type) -> str | None:
    """Return the `kind` that names `cls` in a spec, or None if it has none."""
    kinds = (kind for classes in KINDS.values() for kind, candidate in classes.items() if candidate is cls)
    return next(kinds, _plugin_kinds.get(cls))
