"""Helpers for tests that interrupt, resume and grow stored sweeps."""

import contextlib
from unittest.mock import patch

import pandas as pd

import jaxinv
from jaxinv.engine.verify import verify_store
from jaxinv.store.directory_store import DirectoryStore


@contextlib.contextmanager
def record_writes(kill_after=None):
    """Yield a list of the run count of each stored chunk, and interrupt the sweep after `kill_after` chunks."""
    run_counts = []
    write_chunk = DirectoryStore.write_chunk

    def write_and_record(store, phase, chunk_index, tables, metadata):
        if len(run_counts) == kill_after:
            raise KeyboardInterrupt
        write_chunk(store, phase, chunk_index, tables, metadata)
        run_counts.append(len(tables["runs"]))

    with (
        patch.object(DirectoryStore, DirectoryStore.write_chunk.__name__, write_and_record),
        contextlib.suppress(KeyboardInterrupt),
    ):
        yield run_counts


def assert_equals_fresh_sweep(grown, sweep):
    """Compare `grown` with `sweep` run from scratch. The problems have integer costs, so rounding cannot differ."""
    expected = jaxinv.run(sweep)
    keys = ["problem", "policy", "stage", "replication", "point"]
    assert grown.complete
    assert not grown.runs.duplicated(keys).any()
    common_runs = grown.runs.merge(expected.runs[keys])[expected.runs.columns]
    pd.testing.assert_frame_equal(common_runs, expected.runs, check_dtype=False)
    for table in ("comparisons", "over_time", "gaps", "spread"):
        pd.testing.assert_frame_equal(getattr(grown, table), getattr(expected, table))
    pd.testing.assert_frame_equal(grown.summary, expected.summary, check_like=True)


def list_verification_failures(directory, sample_size=None, allow_code=False):
    results = verify_store(DirectoryStore(directory), sample_size, allow_code)
    return [result.message for result in results if not result.passed]
