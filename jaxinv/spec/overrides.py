"""Apply the command line's `--set`, `--problem` and `--policy` options to a spec."""

import tomllib
from collections.abc import Iterable, Sequence

from jaxinv.errors import InputError, format_suggestions
from jaxinv.spec import spec_file
from jaxinv.spec.family_scenario import FamilyScenario
from jaxinv.spec.spec import Spec, build_spec
from jaxinv.spec.tables import SpecTable


def load_spec_with_overrides(
    source: str, assignments: Sequence[str], problem_names: Sequence[str], policy_names: Sequence[str]
) -> Spec:
    """Load a spec, override some of its keys, and keep a subset of its problems and policies.

    Args:
        source: A TOML file, the name of a bundled study, or a results directory.
        assignments: Strings of the form `KEY=VALUE`, with a dotted key and a TOML value.
        problem_names: The problems or scenarios to keep. If empty, all are kept.
        policy_names: The policies to keep. If empty, all are kept.

    Raises:
        InputError: If an option or the resulting spec is invalid.
    """
    spec_name, table = spec_file.read_spec_table(source)
    for assignment in assignments:
        _apply_assignment(table, assignment)
    full_spec = build_spec(spec_name, table)
    if not (problem_names or policy_names):
        return full_spec
    table = dict(full_spec.resolved)
    if policy_names:
        _validate_names("--policy", policy_names, [policy_grid.name for policy_grid in full_spec.policy_grids])
        table["policy"] = [entry for entry in table["policy"] if entry["name"] in policy_names]
    _filter_problems(table, full_spec, problem_names)
    table["report"] = _filter_report(table["report"], {entry["name"] for entry in table["policy"]})
    return build_spec(spec_name, table)


def _apply_assignment(table: SpecTable, assignment: str) -> None:
    """Set `policy.KEY` in every policy, or `policy.NAME.KEY` in one, and likewise for problems."""
    key, value = _parse_assignment(assignment)
    if key in ("problem", "policy"):
        raise InputError(f"--set {assignment}: name a key of the {key}, as in {key}.NAME.KEY=VALUE")
    objective = table.get("objective")
    if key.startswith(("objective.min", "objective.max")) and isinstance(objective, dict):
        table["objective"] = {name: bounds for name, bounds in objective.items() if name.startswith("at_")}
    targets = [table]
    section, _, subkey = key.partition(".")
    if section in ("problem", "policy") and subkey:
        entries = {str(entry.get("name") or entry.get("kind")).rpartition(":")[2]: entry for entry in table[section]}
        name = _match_longest_prefix(subkey, entries)
        targets = table[section] if name is None else [entries[name]]
        key = subkey if name is None else subkey.removeprefix(f"{name}.")
    for target in targets:
        _set_dotted_key(target, key, value, assignment)


def _parse_assignment(assignment: str) -> tuple[str, object]:
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not (key and separator):
        raise InputError(
            f"--set takes KEY=VALUE, such as replications=200 or policy.NAME.level=[10,12]; got {assignment!r}"
        )
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text[:1] in ("", "[", "{"):
            raise InputError(f"--set {key}: {text!r} is not a TOML value ({error}); quote its strings") from None
        return key, text  # an unquoted string


def _set_dotted_key(table: SpecTable, key: str, value: object, assignment: str) -> None:
    child_name, separator, subkey = key.partition(".")
    if not separator:
        table[key] = spec_file.normalize_table({key: value})[key]
        return
    child = table.get(child_name) or {}
    if isinstance(child, dict) and subkey.startswith(f"{child.get('name')}."):  # a single member, without a list
        child = [child]
    if spec_file.is_named_list(child):
        members = spec_file.index_by_name(child)
        name = _match_longest_prefix(subkey, members)
        if name is None:
            raise InputError(
                f"--set {assignment}: name a {child_name}, as in {child_name}.NAME.KEY; "
                f"{format_suggestions('', members)}"
            )
        _set_dotted_key(members[name], subkey.removeprefix(f"{name}."), value, assignment)
        return
    if isinstance(child, str):
        child = {"kind": child}
    if not isinstance(child, dict):
        raise InputError(f"--set {assignment}: {child_name} is not a single table, so it has no key {subkey!r}")
    table[child_name] = child
    _set_dotted_key(child, subkey, value, assignment)


def _match_longest_prefix(dotted_key: str, names: Iterable[str]) -> str | None:
    """Return the longest of `names` that `dotted_key` starts with. Names may contain dots."""
    return max((name for name in names if dotted_key.startswith(f"{name}.")), key=len, default=None)


def _filter_problems(table: SpecTable, full_spec: Spec, names: Sequence[str]) -> None:
    """Keep the named problems that a remaining policy runs on. A `trained_on` problem stays, but is not evaluated."""
    valid_names = [name for scenario in full_spec.scenarios for name in (scenario.family, scenario.name)]
    _validate_names("--problem", names, valid_names)
    policy_grids = {policy_grid.name: policy_grid for policy_grid in full_spec.policy_grids}
    policies = []
    families: set[str] = set()
    for entry in table["policy"]:
        policy_grid = policy_grids[entry["name"]]
        scenarios = [scenario for scenario in policy_grid.scenarios if not names or scenario.has_name_in(names)]
        if not scenarios:
            continue
        full_families = set(names) & set(entry["problems"] or names)
        kept_names = [scenario.family if scenario.family in full_families else scenario.name for scenario in scenarios]
        policies.append(entry | {"problems": list(dict.fromkeys(kept_names))} if names else entry)
        trained_on = policy_grid.trained_on
        sources = trained_on.distribution.sources if isinstance(trained_on, FamilyScenario) else [trained_on]
        families |= {scenario.family for scenario in (*scenarios, *sources) if scenario}
    if not policies:
        raise InputError(f"--problem: none of the selected policies runs on {', '.join(map(repr, names))}")
    table["policy"] = policies
    table["problem"] = [entry for entry in table["problem"] if entry["name"] in families]


def _filter_report(report: SpecTable, policy_names: set[str]) -> SpecTable:
    """Drop what names a removed policy, and all custom figures, which may refer to any problem or policy."""
    return report | {
        "compare": [pair for pair in report["compare"] if set(pair) <= policy_names],
        "full_names": {name: full_name for name, full_name in report["full_names"].items() if name in policy_names},
        "figure": [],
    }


def _validate_names(option: str, names: Sequence[str], valid_names: list[str]) -> None:
    for name in set(names) - set(valid_names):
        raise InputError(f"{option}: unknown name {name!r}; {format_suggestions(name, dict.fromkeys(valid_names))}")
