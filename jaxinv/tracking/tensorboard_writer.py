"""Write records as TensorBoard event files."""

import html
import time
import uuid
from collections.abc import Iterator

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxinv.store.directory_store import DirectoryStore
from jaxinv.tracking.buffer import RecordsByRun
from jaxinv.tracking.records import Record


class TensorBoardWriter:
    """A `Writer` into `tensorboard/` of the results directory.

    TensorBoard's `EventFileWriter` holds a thread and a file for each run. This opens a file only to append a batch.
    """

    def __init__(self, store: DirectoryStore) -> None:
        self._directory = store.directory / "tensorboard"
        # Each process has its own files. TensorBoard reads a run's files in the order of their names.
        self._file_name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def write_records(self, records_by_run: RecordsByRun) -> None:
        """Append each run's records to its file."""
        for run_name, records in records_by_run.items():
            path = self._directory / run_name / self._file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                events = [] if file.tell() else list(_create_header(records[0]))
                for event in [*events, *map(_convert_record, records)]:
                    RecordWriter(file).write(event.SerializeToString())

    def finish_runs(self) -> None:
        """Do nothing, since TensorBoard's runs have no status."""


def _create_header(record: Record) -> Iterator[Event]:
    yield Event(wall_time=record.timestamp, file_version="brain.Event:2")
    if record.parameters:
        yield Event(wall_time=record.timestamp, summary=hparams_pb(record.parameters, trial_id=record.run_name))


def _convert_record(record: Record) -> Event:
    summary = Summary()
    for key, value in record.values.items():
        if isinstance(value, str):
            summary.MergeFrom(text_pb(key, f"<pre>{html.escape(value)}</pre>"))  # it is rendered as Markdown
        else:
            summary.value.add(tag=key, simple_value=value)
    return Event(wall_time=record.timestamp, step=record.step, summary=summary)
