"""The full names of policies, for the sentences of the verdict."""

import re
from collections.abc import Mapping

from jaxinv.analysis.result_index import ResultIndex

_KIND_NAMES = {"sarsa": "Sarsa", "ppo": "PPO", "neural": "neural network", "reorder_point": "(s,S)"}
# Methods that are named differently if a parameter is nonzero, by (kind, parameter).
_VARIANT_NAMES = {("sarsa", "trace_decay"): "Sarsa(lambda)", ("residual_gradient", "credit_back"): "Direct Credit Back"}


def get_full_name(result_index: ResultIndex, policy: str) -> str:
    """Return the policy's entry in `report.full_names`, or else its method with its name in parentheses."""
    if stated_name := result_index.report_options["full_names"].get(policy):
        return stated_name
    spec_table = result_index.policies[policy].spec_table
    method = _get_method_name(spec_table)
    kind = str(spec_table["kind"]).rpartition(":")[2]
    names_method = any(_normalize_name(name) in _normalize_name(policy) for name in (kind, method))
    return policy if names_method else f"{method} ({policy})"


def get_cross_referenced_name(result_index: ResultIndex, policy: str) -> str:
    """Return the full name, and with it the name that the tables show."""
    stated_name = result_index.report_options["full_names"].get(policy, policy)
    return get_full_name(result_index, policy) if stated_name == policy else f"{stated_name} ({policy})"


def _get_method_name(spec_table: Mapping[str, object]) -> str:
    kind = str(spec_table["kind"]).rpartition(":")[2]  # of a plug-in, the class name
    for (variant_kind, parameter), name in _VARIANT_NAMES.items():
        if kind == variant_kind and spec_table.get(parameter):
            return name
    return _KIND_NAMES.get(kind, kind.replace("_", " "))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
