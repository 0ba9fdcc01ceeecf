"""Queries on a sweep's manifest."""

from jaxinv.store.migrations import Manifest
from jaxinv.store.phases import SearchMethod, get_population


def list_evaluated_problems(manifest: Manifest, policy: str) -> list[str]:
    """Return the names of the problems that a policy is evaluated on."""
    names = next(set(table["problems"] or ()) for table in manifest["spec"]["policy"] if table["name"] == policy)
    entries = (entry for entry in manifest["problems"] if not entry.get("is_distribution"))
    return [entry["name"] for entry in entries if not names or {entry["name"], entry["family"]} & names]


def read_search_methods(manifest: Manifest) -> dict[str, SearchMethod]:
    """Return how the tune stage treats each policy's grid."""
    return {
        entry["name"]: SearchMethod(
            entry["points"], get_population(table), entry["training_rounds"] > 1, entry["races"]
        )
        for entry, table in zip(manifest["policies"], manifest["spec"]["policy"], strict=True)
    }


def find_halved_trainings(manifest: Manifest) -> set[str]:
    """Return the policies that are trained further in each round of halving."""
    return {policy for policy, search in read_search_methods(manifest).items() if search.halves_training}


def find_selection_problems(manifest: Manifest) -> dict[str, str]:
    """Return, by policy, the problem whose runs select its best point for all problems."""
    return {entry["name"]: entry["selected_on"] for entry in manifest["policies"] if entry["selected_on"]}


def find_selection_only_pairs(manifest: Manifest) -> set[tuple[str, str]]:
    """Return each (problem, policy) that has tune runs to select a best point, but is not evaluated."""
    return {
        (problem, policy)
        for policy, problem in find_selection_problems(manifest).items()
        if problem not in list_evaluated_problems(manifest, policy)
    }
