"""A policy of each kind, as release 0.2.0 saved it, with the cost that this release computed for one replication."""

import json

import pytest

import jaxinv
from jaxinv.core import Policy
from jaxinv.spec.kinds import KINDS
from tests.support import REPOSITORY_ROOT

DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/policies-0.2.0"
INDEX = json.loads((DIRECTORY / "index.json").read_text())
# The kinds that this release did not have.
LATER_KINDS = {
    "echelon_reorder_point",
    "can_order",
    "periodic_order_up_to",
    "aggregate_order_up_to",
    "cost_threshold",
    "pretrained",
}


def test_fixtures_cover_every_policy_kind():
    assert {entry["policy"]["kind"] for entry in INDEX.values()} == set(KINDS[Policy]) - {"saved"} - LATER_KINDS


@pytest.mark.slow
@pytest.mark.parametrize("name", INDEX)
def test_released_policy_has_its_released_cost(name):
    problem = jaxinv.make(INDEX[name]["problem"])[1]
    policy = jaxinv.load_policy(DIRECTORY / f"{name}.npz")
    cost = jaxinv.simulate(problem, policy, jaxinv.replication(0)).figures["cost"]
    assert cost == pytest.approx(INDEX[name]["cost"], rel=1e-5)
