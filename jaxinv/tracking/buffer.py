"""Pass records to a tracker on a background thread, so that the tracker can neither delay nor stop a sweep."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from jaxinv.tracking.records import Record

FLUSH_SECONDS = 2
CLOSE_TIMEOUT_SECONDS = 120
_PAUSE_RATIO = 10  # of the pause after a write to its duration, which bounds the tracker's share of the time

RecordsByRun = Mapping[str, Sequence[Record]]
_LOGGER = logging.getLogger(__name__)


class Writer(Protocol):
    """Stores records in one tracker. Only one thread calls it."""

    def write_records(self, records_by_run: RecordsByRun) -> None:
        """Append each run's records, and make them visible to readers."""

    def finish_runs(self) -> None:
        """Mark all runs of the sweep as finished."""


class RecordBuffer:
    """Collects records, and writes them in batches.

    Args:
        name: The tracker's name, for warnings.
        writer: The tracker.
    """

    def __init__(self, name: str, writer: Writer) -> None:
        self._name = name
        self._writer = writer
        self._lock = threading.Lock()
        self._pending: dict[str, list[Record]] = {}
        self._is_closed = threading.Event()
        self._is_sweep_complete = False
        self._has_failed = False
        self._thread = threading.Thread(target=self._write_periodically, name=f"jaxinv-{name}", daemon=True)
        self._thread.start()

    def add_record(self, record: Record, is_superseding: bool = False) -> None:
        """Queue `record`. If `is_superseding`, it replaces the queued records of its run that have the same keys."""
        with self._lock:
            records = self._pending.setdefault(record.run_name, [])
            if is_superseding:
                records[:] = [other for other in records if other.values.keys() != record.values.keys()]
            records.append(record)

    def close(self, is_sweep_complete: bool) -> None:
        """Write the remaining records, waiting at most `CLOSE_TIMEOUT_SECONDS`."""
        self._is_sweep_complete = is_sweep_complete
        self._is_closed.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        if self._thread.is_alive():
            self._warn(f"no response in {CLOSE_TIMEOUT_SECONDS} seconds")

    def _write_periodically(self) -> None:
        pause_seconds: float = FLUSH_SECONDS
        is_first_write = True
        while not self._is_closed.wait(pause_seconds):
            start_time = time.monotonic()
            self._call_writer(self._write_pending)
            if not is_first_write:  # which also connects, and may create a database
                pause_seconds = max(FLUSH_SECONDS, _PAUSE_RATIO * (time.monotonic() - start_time))
            is_first_write = False
        self._call_writer(self._write_pending)
        if self._is_sweep_complete:
            self._call_writer(self._writer.finish_runs)

    def _write_pending(self) -> None:
        with self._lock:
            records_by_run = self._pending
            self._pending = {}
        self._writer.write_records(records_by_run)

    def _call_writer(self, function: Callable[[], None]) -> None:
        try:
            function()
        except Exception as error:  # noqa: BLE001  (no failure of a tracker may stop the sweep)
            self._warn(f"{type(error).__name__}: {error}")

    def _warn(self, cause: str) -> None:
        if not self._has_failed:
            _LOGGER.warning("jaxinv: the %s log is incomplete, but the results are not affected: %s", self._name, cause)
        self._has_failed = True
