"""A failed or killed growth leaves the finished results readable, and can be abandoned."""

import pandas as pd
import pytest

import jaxinv
from jaxinv.core import Policy, require
from tests.engine.helpers import assert_equals_fresh_sweep, list_verification_failures, record_writes
from tests.support import BASE_STOCK, POISSON, make_spec


class FailingSolver(Policy):
    def prepare(self, periods, key):
        require(False, "solver", "did not converge")

    def act(self, memory, observation, draw):
        return 0.0, memory


GRID = BASE_STOCK | {"level": [10, 14, 18]}
ADDED_RULE = BASE_STOCK | {"name": "added"}
FAILING_POLICY = {"kind": FailingSolver, "name": "failing"}


def make_test_spec(*policies, problem=POISSON, **settings):
    return make_spec(problem, list(policies), **{"confirm_replications": 20, "chunk_runs": 64} | settings)


def run_until_failure(sweep, output_directory):
    with pytest.raises(jaxinv.InputError, match="did not converge"):
        jaxinv.run(sweep, output_directory)


def test_failed_growth_keeps_confirm_stage_and_can_be_abandoned(tmp_path):
    expected = jaxinv.run(make_test_spec(GRID), tmp_path).summary
    run_until_failure(make_test_spec(GRID, ADDED_RULE, FAILING_POLICY), tmp_path)
    loaded = jaxinv.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.summary, expected)
    assert (loaded.stage, loaded.complete) == ("confirm", False)
    assert any("last finished spec" in sentence for sentence in loaded.verdict)

    with record_writes() as written_counts:
        jaxinv.run(make_test_spec(GRID), tmp_path)
    assert written_counts == []
    assert_equals_fresh_sweep(jaxinv.load(tmp_path), make_test_spec(GRID))
    assert_equals_fresh_sweep(jaxinv.run(make_test_spec(GRID, ADDED_RULE), tmp_path), make_test_spec(GRID, ADDED_RULE))


@pytest.mark.parametrize("is_growth", [False, True])
def test_policy_without_stored_runs_is_removed_and_other_runs_are_reused(is_growth, tmp_path):
    if is_growth:
        jaxinv.run(make_test_spec(GRID), tmp_path)
    run_until_failure(make_test_spec(GRID, ADDED_RULE, FAILING_POLICY), tmp_path)
    with record_writes() as written_counts:
        results = jaxinv.run(make_test_spec(GRID, ADDED_RULE), tmp_path)
    assert written_counts == [20] * (1 if is_growth else 2)
    assert_equals_fresh_sweep(results, make_test_spec(GRID, ADDED_RULE))


@pytest.mark.parametrize(
    "larger",
    [
        make_test_spec(GRID | {"level": [13, 10, 14, 18, 15]}, replications=128),
        make_test_spec(GRID, problem=POISSON | {"holding_cost": [1, 2]}),
        make_test_spec(GRID, problem=[POISSON | {"name": "other", "setup_cost": 3}, POISSON]),
        make_test_spec(GRID, replications=256),
        make_test_spec(GRID, tunings=3),
    ],
)
def test_killed_growth_is_abandoned_and_then_repeated(larger, tmp_path):
    expected = jaxinv.run(make_test_spec(GRID), tmp_path).summary
    with record_writes(kill_after=1):
        jaxinv.run(larger, tmp_path)
    assert not jaxinv.load(tmp_path).complete
    pd.testing.assert_frame_equal(jaxinv.load(tmp_path).summary, expected)
    assert_equals_fresh_sweep(jaxinv.run(make_test_spec(GRID), tmp_path), make_test_spec(GRID))
    assert_equals_fresh_sweep(jaxinv.run(larger, tmp_path), larger)
    assert not list_verification_failures(tmp_path)


def test_finished_growth_and_stored_first_runs_cannot_be_dropped(tmp_path):
    run_until_failure(make_test_spec(GRID, FAILING_POLICY), tmp_path)
    with pytest.raises(jaxinv.InputError, match="policy 'base_stock' was removed"):
        jaxinv.run(make_test_spec(ADDED_RULE), tmp_path)
    jaxinv.run(make_test_spec(GRID, ADDED_RULE), tmp_path)
    (tmp_path / "runs/grown1-confirm-000000.parquet").unlink()
    with pytest.raises(jaxinv.InputError, match="policy 'added' was removed"):
        jaxinv.run(make_test_spec(GRID), tmp_path)
