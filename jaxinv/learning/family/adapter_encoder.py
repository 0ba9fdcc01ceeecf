"""The encoder and the policy adapter of `neural` and `ppo`, through which each instance keeps its own adapter."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from jaxinv.core import Problem, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import Action, Observation
from jaxinv.core.registry import serializable
from jaxinv.learning.adapter import PolicyAdapter
from jaxinv.learning.family.padded_encoder import PaddedEncoder, select_by_index
from jaxinv.learning.network_agent import get_adapter_class

_FAR_FROM_END = 2**20  # remaining periods, at which no adapter accounts for the end of a run


class FamilyObservation(NamedTuple):
    """The observation of one instance of each group, with its encoder, and the index of the group that counts."""

    encoders: tuple["AdapterEncoder", ...]
    observations: tuple[Observation, ...]
    group: Array


@serializable("family.adapter_encoder")
class AdapterEncoder(PaddedEncoder):
    """Passes an instance's adapter to `FamilyAdapter` within the observation.

    Attributes:
        uses_gradients: That of the agent.
        output_shape: That of the family's network; None until the pool is bound.
        adapter: That of the bound instance.
    """

    uses_gradients: bool = derived(False, static=True)
    output_shape: "OutputShape | None" = derived(static=True)
    adapter: PolicyAdapter = derived()

    @override
    def _attach_instance(self, problem: Problem) -> Self:
        adapter = get_adapter_class(problem).build(problem, self.uses_gradients)
        if self.output_shape is not None:
            self.output_shape.validate_adapter(adapter)
        return replace_unvalidated(self, adapter=adapter)

    @override
    def bind_pool(self, instances: Sequence[Problem]) -> tuple[Self, list[Self]]:
        """All instances are trained on episodes of the longest length that any adapter sets."""
        encoder, bound_encoders = super().bind_pool(instances)
        adapters = [bound.adapter for bound in bound_encoders]
        output_shape = OutputShape.from_adapter(max(adapters, key=lambda adapter: adapter.output_count))
        for adapter in adapters:
            output_shape.validate_adapter(adapter)
        episode_length = max(adapter.episode_length or 0 for adapter in adapters) or None
        return replace_unvalidated(encoder, output_shape=output_shape), [
            replace_unvalidated(bound, adapter=replace_unvalidated(bound.adapter, episode_length=episode_length))
            for bound in bound_encoders
        ]

    @override
    def encode_observation(self, observation: Observation) -> FamilyObservation:
        return FamilyObservation((self,), (observation,), jnp.int32(0))

    @override
    def count_instance_features(self, observation: Observation) -> int:
        return len(self.adapter.compute_features(observation, jnp.int32(0)))

    @override
    def merge_observations(self, observations: Sequence[FamilyObservation], group: Array) -> FamilyObservation:
        encoders = tuple(observation.encoders[0] for observation in observations)
        return FamilyObservation(encoders, tuple(observation.observations[0] for observation in observations), group)

    @override
    def sample_reference_action(self, observation: Observation, key: Array) -> Action:
        adapter = self.adapter
        remaining_periods = jnp.int32(_FAR_FROM_END)
        continuous_outputs, discrete_outputs = jnp.split(jnp.zeros(adapter.output_count), [adapter.continuous_dim])
        choice = jnp.int32(0)
        if adapter.discrete_action_count:
            logits = adapter.compute_logits(discrete_outputs, adapter.compute_features(observation, remaining_periods))
            choice = jax.random.categorical(key, logits, 0)
        return adapter.compute_action(continuous_outputs, choice, observation, remaining_periods)

    @override
    def build_training_problem(self, problem: Problem) -> Problem:
        return self.adapter.build_training_problem(problem)


@serializable("family.output_shape")
class OutputShape(NamedTuple):
    """The attributes of a `PolicyAdapter` that determine the meaning of a network's outputs."""

    continuous_dim: int
    part_count: int
    discrete_action_count: int
    choice_shape: tuple[int, ...]
    output_count: int

    @classmethod
    def from_adapter(cls, adapter: PolicyAdapter) -> "OutputShape":
        """Return the shape of the outputs of `adapter`."""
        return cls._make(getattr(adapter, name) for name in cls._fields)

    def validate_adapter(self, adapter: PolicyAdapter) -> None:
        """Raise a `ParameterError` unless `adapter` can act on these outputs. It may ignore the discrete choice."""
        actual = OutputShape.from_adapter(adapter)
        has_equal_quantities = (actual.continuous_dim, actual.part_count) == (self.continuous_dim, self.part_count)
        differences = [
            f"{name} {value} and {getattr(actual, name)}"
            for name, value in self._asdict().items()
            if value != getattr(actual, name)
        ]
        require(
            actual == self or (has_equal_quantities and not actual.discrete_action_count),
            "a generalist",
            f"its problems must have actions that one network can share; got {', '.join(differences)}",
        )


@serializable("family.adapter")
class FamilyAdapter(PolicyAdapter):
    """Evaluates the adapter of each group and selects one result, so that the network runs once.

    Attributes:
        widest_adapter: That of an instance with the most outputs, which defines the logits.
    """

    widest_adapter: PolicyAdapter = derived()

    @classmethod
    def from_adapters(cls, adapters: Sequence[PolicyAdapter]) -> Self:
        """Return the adapter of a family, given those of its instances."""
        widest = max(adapters, key=lambda adapter: adapter.output_count)
        return cls(
            continuous_dim=widest.continuous_dim,
            discrete_action_count=widest.discrete_action_count,
            part_count=widest.part_count,
            effective_horizon=float(np.mean([adapter.effective_horizon for adapter in adapters])),
            uses_gradients=widest.uses_gradients,
            episode_length=widest.episode_length,
            widest_adapter=widest,
        )

    @classmethod
    @override
    def build(cls, problem: Problem, uses_gradients: bool) -> Self:
        return problem.policy_adapter  # type: ignore[attr-defined]

    @override
    def build_training_problem(self, problem: Problem) -> Problem:
        return replace_unvalidated(problem, is_training=True)

    @property
    @override
    def choice_shape(self) -> tuple[int, ...]:
        return self.widest_adapter.choice_shape

    @property
    @override
    def output_count(self) -> int:
        return self.widest_adapter.output_count

    @override
    def compute_logits(self, outputs: Array, features: Array) -> Array:
        return self.widest_adapter.compute_logits(outputs, features)

    @override
    def compute_features(self, observation: FamilyObservation, remaining_periods: Array) -> Array:
        features = [
            encoder.append_parameters(encoder.adapter.compute_features(seen, remaining_periods), self.part_count)
            for encoder, seen in zip(observation.encoders, observation.observations, strict=True)
        ]
        return select_by_index(observation.group, features)

    @override
    def compute_action(
        self, continuous_outputs: Array, choice: Array, observation: FamilyObservation, remaining_periods: Array
    ) -> Action:
        actions = []
        for encoder, seen in zip(observation.encoders, observation.observations, strict=True):
            adapter = encoder.adapter
            instance_choice = choice if adapter.discrete_action_count else jnp.zeros(adapter.choice_shape, "int32")
            actions.append(adapter.compute_action(continuous_outputs, instance_choice, seen, remaining_periods))
        return select_by_index(observation.group, actions)
