"""An index of the problems and policies of one or more stores whose runs can be paired."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxinv.analysis.equivalence import DEFAULT_MARGIN
from jaxinv.analysis.manifest_entries import (
    Coverage,
    ManifestEntry,
    MetricRole,
    PolicyEntry,
    ProblemEntry,
    ReportOptions,
)
from jaxinv.errors import InputError
from jaxinv.objective import MIN_RUN_WEIGHT, Objective
from jaxinv.store.latest_runs import read_latest_tables
from jaxinv.store.manifest_queries import find_selection_only_pairs
from jaxinv.store.store import Store

STATUSES = ("ok", "unconverged", "overflow", "diverged")
_PAIRING_SETTINGS = ("seed", "tunings", "confirm_replications", "objective")
_IDENTIFIER_COLUMNS = ("problem", "policy", "stage", "tuning", "replication", "point", "seed")


class ResultIndex:
    """Reads several stores as one. A duplicate policy name gets its directory's name as a suffix.

    Raises:
        InputError: If the stores differ in a setting or a problem, so that their runs cannot be paired.
    """

    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self.spec = stores[0].manifest["spec"]
        self.problems: dict[str, ProblemEntry] = {}
        self.policies: dict[str, PolicyEntry] = {}
        self.report_options = ReportOptions(
            title=self.spec["report"]["title"],
            paper_protocol=any(store.manifest["spec"]["report"]["paper_protocol"] for store in stores),
            compare=[],
            full_names={},
            figure=[],
        )
        self.objective = Objective.from_spec(self.spec)
        self._policy_names_by_store: dict[Store, dict[str, str]] = {}
        for store_number, store in enumerate(stores, 1):
            directory = getattr(store, "directory", Path(str(store_number)))
            self._validate_settings(store, directory)
            self._add_problems(store, directory)
            self._add_policies(store, directory, store_number)

    def _validate_settings(self, store: Store, directory: Path) -> None:
        spec = store.manifest["spec"]
        settings = _PAIRING_SETTINGS if spec["confirm_replications"] else (*_PAIRING_SETTINGS, "replications")
        for setting in settings:
            if spec[setting] != self.spec[setting]:
                raise InputError(
                    f"{directory}: runs cannot be paired; got {setting}={spec[setting]}, but the first directory has "
                    f"{setting}={self.spec[setting]}. Use `extends` to inherit a spec's settings"
                )

    def _add_problems(self, store: Store, directory: Path) -> None:
        spec_tables = {table["name"]: table for table in store.manifest["spec"]["problem"]}
        for metadata in store.manifest["problems"]:
            if metadata.get("is_distribution"):  # it has no table, and its runs are paired with no others
                self.problems.setdefault(metadata["name"], ManifestEntry(metadata, {"kind": "distribution"}))
                continue
            entry: ProblemEntry = ManifestEntry(metadata, spec_tables[metadata["family"]])
            existing_entry = self.problems.setdefault(metadata["name"], entry)
            if differences := _find_differences(existing_entry, entry):
                raise InputError(
                    f"{directory}: runs cannot be paired; problem {metadata['name']!r} differs from an earlier "
                    f"directory's in {', '.join(differences)}"
                )

    def _add_policies(self, store: Store, directory: Path, store_number: int) -> None:
        spec = store.manifest["spec"]
        names: dict[str, str] = {}
        for metadata, spec_table in zip(store.manifest["policies"], spec["policy"], strict=True):
            name = metadata["name"]
            candidates = name, f"{name} ({directory.name})", f"{name} ({directory.name}, {store_number})"
            names[name] = next(candidate for candidate in candidates if candidate not in self.policies)
            self.policies[names[name]] = ManifestEntry(metadata, spec_table)
        self._policy_names_by_store[store] = names
        pairs = spec["report"]["compare"]
        self.report_options["compare"] += [(names[policy], names[baseline]) for policy, baseline in pairs]
        full_names = spec["report"].get("full_names", {})  # earlier versions did not store it
        self.report_options["full_names"] |= {names[policy]: full_name for policy, full_name in full_names.items()}
        if all(stored_name == unique_name for stored_name, unique_name in names.items()):
            self.report_options["figure"] += spec["report"]["figure"]

    @property
    def equivalence_margins(self) -> list[float]:
        """The `report.equivalence_margin` of the first store that sets one, as a list, or else the default."""
        margins = (store.manifest["spec"]["report"].get("equivalence_margin") for store in self.stores)
        return np.atleast_1d(next(filter(None, margins), DEFAULT_MARGIN)).tolist()

    @property
    def optimal_policies(self) -> list[str]:
        """The names of the policies that are solved exactly for each problem."""
        return [
            name
            for name, entry in self.policies.items()
            if entry.spec_table["kind"] == "optimal" and not entry.spec_table.get("trained_on")
        ]

    @property
    def coverages(self) -> dict[str, Coverage]:
        """The coverage of each generalist, by its name."""
        return {name: coverage for name, entry in self.policies.items() if (coverage := entry.metadata["coverage"])}

    @property
    def selection_only_pairs(self) -> list[tuple[str, str]]:
        """Each (problem, policy) that has tune runs to select a best point, but is not evaluated."""
        return [
            (problem, self._policy_names_by_store[store][policy])
            for store in self.stores
            for problem, policy in find_selection_only_pairs(store.manifest)
        ]

    def get_policy_source(self, policy: str) -> tuple[Store, str]:
        """Return the store that contains `policy`, and the policy's name in that store."""
        return next(
            (store, stored_name)
            for store, names in self._policy_names_by_store.items()
            for stored_name, unique_name in names.items()
            if unique_name == policy
        )

    def get_policy_names(self, store: Store) -> dict[str, str]:
        """Return a mapping from the policy names in `store` to their unique names in this index."""
        return self._policy_names_by_store[store]

    def get_metric_names(self, *roles: MetricRole) -> list[str]:
        """Return the metrics that have one of `roles` in any problem's `accounts`."""
        names = (entry.metadata[role] for role in roles for entry in self.problems.values())
        return list(dict.fromkeys(filter(None, names)))

    def select_metric(self, frame: pd.DataFrame, role: MetricRole) -> pd.Series:
        """Return, for each row, the value of the metric that has `role` in its problem's `accounts`, or NaN."""
        values = pd.Series(np.nan, frame.index)
        for metric in set(self.get_metric_names(role)) & set(frame):
            problems = [problem for problem, entry in self.problems.items() if entry.metadata[role] == metric]
            values = values.mask(frame["problem"].isin(problems), frame[metric])
        return values

    @property
    def gap_metrics(self) -> list[str]:
        """The metrics that gaps are computed on: each problem's `gaps_on` for a cost objective, else the objective."""
        return self.get_metric_names("gaps_on") if self.objective.is_cost else [self.objective.metric]

    def select_gap_metric(self, frame: pd.DataFrame) -> pd.Series:
        """Return each row's value of its gap metric, signed so that lower is better."""
        if self.objective.is_cost:
            return self.select_metric(frame, "gaps_on")
        return self.objective.sign * frame.get(self.objective.metric, pd.Series(np.nan, frame.index))

    def to_frame(self, store: Store, table: pa.Table) -> pd.DataFrame:
        """Convert a table of `store`. Its label columns get categorical dtypes that all frames share."""
        frame = table.to_pandas()
        for column in self._label_dtypes.keys() & set(frame):
            stored = pd.Categorical(frame[column])
            dtype = self._label_dtypes[column]
            names = stored.categories.tolist()
            if column == "policy":
                names = [self._policy_names_by_store[store].get(name) for name in names]
            # The code of a missing label is -1, which selects the appended entry.
            codes = np.append(dtype.categories.get_indexer(names), -1).astype(np.int32)
            frame[column] = pd.Categorical.from_codes(codes[stored.codes], dtype=dtype, validate=False)
        return frame

    @cached_property
    def _label_dtypes(self) -> dict[str, pd.CategoricalDtype]:
        """The dtype of each label column. Frames share the objects, so pandas compares them by identity."""
        categories = {
            "problem": list(self.problems),
            "policy": list(self.policies),
            "stage": ["tune", "confirm"],
            "status": list(STATUSES),
        }
        return {column: pd.CategoricalDtype(names) for column, names in categories.items()}

    def read_frames(self, kind: str, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield every stored chunk of `kind`, such as "runs" or "paths"."""
        for store in self.stores:
            for table in read_latest_tables(store, kind, None, columns):
                yield self.to_frame(store, table)

    def compute_ratio_weights(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return each row's weight in the mean of each ratio metric. `problem` may be a column or an index level."""
        weights: dict[str, np.ndarray] = {}
        for (metric, denominator), is_declared in self._ratio_declarations.items():
            if metric in frame and denominator in frame:
                problems = frame["problem"].array if "problem" in frame else frame.index.get_level_values("problem")
                denominators = np.maximum(frame[denominator].to_numpy(float), MIN_RUN_WEIGHT)
                weights[metric] = np.where(is_declared[problems.codes], denominators, weights.get(metric, 1))
        return weights

    @cached_property
    def _ratio_declarations(self) -> dict[tuple[str, str], np.ndarray]:
        """For each (ratio metric, denominator), a mask of the problems that declare it."""
        declared = [entry.metadata["ratios"].items() for entry in self.problems.values()]
        return {pair: np.array([pair in pairs for pairs in declared]) for pair in set().union(*declared)}

    @property
    def swept_parameters(self) -> list[str]:
        """The qualified names of all swept parameters, such as `problem.demand.mean`."""
        names = [f"problem.{name}" for entry in self.problems.values() for name in entry.metadata["swept"]]
        names += [f"policy.{name}" for entry in self.policies.values() for name in entry.metadata["swept"]]
        return list(dict.fromkeys(names))

    def add_parameter_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give each swept parameter a column under its short name, also in rows where it is fixed. Mutates `frame`."""
        parameters = self.swept_parameters
        for parameter in parameters:
            owner, _, name = parameter.partition(".")
            entries = self.problems if owner == "problem" else self.policies
            fixed_values = pd.Series([entry.get_parameter(name) for entry in entries.values()])
            if parameter in frame and not fixed_values.notna().any():
                continue
            values = fixed_values.take(frame[owner].cat.codes).set_axis(frame.index)
            if parameter in frame:
                values = frame[parameter].where(frame[parameter].notna(), values).infer_objects()
            frame[parameter] = values
        leading_columns = [name for name in (*_IDENTIFIER_COLUMNS, *parameters, "status", "cost") if name in frame]
        frame = frame[[*leading_columns, *(name for name in frame if name not in leading_columns)]]
        return frame.rename(columns=_shorten_names(parameters, set(frame) - set(parameters)))


def _shorten_names(dotted_names: Iterable[str], reserved_names: Iterable[str]) -> dict[str, str]:
    """Map each dotted name to its shortest suffix that is unique, and is more than the index of a vector's entry."""
    suffixes_by_name = {
        name: [name.split(".", split_count)[-1] for split_count in range(name.count("."), -1, -1)]
        for name in dotted_names
    }
    counts = Counter([*reserved_names, *(suffix for suffixes in suffixes_by_name.values() for suffix in suffixes)])
    return {
        name: next((suffix for suffix in suffixes if counts[suffix] == 1 and not suffix.isdecimal()), name)
        for name, suffixes in suffixes_by_name.items()
    }


def _find_differences(first: ProblemEntry, second: ProblemEntry) -> list[str]:
    """Return the names of the parameters in which two problems differ."""
    if first is second:
        return []
    first_values = _flatten_definition(first)
    second_values = _flatten_definition(second)
    return [name for name in first_values | second_values if first_values.get(name) != second_values.get(name)]


def _flatten_definition(entry: ProblemEntry) -> dict[str, object]:
    """Return the values that define a problem. A plug-in file counts by its source text, not by its directory."""
    values = pd.json_normalize(_drop_unset_keys(entry.spec_table)).to_dict("records")[0]
    values.pop("zip", None)  # it defines the grid, and not this problem
    values |= entry.metadata["swept"]
    values["code"] = entry.metadata["code"]
    return {name: Path(value).name if name.endswith("kind") and value else value for name, value in values.items()}


def _drop_unset_keys(value: object) -> object:
    """Return a spec's `value` without the keys that are None, which an earlier release may not have had."""
    if isinstance(value, Mapping):
        return {key: _drop_unset_keys(item) for key, item in value.items() if item is not None}
    return list(map(_drop_unset_keys, value)) if isinstance(value, list) else value
