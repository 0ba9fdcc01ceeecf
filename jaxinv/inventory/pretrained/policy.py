"""`pretrained`: a single-item generalist whose weights ship with the package."""

from functools import cache
from importlib.resources import files
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import FiniteHorizonPolicy, Problem, derived, prepared, require
from jaxinv.core.arrays import is_traced
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.pretrained import distribution
from jaxinv.inventory.single_item.generalist.adapter import ItemAdapter
from jaxinv.inventory.single_item.generalist.encoder import ItemEncoder
from jaxinv.inventory.single_item.generalist.item import MAX_LEAD_TIME, SingleItem
from jaxinv.inventory.single_item.generalist.profile import build_profile
from jaxinv.inventory.single_item.variants import VariantDynamics
from jaxinv.learning.exploration import select_greedy_action
from jaxinv.learning.family.parameter_ranges import ParameterRange
from jaxinv.learning.family.target import Target, compare_target, configure_for_target
from jaxinv.learning.mlp import Layers

WEIGHTS_FILE = files(__package__) / "weights.npz"
NETWORK_NAMES = "without_setup_costs", "with_setup_costs"
_RANGE_TOLERANCE = 1e-3  # since the moments are those of a truncated table


@serializable("pretrained")
class Pretrained(FiniteHorizonPolicy):
    """A near-optimal policy for a single item that needs no training: a trained network corrects an (s,S) rule.

    The rule is computed for the problem. Where it is optimal, it acts without the network.
    """

    fits = VariantDynamics
    given = "model"

    networks: tuple[Layers, ...] = derived((), persistent=True)  # in the order of `NETWORK_NAMES`
    encoder: ItemEncoder = derived(persistent=True)
    adapter: ItemAdapter = derived(persistent=True)
    target: Target | None = derived(persistent=True)
    uses_network: bool = derived(True, static=True, persistent=True)

    @property
    def training_range(self) -> tuple[ParameterRange, ...]:
        """The other limits are on ratios of parameters."""
        return (ParameterRange("lead_time", (0, MAX_LEAD_TIME)),)

    @override
    def suits(self, problem: Problem) -> None:
        if not is_traced(problem):
            _describe_item(prepared(problem))

    def bind_problem(self, problem: Problem) -> Self:
        """Return this policy with the shipped weights, for the prepared `problem`."""
        return replace_unvalidated(self, networks=load_networks(), is_bound=True).bind_target(problem)

    def bind_target(self, problem: Problem) -> Self:
        """Return this policy for another problem, or raise a `ParameterError` if that is outside its range."""
        if is_traced(problem):
            return replace_unvalidated(self, target=compare_target(self.target, problem))
        policy, problem = configure_for_target(self, problem)
        item = _describe_item(problem)
        return replace_unvalidated(
            policy,
            encoder=ItemEncoder(profiles=build_profile(item)),
            adapter=ItemAdapter.create(item.setup_cost > 0),
            target=Target.from_problem(problem),
            uses_network=not item.is_position_sufficient,
        )

    @override
    def action(self, observation: PyTree, remaining_periods: Array, draw: None) -> Array:
        layers = self._layers
        if not self.uses_network:
            layers = [(jnp.zeros((self.adapter.output_count, layers[0][0].shape[1])), jnp.zeros_like(layers[-1][1]))]
        return select_greedy_action(
            layers, self.adapter, self.encoder.encode_observation(observation), remaining_periods
        )

    @override
    def draw(self, key: Array, periods: int) -> None:
        return None

    @override
    def status(self, policy_state: Array) -> ArrayLike:
        assert self.target is not None
        return self.target.get_status()

    @override
    def footprint(self) -> int:
        return 4 * self.uses_network * sum(len(bias) for _, bias in self._layers)

    @property
    def _layers(self) -> Layers:
        return self.networks[bool(self.adapter.discrete_action_count)]


@cache
def load_networks() -> tuple[Layers, ...]:
    """Return the shipped networks. Each array of the file is one layer: its matrix, with its bias as a last column."""
    with WEIGHTS_FILE.open("rb") as file, np.load(file) as arrays:
        networks = [[arrays[key] for key in sorted(arrays) if key.startswith(f"{name}.")] for name in NETWORK_NAMES]
    return tuple([(layer[:, :-1].copy(), layer[:, -1].copy()) for layer in layers] for layers in networks)


def _describe_item(problem: Problem) -> SingleItem:
    """Return the item of the prepared `problem`, or raise a `ParameterError` that names a parameter out of range."""
    item = SingleItem.from_problem(problem)
    mean = item.demand_mean
    is_discrete = item.has_integer_demand or item.lead_times.has_crossing
    ratios = [
        ("shortage_cost", "the net shortage cost / holding_cost", item.shortage_cost, distribution.SHORTAGE_COST_RANGE),
        (
            "setup_cost",
            "setup_cost / (holding_cost x mean demand)",
            item.setup_cost / mean,
            distribution.SETUP_COST_RANGE,
        ),
        ("demand", "a mean", mean, (distribution.MIN_MEAN * is_discrete, np.inf)),
        ("demand", "deviation / mean", item.demand_std / mean, (0, distribution.MAX_VARIATION)),
        (
            "demand.phases",
            "the highest mean / the overall mean",
            item.means.max() / mean,
            (1, distribution.MAX_PEAK_RATIO),
        ),
    ]
    for name, description, value, (low, high) in ratios:
        limits = f"from {low:g} to {high:g}" if high < np.inf else f"of at least {low:g}"
        message = f"pretrained takes {description} {limits}; got {value:.4g}. Train `neural` on this problem instead"
        require(low * (1 - _RANGE_TOLERANCE) <= value <= high * (1 + _RANGE_TOLERANCE), name, message)
    return item
