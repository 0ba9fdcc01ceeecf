"""A name is suggested only for a likely misspelling."""

import pandas as pd
import pytest

import jaxinv
from jaxinv.errors import format_suggestions
from jaxinv.io.items import read_items
from tests.support import POISSON, make_history, make_spec


@pytest.mark.parametrize(
    ("name", "valid_name"),
    [
        ("holding_cots", "holding_cost"),
        ("holdng_cst", "holding_cost"),
        ("HoldingCost", "holding_cost"),
        ("holding", "holding_cost"),
        ("lead-time", "lead_time"),
        ("replicatoin", "replications"),
        ("minimize", "minimise"),
        ("emna", None),
        ("eman", "mean"),
        ("p13", "P13"),
        ("setup_cost", None),
        ("storage_cost", None),
        ("holding_rate", None),
        ("review_period", None),
        ("max_order", None),
        ("maximise", None),
        ("cost", None),
        ("P14", None),
        ("", None),
    ],
)
def test_suggestion_requires_a_likely_misspelling(name, valid_name):
    valid_names = ["holding_cost", "shortage_cost", "lead_time", "replications", "periods", "minimise", "min_order"]
    valid_names += ["mean", "lost", "P1", "P13"]
    expected = f"did you mean {valid_name!r}?" if valid_name else "choose from " + ", ".join(valid_names)
    assert format_suggestions(name, valid_names) == expected


@pytest.mark.parametrize(
    "problem", [{"kind": "dual_sourcing", "setup_cost": 5}, POISSON | {"shelf_space": 2}], ids=["setup", "shelf"]
)
def test_unsupported_key_lists_the_valid_keys(problem):
    with pytest.raises(jaxinv.InputError, match=r"unknown key '\w+'; choose from .*shortage_cost"):
        jaxinv.run(make_spec(problem))


def read_items_with_column(column):
    return read_items(pd.DataFrame({"item": ["a"], "on_hand": [1], column: [2]}), make_history(a=[1]), True)


@pytest.mark.parametrize("column", ["handling_cost", "shipping_cost", "reorder_count", "fill_time", "unit"])
def test_unrelated_item_column_is_reported_as_unused(column):
    _, description = read_items_with_column(column)
    assert f"not used: {column!r}" in description


@pytest.mark.parametrize(
    ("column", "role"), [("Holdng Cost", "holding_cost"), ("unit_cost_usd", "unit_cost"), ("deu_2", "due_2")]
)
def test_misspelled_or_qualified_item_column_is_rejected(column, role):
    with pytest.raises(jaxinv.InputError, match=f"call it {role!r}"):
        read_items_with_column(column)
