"""Select the trackers by name, and connect them to a sweep."""

import contextlib
import importlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from jaxinv.errors import InputError, format_suggestions
from jaxinv.events import Callback, Event, ProgressEvent
from jaxinv.store.directory_store import DirectoryStore
from jaxinv.store.store import Store
from jaxinv.tracking.buffer import RecordBuffer, Writer
from jaxinv.tracking.records import Record, convert_event, convert_summary

INITIAL_RUN_LIMIT = 200  # for each category; a run costs MLflow tens of milliseconds
RUNS_PER_SECOND = 1  # by which the limit grows, so that a long sweep logs every training

WriterFactory = Callable[[DirectoryStore], Writer]
_WRITER_CLASSES = {"tensorboard": "TensorBoardWriter", "mlflow": "MlflowWriter"}
_LOGGER = logging.getLogger(__name__)


def import_writers(names: str | Iterable[str]) -> dict[str, WriterFactory]:
    """Return the writer class of each tracker in `names`.

    Raises:
        InputError: If a name is unknown, or its extra is not installed.
    """
    writers = {}
    for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        if not isinstance(name, str) or name not in _WRITER_CLASSES:
            raise InputError(f"log: unknown tracker {name!r}; {format_suggestions(name, _WRITER_CLASSES)}")
        try:
            module = importlib.import_module(f"jaxinv.tracking.{name}_writer")
        except ImportError as error:
            raise InputError(
                f"logging to {name} needs jaxinv to be installed with the extra [{name}]: {error}"
            ) from None
        writers[name] = getattr(module, _WRITER_CLASSES[name])
    return writers


@contextlib.contextmanager
def attach_loggers(
    writers: Mapping[str, WriterFactory], store: Store, callbacks: Iterable[Callback] = ()
) -> Iterator[Callback | None]:
    """Yield a callback that logs each event and passes it to `callbacks`, or None if nothing would receive it.

    If the block completes the sweep, its summary is logged on exit.

    Args:
        writers: From `import_writers`.
        store: The sweep's store. It must be a directory if there are `writers`.
        callbacks: Further receivers of the events.
    """
    receivers = list(callbacks)

    def broadcast_event(event: Event) -> None:
        for receiver in receivers:
            receiver(event)

    if not writers:
        yield broadcast_event if receivers else None
        return
    assert isinstance(store, DirectoryStore), "logs are written into the results directory"
    sweep_log = _SweepLog(writers, store)
    receivers.insert(0, sweep_log.log_event)
    is_complete = False
    try:
        yield broadcast_event
        if is_complete := store.is_complete:
            sweep_log.log_summary()
    finally:
        sweep_log.close(is_complete)


class _SweepLog:
    """Distributes one process's records to the trackers, and limits the number of tracker runs."""

    def __init__(self, writers: Mapping[str, WriterFactory], store: DirectoryStore) -> None:
        self._store = store
        self._buffers = [RecordBuffer(name, create_writer(store)) for name, create_writer in writers.items()]
        self._start_time = time.monotonic()
        self._run_names = defaultdict[str, set[str]](set)  # by category
        self._limited_categories: set[str] = set()

    def log_event(self, event: Event) -> None:
        self._add_record(convert_event(event, len(self._store.ancestors)), isinstance(event, ProgressEvent))

    def log_summary(self) -> None:
        from jaxinv.analysis.tables import Tables  # imports pandas, which a shard does not need

        for record in convert_summary(Tables([self._store]).summary, len(self._store.ancestors)):
            self._add_record(record)

    def close(self, is_sweep_complete: bool) -> None:
        for buffer in self._buffers:
            buffer.close(is_sweep_complete)
        if self._limited_categories:
            _LOGGER.warning(
                "jaxinv: the logs omit the runs beyond %d, and %d more a second, of these kinds: %s. "
                "The results contain all of them",
                INITIAL_RUN_LIMIT,
                RUNS_PER_SECOND,
                ", ".join(sorted(self._limited_categories)),
            )

    def _add_record(self, record: Record, is_superseding: bool = False) -> None:
        run_names = self._run_names[record.category]
        run_limit = INITIAL_RUN_LIMIT + int(RUNS_PER_SECOND * (time.monotonic() - self._start_time))
        if record.run_name not in run_names and len(run_names) >= run_limit:
            self._limited_categories.add(record.category)
            return
        run_names.add(record.run_name)
        for buffer in self._buffers:
            buffer.add_record(record, is_superseding)
