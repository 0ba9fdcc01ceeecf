"""Readers of the logs, through each tracker's own library."""

from typing import NamedTuple
from urllib.parse import quote


class LoggedRun(NamedTuple):
    parameters: dict  # as text
    series: dict  # lists of (step, value), by key
    texts: dict


def read_tensorboard(directory):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
    from tensorboard.plugins.hparams import metadata

    multiplexer = EventMultiplexer().AddRunsFromDirectory(str(directory / "tensorboard")).Reload()
    runs = {}
    for name, tags in multiplexer.Runs().items():
        parameters = {}
        texts = {}
        for tag in tags["tensors"]:
            if tag == metadata.SESSION_START_INFO_TAG:
                content = multiplexer.SummaryMetadata(name, tag).plugin_data.content
                values = metadata.parse_session_start_info_plugin_data(content).hparams
                parameters = {key: value.string_value or f"{value.number_value:g}" for key, value in values.items()}
            else:
                texts[tag] = multiplexer.Tensors(name, tag)[-1].tensor_proto.string_val[0].decode()
        series = {tag: [(item.step, item.value) for item in multiplexer.Scalars(name, tag)] for tag in tags["scalars"]}
        runs[name] = LoggedRun(parameters, series, texts)
    return runs


def open_mlflow(directory):
    """Return a client of the default database, and its runs."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{quote(str(directory / 'mlflow/mlflow.db'))}")
    return client, client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def read_mlflow(directory):
    client, stored_runs = open_mlflow(directory)
    runs = {}
    for run in stored_runs:
        assert run.info.run_name not in runs
        series = {
            key: [(item.step, item.value) for item in client.get_metric_history(run.info.run_id, key)]
            for key in run.data.metrics
        }
        runs[run.info.run_name] = LoggedRun(run.data.params, series, run.data.tags)
    return runs
