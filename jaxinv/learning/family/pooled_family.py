"""The generic `ProblemFamily`: a pool of prepared instances of any problem, simulated on the device."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int
from typing_extensions import override

from jaxinv.core import Accounts, Component, Episode, Metrics, Policy, Problem, derived, require, streams
from jaxinv.core.arrays import EPSILON, KEY_SHAPE
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.conformance import sample_period_draw
from jaxinv.core.problem import Action, Observation, State
from jaxinv.core.registry import serializable
from jaxinv.core.spaces import Space
from jaxinv.core.transition import compute_transition
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.family.adapter_encoder import AdapterEncoder, FamilyAdapter
from jaxinv.learning.family.base import HasFamilyModel, ProblemFamily
from jaxinv.learning.family.feature_encoder import FeatureEncoder
from jaxinv.learning.family.padded_encoder import PaddedEncoder, select_by_index
from jaxinv.learning.family.pool import stack_by_structure
from jaxinv.learning.network_agent import NetworkAgent

# The runs that measure an instance's scale of cost.
_REFERENCE_RUN_COUNT = 4
_MAX_REFERENCE_PERIODS = 128
_REFERENCE_BATCH_SIZE = 1024


@serializable("family.instance")
class Instance(NamedTuple):
    """One problem of a pool with its bound encoder or, with a first axis in each array, a group of them."""

    problem: Problem
    encoder: PaddedEncoder


class FamilyState(NamedTuple):
    """The index of a run's instance in the pool, and a state for each group. Only that instance's group advances."""

    index: Int[Array, ""]  # type: ignore[assignment]
    states: tuple[State, ...]


@serializable("family.info")
class FamilyInfo(Component):
    """What an agent with `given = "observations"` knows of a `PooledFamily`."""

    space: Space = derived()

    def features(self, observation: Float[Array, " feature"]) -> Float[Array, " feature"]:
        """Return the observation, which is already the instance's features and parameters."""
        return observation

    def action_space(self) -> Space:
        """Return the set that contains the actions of every instance."""
        return self.space


@serializable("family.pooled")
class PooledFamily(ProblemFamily):
    """Each run draws an instance. Each period is simulated for one instance of every group, and one is selected.

    Its `cost` is the instance's `gaps_on`, divided by the instance's scale. Its other metrics are the instance's.

    Attributes:
        groups: The instances, by structure. The pool lists the groups one after the other.
        group_sizes: The number of instances in each.
        cost_scales: Each instance's mean absolute cost per period, under an untrained policy.
        event_cost: The mean cost of the instances' rare events, divided by their mean scale.
        ratios: Those of the instances' `accounts`.
        names_of_parts: The instances' `part_names`.
        warmup: The argument of `scored_from`.
        policy_adapter: That of `neural` and `ppo`, if the family is for one of them.
        is_training: Whether each instance is replaced by its adapter's training problem.
    """

    encoder: PaddedEncoder = derived(persistent=True)
    groups: tuple[Instance, ...] = derived(())
    group_sizes: tuple[int, ...] = derived((), static=True)
    cost_scales: Float[np.ndarray, " instance"] = derived()
    event_cost: float = derived(0.0)
    ratios: tuple[tuple[str, str], ...] = derived((), static=True)
    names_of_parts: tuple[str, ...] = derived((), static=True)
    warmup: ArrayLike = derived(0)
    policy_adapter: FamilyAdapter | None = derived()
    is_training: bool = derived(False, static=True)

    @property
    @override
    def accounts(self) -> Accounts:  # type: ignore[override]
        return Accounts(ratios=self.ratios)

    @override
    def start(self, key: Array) -> FamilyState:
        index_key, start_key = jax.random.split(key)
        index = jax.random.randint(index_key, (), 0, sum(self.group_sizes), "int32")
        return FamilyState(index, tuple(problem.start(start_key) for problem, _ in self._take_instances(index)))

    @override
    def draw(self, key: Array, periods: int) -> Array:
        return jax.random.split(key, periods)

    @override
    def step(self, state: FamilyState, action: Action, draw: Array) -> tuple[FamilyState, Metrics]:
        group = self._find_group(state.index)
        next_states = []
        quantities = []
        for position, (problem, encoder) in enumerate(self._take_instances(state.index)):
            previous = state.states[position]
            decoded = encoder.decode_action(action, problem.observe(previous))
            result = compute_transition(problem, previous, decoded, sample_period_draw(problem, draw))
            # Another instance's actions could make this state overflow, which would put NaN in the gradient.
            next_states.append(jax.tree.map(partial(jnp.where, group == position), result.next_state, previous))
            cost = result.metrics[problem.accounts.gaps_on] / jnp.asarray(self.cost_scales)[state.index]
            quantities.append(self._weight_ratios(result.metrics) | {"cost": cost})
        names = [name for name in quantities[0] if all(name in entry for entry in quantities)]
        selected = select_by_index(group, [{name: entry[name] for name in names} for entry in quantities])
        return FamilyState(state.index, tuple(next_states)), selected

    @override
    def score(self, flows: Metrics) -> Metrics:
        return flows | {name: flows[name] / (flows[weight] + EPSILON) for name, weight in self.ratios if name in flows}

    @override
    def observe(self, state: FamilyState) -> Observation:
        observations = [
            encoder.encode_observation(problem.observe(instance_state))
            for (problem, encoder), instance_state in zip(self._take_instances(state.index), state.states, strict=True)
        ]
        return self.encoder.merge_observations(observations, self._find_group(state.index))

    @override
    def status(self, state: FamilyState) -> Array:
        instances = zip(self._take_instances(state.index), state.states, strict=True)
        statuses = [jnp.asarray(problem.status(instance_state), "int8") for (problem, _), instance_state in instances]
        return select_by_index(self._find_group(state.index), statuses)

    @override
    def action_space(self) -> Space:
        return self.encoder.space if isinstance(self.encoder, FeatureEncoder) else super().action_space()

    @override
    def get_problem_info(self) -> FamilyInfo | None:
        return FamilyInfo(space=self.encoder.space) if isinstance(self.encoder, FeatureEncoder) else None

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter of `neural` and `ppo`."""
        return FamilyAdapter

    @override
    def scored_from(self, warmup: ArrayLike) -> Self:
        return replace_unvalidated(self, warmup=warmup)

    @override
    def rare_event(self) -> tuple[str, float]:
        return "cost", self.event_cost

    @property
    @override
    def part_names(self) -> tuple[str, ...]:
        return self.names_of_parts

    @override
    def drop_instances(self) -> Self:
        """Keep one instance, from which an agent can still trace the shapes of states and observations."""
        group, cost_scales = jax.tree.map(lambda leaf: leaf[:1].copy(), (self.groups[0], self.cost_scales))
        return replace_unvalidated(self, groups=(group,), group_sizes=(1,), cost_scales=cost_scales)

    def _find_group(self, index: Array) -> Array:
        return (index >= np.cumsum(self.group_sizes, dtype=np.int32)).sum(dtype="int32")

    def _take_instances(self, index: Array) -> list[Instance]:
        """Return the instance at `index` of the pool, and for each other group the one that is nearest to it."""
        instances = []
        for group, size in zip(self.groups, self.group_sizes, strict=True):
            problem, encoder = _take_row(group, jnp.clip(index, 0, size - 1))
            if self.is_training:
                problem = encoder.build_training_problem(replace_unvalidated(problem, episode=self.episode))
            instances.append(Instance(problem.scored_from(self.warmup), encoder))
            index = index - size
        return instances

    def _weight_ratios(self, metrics: Metrics) -> Metrics:
        """Return the scalar `metrics`, with each ratio multiplied by its denominator so that it can be summed."""
        scalars = {name: value for name, value in metrics.items() if not jnp.ndim(value)}
        return scalars | {name: scalars[name] * scalars[weight] for name, weight in self.ratios if name in scalars}


def build_family(instances: Sequence[Problem], agent: Policy, episode: Episode) -> ProblemFamily:
    """Return the family on which an unbound `agent` is trained: the instances' own, or else a `PooledFamily`.

    Args:
        instances: Problems that are configured for `episode`.
        agent: The agent.
        episode: The length and the warm-up of a run.

    Raises:
        ParameterError: If the instances cannot share one agent, or exceed a limit of the pool.
    """
    first = instances[0]
    for instance in instances:
        message = f"its problems must be of one kind; got {type(first).__name__} and {type(instance).__name__}"
        require(type(instance) is type(first), "trained_on", message)
    if isinstance(first, HasFamilyModel) and (family := first.build_family(instances, agent)):
        return family
    return _build_pooled_family(instances, agent, episode)


def _build_pooled_family(instances: Sequence[Problem], agent: Policy, episode: Episode) -> PooledFamily:
    part_names = instances[0].part_names
    for instance in instances:
        message = f"its problems must list the same parts in the same order; got {part_names} and {instance.part_names}"
        require(instance.part_names == part_names, "trained_on", message)
    encoder: PaddedEncoder
    policy_adapter = None
    if isinstance(agent, NetworkAgent):
        encoder, encoders = AdapterEncoder(uses_gradients=agent.uses_gradients).bind_pool(instances)
        policy_adapter = FamilyAdapter.from_adapters([bound.adapter for bound in encoders])
        groups = stack_by_structure(list(map(Instance, instances, encoders)))
    else:
        encoder, feature_encoders = FeatureEncoder.from_instances(instances).bind_pool(instances)
        groups = stack_by_structure(list(map(Instance, instances, feature_encoders)))
    feature_count = max(_count_features(group) for group in groups)
    groups = tuple(
        group._replace(encoder=replace_unvalidated(group.encoder, feature_count=feature_count)) for group in groups
    )
    scales = np.concatenate([_measure_cost_scales(group, episode) for group in groups])
    is_measured = np.isfinite(scales) & (scales > 0)
    scales = np.where(is_measured, scales, np.median(scales[is_measured]) if is_measured.any() else 1)
    return PooledFamily(
        encoder=replace_unvalidated(encoder, feature_count=feature_count),
        groups=groups,
        group_sizes=tuple(len(group.encoder.parameters) for group in groups),
        cost_scales=scales,
        event_cost=float(np.mean([instance.rare_event()[1] for instance in instances]) / scales.mean()),
        ratios=instances[0].accounts.ratios,
        names_of_parts=part_names,
        policy_adapter=policy_adapter,
    )


def _take_row(group: Instance, row: ArrayLike) -> Instance:
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, row, keepdims=False), group)


def _count_features(group: Instance) -> int:
    def allocate_features(group: Instance, key: Array) -> Array:
        problem, encoder = _take_row(group, 0)
        return jnp.zeros(encoder.count_instance_features(problem.observe(problem.start(key))))

    return len(jax.eval_shape(allocate_features, group, KEY_SHAPE))


@partial(jax.jit, static_argnames="episode")
def _measure_cost_scales(group: Instance, episode: Episode) -> Float[Array, " instance"]:
    """Return each instance's mean absolute cost per period under its encoder's reference policy."""
    periods = min(episode.periods, _MAX_REFERENCE_PERIODS)
    warmup = min(episode.warmup, periods // 2)

    def simulate_run(row: Array, run: Array) -> Array:
        problem, encoder = _take_row(group, row)
        problem = problem.scored_from(warmup)

        def simulate_period(state: State, period: Array) -> tuple[State, Array]:
            action_key, draw_key = jax.random.split(streams.key_for(streams.MODEL_STREAM, run, period + 1))
            action = encoder.sample_reference_action(problem.observe(state), action_key)
            result = compute_transition(problem, state, action, sample_period_draw(problem, draw_key))
            return result.next_state, result.metrics[problem.accounts.gaps_on]

        state = problem.start(streams.key_for(streams.MODEL_STREAM, run, 0))
        return abs(lax.scan(simulate_period, state, jnp.arange(periods))[1][warmup:]).mean()

    def measure_instance(row: Array) -> Array:
        return jax.vmap(partial(simulate_run, row))(jnp.arange(_REFERENCE_RUN_COUNT)).mean()

    return lax.map(measure_instance, jnp.arange(len(group.encoder.parameters)), batch_size=_REFERENCE_BATCH_SIZE)
