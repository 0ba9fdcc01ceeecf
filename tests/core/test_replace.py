"""`replace` validates parameters, whether or not derived fields change with them."""

import pytest

import jaxinv
from jaxinv.bayes import Chain
from jaxinv.core import Episode, prepared
from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.rules import BaseStock


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda: Inventory().replace(holding_cost=-1, episode=None), "holding_cost must be greater than or equal to 0"),
        (lambda: Inventory(unmet="lost").replace(initial_stock=-1, episode=None), "which has no backlog"),
        (lambda: Poisson().replace(mean=-1, thresholds=None), "mean must be greater than 0"),
        (lambda: BaseStock().replace(level="high", problem=None), "level must be a number"),
        (lambda: prepared(Chain()).replace(slip=0.1, episode=None), "cannot replace slip once it is prepared"),
    ],
)
def test_replace_validates_parameters_given_with_derived_fields(replace, message):
    with pytest.raises(jaxinv.InputError, match=message):
        replace()


def test_replace_rebuilds_tables_when_given_a_derived_field():
    demand = prepared(Poisson(mean=5)).replace(mean=500, is_integer=True)
    assert demand.thresholds.tolist() == prepared(Poisson(mean=500)).thresholds.tolist()


def test_replace_keeps_the_given_derived_field():
    problem = prepared(Inventory()).replace(holding_cost=2, episode=Episode(7))
    assert (problem.holding_cost, problem.episode) == (2, Episode(7))
