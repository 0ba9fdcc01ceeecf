"""The mapping from observations to a network's inputs, and from its outputs to actions."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol, Self, runtime_checkable

from jax import Array

from jaxinv.core import Component, Policy, Problem, derived
from jaxinv.core.problem import Action, Observation
from jaxinv.core.registry import serializable

MAX_EPISODE_LENGTH = 256  # in training, unless an adapter sets `episode_length`


@serializable(
    "policy_adapter",
    continuous_dim="reals",
    discrete_action_count="choices",
    part_count="members",
    effective_horizon="reach",
)
class PolicyAdapter(Component, ABC):
    """Defines a network's features and its action parameterization on one problem.

    Attributes:
        continuous_dim: The number of continuous outputs, which come first. It may be 0.
        discrete_action_count: The number of values of a discrete choice, whose outputs follow. It may be 0.
        part_count: The number of parts, such as stores, that share one network. If above 1, the features are
            [feature, part] flattened, and so are the outputs, which `compute_logits` may combine over the parts.
        effective_horizon: About how many periods an action affects.
        uses_gradients: Whether training differentiates the model, and so has access to its costs.
        episode_length: The periods of a training episode; by default the run's, up to `MAX_EPISODE_LENGTH`.
        layout: The layout that another problem must have, where an equal feature count is not sufficient.
    """

    continuous_dim: int = derived(0, static=True)
    discrete_action_count: int = derived(0, static=True)
    part_count: int = derived(1, static=True)
    effective_horizon: float | Array = derived(10.0)
    uses_gradients: bool = derived(False, static=True)
    episode_length: int | None = derived(static=True)
    layout: str | None = derived(static=True)

    has_fitted_levels: ClassVar[bool] = False  # whether preparation changes it, so that a training must store it
    supports_latent_state: ClassVar[bool] = False
    orthogonalizes_updates: ClassVar[bool] = False  # whether `neural` uses Muon, which suits many correlated features

    @classmethod
    @abstractmethod
    def build(cls, problem: Problem, uses_gradients: bool) -> Self:
        """Return the adapter for the prepared `problem`."""

    def fit_levels(self, problem: Problem, periods: int, key: Array, sees_latent_state: bool) -> Self:
        """Return this adapter with the untrained network's policy fitted to `problem`."""
        return self

    def start_from_base_policy(self, base_policy: Policy) -> Self:
        """Return this adapter with the untrained network acting as the fitted `base_policy`, if it can."""
        return self

    def build_training_problem(self, problem: Problem) -> Problem:
        """Return the problem that training simulates in place of `problem`."""
        return problem

    def build_measured_problem(self, problem: Problem) -> Problem:
        """Return a problem whose periods need as much memory as those of `build_training_problem`."""
        return self.build_training_problem(problem)

    def build_validation_problem(self, problem: Problem) -> Problem:
        """Return the problem that validation simulates in place of `problem`."""
        return problem

    def get_visible_observation(self, observation: Observation) -> Observation:
        """Return the part of the network's observation that is not latent."""
        return observation

    @property
    def choice_shape(self) -> tuple[int, ...]:
        """`()` for one discrete choice, or `(n,)` for n independent ones."""
        return ()

    @property
    def output_count(self) -> int:
        """The number of network outputs, over all parts."""
        return self.continuous_dim + self.discrete_action_count

    @abstractmethod
    def compute_features(self, observation: Observation, remaining_periods: Array) -> Array:
        """Return the network's inputs, in about [-1, 1]. `remaining_periods` counts the periods after this one."""

    @abstractmethod
    def compute_action(
        self, continuous_outputs: Array, choice: Array, observation: Observation, remaining_periods: Array
    ) -> Action:
        """Return the problem's action. It should be reasonable when `continuous_outputs` is 0, as before training."""

    def compute_logits(self, outputs: Array, features: Array) -> Array:
        """Return logits of shape `(discrete_action_count, *choice_shape)`. All arrays may have a last batch axis."""
        return outputs

    def compute_coupled_logits(self, outputs: Array, features: Array) -> Array:
        """Return the logits, given the continuous `outputs` too. By default those have no effect."""
        return self.compute_logits(outputs[self.continuous_dim :], features)

    def estimate_cost_scale(self, mean_cost: Array) -> Array:
        """Return the approximate cost of a suboptimal discrete choice, which scales the entropy bonus."""
        return mean_cost / 2


@runtime_checkable
class HasPolicyAdapter(Protocol):
    """A problem with its own features and action parameterization for `neural` and `ppo`."""

    def get_policy_adapter(self) -> type[PolicyAdapter]:
        """Return the adapter class."""
