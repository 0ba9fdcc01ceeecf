"""Write records to an MLflow experiment."""

import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from sqlalchemy import URL

from jaxinv.files import TEMPORARY_SUFFIX
from jaxinv.store.directory_store import DirectoryStore
from jaxinv.store.file_lock import hold_file_lock
from jaxinv.tracking.buffer import RecordsByRun
from jaxinv.tracking.records import Record, escape_key

_LOCK_TIMEOUT_SECONDS = 60
_MAX_LISTED_RUNS = 50_000  # MLflow's limit for one request


class MlflowWriter:
    """A `Writer` to the server or database in `MLFLOW_TRACKING_URI`, or else to `mlflow/mlflow.db` of the results.

    It changes none of MLflow's global state, such as the active run.
    """

    def __init__(self, store: DirectoryStore) -> None:
        self._directory = store.directory / "mlflow"
        self._tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
        first_manifest = [*store.ancestors, store][0].manifest  # so that a grown sweep keeps its experiment
        digest = hashlib.sha256(json.dumps(first_manifest["identity"], sort_keys=True).encode()).hexdigest()
        self._experiment_name = f"{escape_key(first_manifest['name'])}-{digest[:8]}"
        self._run_ids: dict[str, str] = {}

    def write_records(self, records_by_run: RecordsByRun) -> None:
        """Log each run's records in one batch. A run that an earlier process or another shard created is continued."""
        new_names = records_by_run.keys() - self._run_ids.keys()
        if new_names:
            self._directory.mkdir(exist_ok=True)
            with hold_file_lock(self._directory / ".lock", _LOCK_TIMEOUT_SECONDS):  # or shards would create duplicates
                stored_ids = {run.info.run_name: run.info.run_id for run in self._list_runs()}
                for name in sorted(new_names):
                    self._run_ids[name] = stored_ids.get(name) or self._create_run(records_by_run[name][0])
        for name, records in records_by_run.items():
            self._log_records(records, name in new_names)

    def finish_runs(self) -> None:
        """Mark the experiment's runs as finished, including those of killed processes and of other shards."""
        for run in self._list_runs("attributes.status = 'RUNNING'"):
            self._client.set_terminated(run.info.run_id)

    @cached_property
    def _client(self) -> MlflowClient:
        if self._tracking_uri:
            return MlflowClient(self._tracking_uri)
        path = self._directory / "mlflow.db"
        if not path.exists():  # creating the tables takes seconds, and an interruption would leave an unusable file
            temporary_path = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
            MlflowClient(_format_sqlite_uri(temporary_path))
            temporary_path.replace(path)
        return MlflowClient(_format_sqlite_uri(path))

    @cached_property
    def _experiment_id(self) -> str:
        if experiment := self._client.get_experiment_by_name(self._experiment_name):
            return experiment.experiment_id
        return self._client.create_experiment(self._experiment_name)

    def _list_runs(self, condition: str = "") -> list[Run]:
        return self._client.search_runs([self._experiment_id], condition, max_results=_MAX_LISTED_RUNS)

    def _create_run(self, record: Record) -> str:
        start_time = _convert_to_milliseconds(record.timestamp)
        return self._client.create_run(self._experiment_id, start_time, run_name=record.run_name).info.run_id

    def _log_records(self, records: Sequence[Record], has_parameters: bool) -> None:
        metrics = []
        tags = {}  # a text that changes, because MLflow's parameters are immutable
        for record in records:
            for key, value in record.values.items():
                if isinstance(value, str):
                    tags[key] = RunTag(key, value)
                else:
                    metrics.append(Metric(key, value, _convert_to_milliseconds(record.timestamp), record.step))
        parameters = [Param(key, str(value)) for key, value in records[0].parameters.items() if has_parameters]
        run_id = self._run_ids[records[0].run_name]
        self._client.log_batch(run_id, metrics, parameters, list(tags.values()), synchronous=True)


def _format_sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def _convert_to_milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
