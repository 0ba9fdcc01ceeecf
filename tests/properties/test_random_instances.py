"""A few random instances of each inventory problem. `python -m tests.properties 200` checks many."""

import json
import subprocess
import sys

import pytest

from tests.properties.checks import LIMITS, measure_planners
from tests.properties.instances import draw_instance
from tests.support import REPOSITORY_ROOT


def measure_in_subprocess(seed):
    command = [sys.executable, "-m", "tests.properties.checks", str(seed)]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, check=False)
    return {"exit_status": abs(process.returncode)} | json.loads(process.stdout or "{}")


def assert_within_limits(measurements):
    assert {name: value for name, value in measurements.items() if not value <= LIMITS[name]} == {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_properties_hold_on_random_instance(seed):
    assert_within_limits(measure_in_subprocess(seed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "rule_kind", "keys"),
    [
        (312, "reorder_point", {"capacity", "review_period", "discount", "lead_time_pmf"}),
        (227, "echelon_reorder_point", {"node"}),
        (19, "cost_threshold", {"item"}),
    ],
    ids=["inventory_options", "network_setup_costs", "joint_replenishment"],
)
def test_planner_properties_hold_on_variant(seed, rule_kind, keys):
    table, drawn_rule_kind = draw_instance(seed)
    assert drawn_rule_kind == rule_kind
    assert keys <= table.keys()
    assert_within_limits(measure_planners(seed))
