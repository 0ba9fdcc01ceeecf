"""Convert a sweep's events and summary into records, which do not depend on the tracker."""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jaxinv.events import Event, ParameterValues, ProgressEvent, SearchEvent, ValidationEvent

if TYPE_CHECKING:
    import pandas as pd

_INVALID_IN_KEY = re.compile(r"[^\w .-]|^[. ]|[. ]\Z")  # MLflow's rule, without the separator
_INVALID_IN_PATH = re.compile(r"[^\w .=(),+-]|^[. ]|[. ]\Z")
_MAX_NAME_LENGTH = 60  # with a digest, it fits a file name's 255 bytes in any script


class Record(NamedTuple):
    """Values of one tracker run at one step.

    Attributes:
        run_name: A relative path. It is the same in every process, so shards and resumptions continue the run.
        category: Runs of one category share a limit on their number.
        parameters: The hyperparameters of the run, which are equal in all its records.
        step: The position on the horizontal axis.
        values: Numbers and texts, by keys that every tracker accepts.
        timestamp: The time of the event, in seconds since the epoch.
    """

    run_name: str
    category: str
    parameters: ParameterValues
    step: int
    values: dict[str, float | str]
    timestamp: float


def convert_event(event: Event, growth_count: int) -> Record:
    """Return the record of `event`, in a sweep that has grown `growth_count` times."""
    match event:
        case ProgressEvent():
            fraction = event.completed / event.total if event.total else 1.0
            return _create_sweep_record({f"progress/{event.task}": fraction}, event.completed, growth_count)
        case ValidationEvent():
            return _convert_validation(event)
        case SearchEvent():
            return _convert_search(event, growth_count)


def convert_summary(summary: pd.DataFrame, growth_count: int) -> Iterator[Record]:
    """Yield a record with the cost of every row of `summary`, then a record with the numbers of each row."""
    rows = summary.to_dict("records")
    costs = {f"summary/{escape_key(row['problem'])}/{escape_key(row['policy'])}": row["cost"] for row in rows}
    yield _create_sweep_record(costs, 0, growth_count)
    for row, numbers in zip(rows, summary.select_dtypes("number").astype(float).to_dict("records"), strict=True):
        run_name = _join_names(row["problem"], row["policy"], _add_growth("summary", growth_count))
        parameters = {column: row[column] for column in ("problem", "policy", "stage", "best_point")}
        values = {f"summary/{escape_key(name)}": value for name, value in numbers.items() if not math.isnan(value)}
        yield _create_record(run_name, "summary", parameters, 0, values)


def escape_key(name: str) -> str:
    """Return a user's `name` as one segment of a metric key. Different names give different segments.

    >>> escape_key("fill_rate"), escape_key("../a")
    ('fill_rate', '_._a-61b4c98b')
    """
    return _escape_name(name, _INVALID_IN_KEY)


def _convert_validation(event: ValidationEvent) -> Record:
    # A point is named by its values, since its index changes when the grid grows.
    point_name = ",".join(f"{name}={value}" for name, value in event.parameters.items()) or "point"
    training_name = f"{event.stage}-{event.tuning}-seed-{event.seed}"
    run_name = _join_names(event.problem, event.policy, point_name, training_name)
    parameters: ParameterValues = {name: getattr(event, name) for name in ("problem", "policy", "stage", "tuning")}
    parameters["seed"] = event.seed
    parameters |= {f"policy.{escape_key(name)}": value for name, value in event.parameters.items()}
    values = {"validation/cost": event.cost, "validation/periods": event.periods}
    return _create_record(run_name, _categorize(f"{event.stage} training", event), parameters, event.step, values)


def _convert_search(event: SearchEvent, growth_count: int) -> Record:
    run_name = _join_names(event.problem, event.policy, _add_growth(f"search-{event.tuning}", growth_count))
    parameters: ParameterValues = {"problem": event.problem, "policy": event.policy, "tuning": event.tuning}
    values = {f"best/{escape_key(name)}": value for name, value in event.parameters.items()}
    values[f"search/{escape_key(event.metric)}"] = event.value
    return _create_record(run_name, _categorize("search", event), parameters, event.runs, values)


def _categorize(kind: str, event: ValidationEvent | SearchEvent) -> str:
    """Separate the later tunings, so that they cannot displace another policy's first."""
    return f"{kind} of a later tuning" if event.tuning else kind


def _create_sweep_record(values: Mapping[str, float], step: int, growth_count: int) -> Record:
    return _create_record(_add_growth("sweep", growth_count), "sweep", {}, step, values)


def _create_record(
    run_name: str, category: str, parameters: ParameterValues, step: int, values: Mapping[str, float | str]
) -> Record:
    converted = {key: _convert_value(value) for key, value in values.items()}
    return Record(run_name, category, parameters, int(step), converted, time.time())


def _convert_value(value: float | str) -> float | str:
    """Replace infinity by NaN, because MLflow would store the largest float and flatten the chart."""
    if isinstance(value, str):
        return value
    return float(value) if math.isfinite(value) else math.nan


def _add_growth(name: str, growth_count: int) -> str:
    return f"{name}-grown-{growth_count}" if growth_count else name


def _join_names(*names: str) -> str:
    return "/".join(_escape_name(name, _INVALID_IN_PATH) for name in names)


def _escape_name(name: str, invalid_characters: re.Pattern[str]) -> str:
    escaped = invalid_characters.sub("_", name[:_MAX_NAME_LENGTH])
    if name and escaped == name:
        return name
    return f"{escaped}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"
