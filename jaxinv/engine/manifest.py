"""Build a sweep's manifest, which identifies its results and makes them readable without running its code."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxinv.core import Accounts
from jaxinv.core.backends import BackendChoice
from jaxinv.core.binding import get_traits, needs_preparation
from jaxinv.engine import devices
from jaxinv.engine.platforms import GPU
from jaxinv.learning.rule import Rule
from jaxinv.spec import plugins
from jaxinv.spec.coverage import describe_coverage
from jaxinv.spec.family_scenario import FamilyScenario
from jaxinv.spec.grid import ParameterGrid
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.saved import Saved
from jaxinv.spec.scenarios import ProblemBlock, Scenario
from jaxinv.spec.spec import Spec
from jaxinv.store.migrations import FORMAT_VERSION
from jaxinv.store.phases import build_phases

JsonValue = Any  # the schema of a spec depends on its plug-ins
JsonObject = dict[str, JsonValue]

_SIMULATION_PACKAGES = ("kernel", "core", "learning", "inventory", "bayes", "spec", "engine", "store")


def build_manifest(spec: Spec, backend_choices: Mapping[str, Iterable[BackendChoice]]) -> JsonObject:
    """Return the manifest of `spec`, given the `backend_choices` of each policy by name."""
    problems = _describe_problems(spec)
    return {
        "jaxinv_format": FORMAT_VERSION,
        "name": spec.name,
        "identity": compute_identity(spec),
        "runs": count_planned_runs(spec),
        "seeds": spec.settings.seed_count,
        "inherits": [],
        "earlier": [],
        "problems": problems + [_describe_distribution(scenario, spec) for scenario in spec.family_scenarios],
        "problem_axes": {name: grid.describe_axes() for name, grid in spec.problem_grids.items()},
        "policies": [
            {
                "name": policy_grid.name,
                "given": _list_given_labels(policy_grid.grid),
                "points": policy_grid.grid.size,
                "swept": list(policy_grid.grid.get_swept_values(0)),
                "trained_on": policy_grid.trained_on and policy_grid.trained_on.name,
                "coverage": describe_coverage(policy_grid),
                "selected_on": policy_grid.selected_on and policy_grid.selected_on.name,
                "indices": policy_grid.grid.index_count,
                "axes": policy_grid.grid.describe_axes(),
                "training_rounds": build_phases(spec.resolved)[0].adapt_to_policy(policy_grid.search).rounds_left + 1,
                "races": policy_grid.search.races,
                "edges": policy_grid.grid.find_edge_thresholds(),
                "backends": [
                    {"backend": backend, "reason": reason} for backend, reason in backend_choices[policy_grid.name]
                ],
                **_describe_dependencies(policy_grid),
            }
            for policy_grid in spec.policy_grids
        ],
        "spec": spec.resolved,
    }


def _describe_problems(spec: Spec) -> list[JsonObject]:
    families: dict[str, JsonObject] = {}
    rare_events: dict[ProblemBlock, tuple[str, float | list[float]]] = {}
    entries = []
    with devices.set_precision(spec.settings.precision):
        for scenario in spec.scenarios:
            block = scenario.block
            if scenario.family not in families:
                families[scenario.family] = _describe_family(scenario, scenario.problem.accounts)
            if block not in rare_events:
                with plugins.add_error_context(f"problem {scenario.name!r}", scenario.classes):
                    metric_name, block_costs = block.prepared.rare_event()
                rare_events[block] = metric_name, np.asarray(block_costs, float).tolist()
            metric_name, costs = rare_events[block]
            entries.append(
                {
                    "name": scenario.name,
                    **families[scenario.family],
                    "swept": scenario.columns,
                    "hazard": [metric_name, costs[scenario.index_in_block] if isinstance(costs, list) else costs],
                    "replays": block.first_problem.max_periods is not None,
                }
            )
    return entries


def _describe_distribution(scenario: FamilyScenario, spec: Spec) -> JsonObject:
    """Return the entry of a generalist's training distribution, on which no policy is evaluated."""
    with devices.set_precision(spec.settings.precision):
        family = scenario.prepared
    metric_name, event_cost = family.rare_event()
    return {
        "name": scenario.name,
        **_describe_family(scenario, family.accounts),
        "swept": {},
        "hazard": [metric_name, float(event_cost)],
        "replays": False,
        "is_distribution": True,
    }


def _describe_family(scenario: Scenario, accounts: Accounts) -> JsonObject:
    return {
        "family": scenario.family,
        "periods": scenario.periods,
        "warmup": scenario.warmup,
        "parts": list(accounts.parts),
        "traced": list(accounts.traced),
        "ratios": dict(accounts.ratios),
        "gaps_on": accounts.gaps_on,
        "undiscounted": accounts.undiscounted,
        "cash": accounts.cash,
        "action": accounts.action,
        "code": _compute_unordered_digest(plugins.read_sources(scenario.classes)),
    }


def _list_given_labels(grid: ParameterGrid) -> list[str]:
    """Return the `given` label of each variant of `grid`, or a single label if all are equal."""
    labels = [grid.build_point(variant * grid.inner_size).given for variant in range(grid.variant_count)]
    return labels if len(set(labels)) > 1 else labels[:1]


def count_planned_runs(spec: Spec) -> dict[str, int]:
    """Return the number of runs in each phase. Fewer are run in a race, or if too many grid points fail."""
    return {
        phase.name: spec.settings.tunings
        * sum(
            len(policy_grid.get_scenarios(phase.stage)) * phase.count_runs(policy_grid.search)
            for policy_grid in spec.policy_grids
        )
        for phase in build_phases(spec.resolved)
    }


def compute_identity(spec: Spec) -> dict[str, str]:
    """Return the values that must be equal for two sets of runs to belong to one sweep."""
    spec_text = json.dumps(strip_directories(spec.resolved | {"report": None}), sort_keys=True)
    saved_digests = _list_saved_digests(*(policy_grid.grid for policy_grid in spec.policy_grids))
    return {
        "spec": compute_digest(spec_text.encode()),
        "saved policy": compute_digest("".join(saved_digests).encode()),
        "plug-in code": _compute_unordered_digest(plugins.read_sources(spec.classes)),
        "version of jaxinv": _compute_package_digest(),
        "version of JAX": jax.__version__,
        "platform": jax.default_backend(),
    }


def _list_saved_digests(*grids: ParameterGrid) -> list[str]:
    return [policy.digest for grid in grids if isinstance(grid.base, Saved) for policy in grid.iterate_meshes()]


def _describe_dependencies(policy_grid: PolicyGrid) -> JsonObject:
    """Return what a policy's runs depend on besides its parameters, which determines how its sweep can grow."""
    grid = policy_grid.grid
    corners = policy_grid.specialize_corners()
    is_trained = policy_grid.is_trainable
    differs_by_tuning = (
        is_trained
        or grid.resample_for_tuning(1) is not grid
        or any(needs_preparation(policy) and get_traits(policy).prepares_at_random for policy in corners)
    )
    return {
        "trains": is_trained,
        "differs_by_tuning": differs_by_tuning,
        "follows_objective": any(isinstance(policy, Rule) and needs_preparation(policy) for policy in corners),
        "code": sorted(map(compute_digest, plugins.read_sources(grid.classes))),
        "saved": _list_saved_digests(grid),
        "training_problems": _list_training_problems(policy_grid),
    }


def _list_training_problems(policy_grid: PolicyGrid) -> list[str]:
    """Return the names of the spec's problems that a generalist is trained on."""
    scenario = policy_grid.trained_on
    return [source.name for source in scenario.distribution.sources] if isinstance(scenario, FamilyScenario) else []


def get_default_directory(spec: Spec) -> Path:
    """Return an output directory named after the sweep's identity, so that only the same sweep resumes in it."""
    return Path("results", f"{spec.name}-{compute_digest(json.dumps(compute_identity(spec)).encode())[:8]}")


@cache
def get_environment() -> dict[str, str]:
    """Return the package versions and the hardware, which determine a run's rounding."""
    optional_entries = {"xla_flags": os.environ.get("XLA_FLAGS"), "cuda": _describe_cuda()}
    return {
        **{package: version(package) for package in ("jaxinv", "jax", "jaxlib", "llvmlite", "optax", "numpy")},
        "python": platform.python_version(),
        "device": jax.local_devices()[0].device_kind,
        "machine": platform.machine(),
        "cpu_features": get_cpu_features(),
        **{name: value for name, value in optional_entries.items() if value},
    }


def get_cpu_features() -> str:
    """Return the CPU's instruction set extensions, as `numpy.show_runtime` lists them, separated by spaces."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return " ".join(sorted(name for name, is_present in features.items() if is_present))


def _describe_cuda() -> str:
    """Return the versions of the CUDA libraries, and the compiler options for GPUs."""
    if jax.default_backend() == "cpu":
        return ""
    packages = sorted(
        f"{package.name} {package.version}"
        for package in distributions()
        if package.name.startswith(("nvidia", "jax-cuda", "jax_cuda"))
    )
    options = json.dumps(devices.get_compiler_options(1, GPU))
    return "; ".join([jax.local_devices()[0].client.platform_version, *packages, options])


def strip_directories(value: JsonValue) -> JsonValue:
    """Reduce the paths of plug-ins and saved policies to file names. Their content identifies them."""
    if isinstance(value, dict):
        return {
            key: Path(item).name if _is_path(value, key) else strip_directories(item) for key, item in value.items()
        }
    return [strip_directories(item) for item in value] if isinstance(value, list) else value


def _is_path(table: JsonObject, key: str) -> bool:
    if key == "file":
        return table.get("kind") == "saved" and isinstance(table[key], str)
    return key in ("kind", "defined_by") and plugins.is_plugin(table[key])


@cache
def _compute_package_digest() -> str:
    root = Path(__file__).parents[1]
    files = (file for package in _SIMULATION_PACKAGES for file in (root / package).rglob("*.py"))
    return _compute_unordered_digest(file.read_bytes() for file in files)


def _compute_unordered_digest(contents: Iterable[bytes]) -> str:
    return compute_digest("".join(sorted(map(compute_digest, contents))).encode())


def compute_digest(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]
