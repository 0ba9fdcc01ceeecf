import dataclasses
import itertools
import re
import shlex

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxinv
from jaxinv.core import Policy
from tests.support import REPOSITORY_ROOT, make_history, run_cli

RNG = np.random.default_rng(0)
SERIES = {
    "=1+1": RNG.poisson(6, 50),
    "<b>&_%": RNG.poisson(0.4, 36),
    "huge": 1e6 * RNG.poisson(60, 45),
    "zeros": [0] * 40,
    "short": [3] * 6,
    "slow": [0, 6] + [0] * 18,
}
KILOS = RNG.poisson(160, 50)
SERIES |= {"kilos": KILOS, "tonnes": KILOS / 1000, "rising": RNG.poisson(np.linspace(1000, 20_000, 50))}
ITEMS = pd.DataFrame(
    [
        {"item": "=1+1", "reorder_point": 11, "order_up_to": 20, "pack_size": 4, "lead_time": 0},
        {"item": "<b>&_%", "order_up_to": 3, "lead_time": 2, "holding_cost": 0.5},
        {"item": "huge", "reorder_point": 1.3e8, "order_up_to": 1.4e8},
        {"item": "slow", "order_up_to": 0},
        {"item": "tonnes", "holding_cost": 1000, "shortage_cost": 9000, "unit_cost": 2000},
    ]
)
OPTIONS = {"setup_cost": 15, "unit_cost": 2, "items": ITEMS, "season": 1}


class OrderPreviousDemand(Policy):
    """Order the last observed demand, and at least 3."""

    def act(self, policy_state, observation, draw):
        return jnp.maximum(observation.previous_demand, 3), policy_state


@pytest.fixture(scope="module")
def result():
    return jaxinv.backtest(make_history(**SERIES), policies=OrderPreviousDemand, **OPTIONS)


def get_run_metrics(result, item, policy):
    return result.runs.set_index(["item", "policy"]).loc[item, policy]


def simulate_reference(item, compute_order, lead_time=1, holding_cost=1):
    """Return the test period's cost and fill rate. A replay has 15 + 2 * 2 + 8 periods, and starts with no stock."""
    demands = np.append(np.zeros(28), SERIES[item])[-28:]
    test_length = round(0.3 * len(SERIES[item]))
    stock = 0
    pipeline = [0] * lead_time
    costs = []
    served = []
    for previous, demand in itertools.pairwise(demands):
        order_quantity = compute_order(stock + sum(pipeline), previous)
        pipeline.append(order_quantity)
        arrival = pipeline.pop(0)
        served.append(min(demand, max(stock + arrival, 0)))
        stock += arrival - demand
        costs.append(15 * (order_quantity > 0) + 2 * demand + max(holding_cost * stock, -9 * stock))
    return sum(costs[-test_length:]), sum(served[-test_length:]) / demands[-test_length:].sum()


def test_untestable_items_are_reported_and_skipped(result):
    assert [status[:9] for status in result.items["status"][:5]] == ["ok", "ok", "ok", "all zero", "too short"]
    assert result.runs.drop(columns=["item", "policy"]).notna().all(axis=None)
    assert result.items["forecast"][3:5].tolist() == [0, 0]  # the rows of "short" end 44 periods early


@pytest.mark.parametrize(
    ("item", "policy", "compute_order", "item_parameters"),
    [
        ("=1+1", "present", lambda position, _: (position <= 11) * 4 * np.ceil((20 - position) / 4), (0,)),
        ("<b>&_%", "present", lambda position, _: 3 - position, (2, 0.5)),
        ("huge", "present", lambda position, _: (position <= 1.3e8) * (1.4e8 - position), ()),
        ("<b>&_%", "OrderPreviousDemand", lambda _, previous: max(previous, 3), (2, 0.5)),
        ("huge", "OrderPreviousDemand", lambda _, previous: max(previous, 3), ()),
    ],
)
def test_replay_matches_reference_loop(result, item, policy, compute_order, item_parameters):
    assert get_run_metrics(result, item, policy)[["cost", "fill_rate"]].tolist() == pytest.approx(
        simulate_reference(item, compute_order, *item_parameters), rel=1e-12
    )


def test_baseline_matches_textbook_formula(result):
    training_demand = KILOS[:35]
    level = round(2 * training_demand.mean() + 1.2815515655 * training_demand.std() * 2**0.5)
    lot_size = round((30 * training_demand.mean()) ** 0.5)
    cost, _ = simulate_reference("kilos", lambda position, _: (position < level) * (level + lot_size - 1 - position))
    assert (
        get_run_metrics(result, "kilos", "baseline")["cost"]
        == get_run_metrics(result, "kilos", "present")["cost"]
        == cost
    )


def test_paths_and_summary_match_run_costs(result):
    path = result.paths.query("item == 'kilos'")
    assert (path["demand"].tolist(), path["period"].tolist()) == (list(KILOS[35:]), list(range(35, 50)))
    cost = (15 * (path["order"] > 0) + np.maximum(path["stock"], -9 * path["stock"])).sum()
    assert cost == get_run_metrics(result, "kilos", "recommended")["controllable_cost"]
    totals = result.runs.groupby("policy")["controllable_cost"].sum()
    assert result.summary["change"][0] == pytest.approx(totals["recommended"] / totals["baseline"] - 1)


def test_policies_start_without_stock(result):
    assert get_run_metrics(result, "slow", "present")["cost"] == 0 < get_run_metrics(result, "slow", "baseline")["cost"]


def test_fractional_item_matches_scaled_integer_item(result):
    for policy in ("baseline", "adaptive"):
        assert get_run_metrics(result, "tonnes", policy)["cost"] == pytest.approx(
            get_run_metrics(result, "kilos", policy)["cost"]
        )


def test_levels_are_refitted_on_all_periods(result):
    rising = result.items.set_index("item").loc["rising"]
    assert 2 * 19_500 < rising["order_up_to"] < 2 * 23_000
    assert rising["cost"] < rising["baseline_cost"] / 2


def test_holdout_does_not_affect_policy_selection(result):
    altered = {
        item: [*values[:training_length], *(1000 * np.array(values[training_length:]) + 7.5)]
        for (item, values), training_length in zip(SERIES.items(), result.items["earlier_periods"], strict=True)
    }
    altered_result = jaxinv.backtest(make_history(**altered), **OPTIONS)
    assert altered_result.choice == result.choice
    first_orders, altered_first_orders = (
        run.paths.groupby("item")["order"].first() for run in (result, altered_result)
    )
    pd.testing.assert_series_equal(first_orders, altered_first_orders)
    assert altered_result.items["order_up_to"][0] > 10 * result.items["order_up_to"][0]


@pytest.mark.slow
def test_long_order_cycle_uses_economic_order_quantity():
    history = make_history(x=np.random.default_rng(1).poisson(4.5, 1500))
    outcome = jaxinv.backtest(history, setup_cost=200, holding_cost=0.01, shortage_cost=1, policies="look_ahead")
    assert outcome.items["order_up_to"].item() == pytest.approx(424, rel=0.25)
    assert (outcome.summary["change"] < 0.3).all()
    assert outcome.summary["change"][0] < 0.1


@pytest.mark.slow
def test_censored_demand_and_stockout_periods():
    history = make_history(x=np.random.default_rng(2).poisson(20, 100)).eval("in_stock = period != 80")
    outcome = jaxinv.backtest(
        history, unmet="lost", lead_time=0, learn_from="sales", policies=OrderPreviousDemand, season=1
    )
    observed_demand = history["quantity"][70:].drop(80)
    assert outcome.runs["demand"].tolist() == [observed_demand.sum()] * 5
    assert get_run_metrics(outcome, "x", "adaptive")["fill_rate"] > 0.95
    # The policy observes the logged demand in the training period, and then only its own sales.
    stock = 0
    observation = history["quantity"][61]
    served = {}
    for period, demand in history["quantity"][62:].items():
        stock += max(observation, 3)
        served[period] = min(stock, demand)
        stock -= served[period]
        observation = served[period] if period >= 70 else demand
    assert get_run_metrics(outcome, "x", "OrderPreviousDemand")["fill_rate"] == pytest.approx(
        sum(map(served.get, observed_demand.index)) / observed_demand.sum()
    )


def test_report_escapes_names_and_preserves_other_directories(result, tmp_path):
    page = result.report(tmp_path).read_text()
    assert "<td>&lt;b&gt;&amp;_%</td>" in page
    assert pd.read_csv(tmp_path / "recommendations.csv")["item"][:2].tolist() == ["'=1+1", "<b>&_%"]
    for backtest, output_directory in (
        (result, tmp_path / "tables"),
        (dataclasses.replace(result, settings={}), tmp_path),
    ):
        with pytest.raises(ValueError, match="was not modified"):
            backtest.report(output_directory)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 1}, "between 0 and 1"),
        ({"lead_time": -1}, "lead_time"),
        ({"learn_from": "sales"}, "'sales' if unmet='lost'"),
        ({"context": "promo"}, "no column 'promo'"),
        ({"policies": "adaptive"}, "'adaptive' is already in use"),
        ({"holding": 1}, "did you mean 'holding_cost'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.backtest(make_history(**SERIES), **options)


@pytest.mark.slow
def test_tutorial_commands_succeed(tmp_path):
    outputs = {}
    for line in re.findall(r"^\$ jaxinv (.*)", (REPOSITORY_ROOT / "docs/own-data.md").read_text(), re.M):
        process = run_cli(*shlex.split(line), cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        outputs[line.split()[0]] = process.stdout
    assert outputs["backtest"].startswith("Read sales.csv: 5 items over 104 weeks")
    assert "For period 2025-12-29, order" in outputs["orders"]
    assert "Flour" in outputs["run"]
    assert "For a request of 240, allocate" in outputs["allocate"]


def test_report_preserves_edited_recommendations(result, tmp_path):
    result.report(tmp_path)
    (tmp_path / "recommendations.csv").write_text("my own levels")
    page = result.report(tmp_path)
    assert (tmp_path / "recommendations.csv").read_text() == "my own levels"
    assert len(pd.read_csv(page.with_name("recommendations.csv"))) == len(result.items)
