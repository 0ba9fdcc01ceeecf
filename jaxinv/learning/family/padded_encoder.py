"""The base of the generic encoders, which pad an instance's features and append its varying parameters."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from typing_extensions import override

from jaxinv.core import Problem, derived, require
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.problem import Action, Observation
from jaxinv.learning.family.base import InstanceEncoder
from jaxinv.learning.family.parameter_ranges import ParameterRange, compute_parameter_ranges, read_parameter_values


class PaddedEncoder(InstanceEncoder):
    """The part of the generic encoders that does not depend on the agent.

    Attributes:
        ranges: Those of the family's parameters that give features.
        problem_kind: The kind of the family's instances.
        feature_count: The most features of any instance, without its parameters.
        parameters: The bound instance's standardized parameters.
    """

    ranges: tuple[ParameterRange, ...] = derived((), static=True)
    problem_kind: str = derived("", static=True)
    feature_count: int = derived(0, static=True)
    parameters: Float[np.ndarray, " parameter"] = derived()

    @override
    def bind_instance(self, problem: Problem) -> Self:
        values = read_parameter_values(problem)
        message = f"was trained on problems of kind {self.problem_kind}, and this is of kind {values['kind']}"
        require(values["kind"] == self.problem_kind, "a generalist", message)
        features = [feature for entry in self.ranges for feature in entry.compute_features(values.get(entry.name))]
        with jax.core.eval_context():  # also inside `jit`
            return replace_unvalidated(self._attach_instance(problem), parameters=np.array(features, float))

    def bind_pool(self, instances: Sequence[Problem]) -> tuple[Self, list[Self]]:
        """Return the unbound encoder of a family, and its binding to each of the family's prepared `instances`."""
        rows = [read_parameter_values(instance) for instance in instances]
        ranges = tuple(entry for entry in compute_parameter_ranges(rows) if entry.is_varying)
        encoder = replace_unvalidated(self, ranges=ranges, problem_kind=rows[0]["kind"])
        return encoder, [encoder.bind_instance(instance) for instance in instances]

    def append_parameters(self, features: Array, part_count: int = 1) -> Float[Array, " feature"]:
        """Pad or truncate `features` to `feature_count`, and append the parameters, once for each part."""
        padded = jnp.pad(features, (0, max(0, self.feature_count - len(features))))[: self.feature_count]
        return jnp.append(padded, jnp.repeat(self.parameters, part_count))

    @abstractmethod
    def _attach_instance(self, problem: Problem) -> Self:
        """Return this encoder with what it needs of the concrete `problem`."""

    @abstractmethod
    def count_instance_features(self, observation: Observation) -> int:
        """Return the number of features of the bound instance's `observation`, before padding."""

    @abstractmethod
    def merge_observations(self, observations: Sequence[Observation], group: Array) -> Observation:
        """Return the family's observation, given the encoded one of each group and the index of the current group."""

    @abstractmethod
    def sample_reference_action(self, observation: Observation, key: Array) -> Action:
        """Return the action, on the bound instance, of the untrained policy whose cost is the instance's scale."""

    def build_training_problem(self, problem: Problem) -> Problem:
        """Return the problem that training simulates in place of the bound instance `problem`."""
        return problem


def select_by_index(index: Array, alternatives: Sequence[Observation]) -> Observation:
    """Return `alternatives[index]`. Under `vmap`, `lax.switch` would copy the whole pool for each run."""
    selected = alternatives[0]
    for position, alternative in enumerate(alternatives[1:], 1):
        selected = jax.tree.map(partial(jnp.where, index == position), alternative, selected)
    return selected
