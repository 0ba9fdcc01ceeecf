"""Rebuild the policy of a grid point from a stored sweep."""

from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from jaxinv.core import Policy
from jaxinv.core.binding import (
    bind_problem,
    is_retargetable,
    needs_preparation,
    needs_training,
    replace_horizon,
    retarget_policy,
)
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.engine import devices, manifest
from jaxinv.engine.adaptive_sampling import load_proposals
from jaxinv.engine.grid_point import GridPoint
from jaxinv.engine.policy_building import PolicyBuilder
from jaxinv.engine.stored_trainings import TrainingLocation, restore_agent
from jaxinv.errors import InputError
from jaxinv.learning import Agent
from jaxinv.spec import plugins
from jaxinv.spec.scenarios import Scenario
from jaxinv.spec.spec import Spec, load_spec
from jaxinv.store.phases import count_rounds
from jaxinv.store.store import Store


class StoredPolicyKey(NamedTuple):
    """Identifies a scored policy in a stored sweep."""

    problem: str
    policy: str
    stage: str
    tuning: int
    point: int
    seed: int
    fitted: dict[str, float]  # the fitted parameters that its runs report


def load_stored_policy(store: Store, key: StoredPolicyKey, allow_code: bool) -> Policy:
    """Return the policy that `key` identifies. Fits and trainings are read from `store`, and solvers run again.

    Raises:
        InputError: If the spec loads code and `allow_code` is False, that code has changed, or the training is missing.
    """
    plugin_names = plugins.list_external_references(store.manifest["spec"])
    if plugin_names and not allow_code:
        raise InputError(f"the stored spec loads {', '.join(plugin_names)}; pass allow_code=True if you trust it")
    spec = load_spec(store.manifest["spec"])
    _validate_sources(spec, store)
    load_proposals(spec, store)
    point = _find_grid_point(spec, store, key)
    with (
        devices.set_precision(spec.settings.precision),
        plugins.add_error_context(f"policy {key.policy!r}", spec.classes),
    ):
        policy = point.policy
        if fitted := _collect_fitted_parameters(policy, key.fitted):
            policy = replace_unvalidated(policy, **fitted)
            if not needs_preparation(policy):
                has_vectors = any(map(np.ndim, fitted.values()))  # which are stored in the scored problem's order
                scenario = spec.get_scenario(key.problem) if has_vectors else point.training_scenario
                return bind_problem(policy, scenario.prepared)
        policy = PolicyBuilder(spec, devices.get_platform(), store).build_untrained_policy(point)
        target = spec.get_scenario(key.problem)
        if not isinstance(policy, Agent):
            return _retarget_to_scenario(policy, target)
        is_trained = needs_training(policy)
        location = _find_training(store, point, key, count_rounds(spec.resolved)) if is_trained else None
        if location or not is_trained:
            return _retarget_to_scenario(restore_agent(policy, point, store, location), target)
    raise InputError(f"policy {key.policy!r}: no training with the seed {key.seed} is stored; seeds start at 0")


def _retarget_to_scenario(policy: Policy, scenario: Scenario) -> Policy:
    """Return a generalist for the problem and the run length of `scenario`, and any other policy unchanged."""
    if not is_retargetable(policy):
        return policy
    return replace_horizon(retarget_policy(policy, scenario.prepared), float(scenario.periods))


def _validate_sources(spec: Spec, store: Store) -> None:
    current = manifest.compute_identity(spec)
    for part in ("plug-in code", "saved policy"):
        if current[part] != store.manifest["identity"].get(part, current[part]):
            raise InputError(f"the {part} that the stored spec names has changed since the sweep ran")


def _find_grid_point(spec: Spec, store: Store, key: StoredPolicyKey) -> GridPoint:
    policy_grid = next(policy_grid for policy_grid in spec.policy_grids if policy_grid.name == key.policy)
    point_index = policy_grid.grid.reindex_point(key.point, store.manifest["policies"][policy_grid.index]["swept"])
    if point_index is None or (point_index != key.point and policy_grid.is_trainable):
        raise InputError(
            f"policy {key.policy!r}: another version of jaxinv indexed its grid points differently; "
            "call jaxinv.train with its parameters"
        )
    return GridPoint(
        policy_grid, policy_grid.get_training_scenario(spec.get_scenario(key.problem)), key.tuning, point_index
    )


def _find_training(store: Store, point: GridPoint, key: StoredPolicyKey, round_count: int) -> TrainingLocation | None:
    """Return the training of the latest halving round. In partial results, it may be unfinished."""
    trainings = store.find_trainings()
    for rounds_left in range(round_count):
        if location := trainings.get(point.get_training_key(key.stage, key.seed, rounds_left)):
            return location
    return None


def _collect_fitted_parameters(policy: Policy, columns: dict[str, float]) -> dict[str, float | np.ndarray]:
    """Return the parameters in `columns`, where a vector has a column for each entry: `levels_0`, `levels_1`, ..."""
    fitted: dict[str, float | np.ndarray] = {}
    for name in get_parameters(type(policy)):
        entry_names = takewhile(columns.__contains__, map(f"{name}_{{}}".format, count()))
        if entries := [columns[entry_name] for entry_name in entry_names]:
            fitted[name] = np.array(entries)
        elif name in columns:
            fitted[name] = columns[name]
    return fitted
