"""Compare policies on real sales data: `python -m bench.sales DIRECTORY [files | targets | contest]`."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

import jaxinv
from bench import contest
from bench.baselines import adaptive_numpy

ITEM_COLUMNS_BY_FILE = {
    "yaz_target": None,
    "carparts": None,
    "aus_vehicle_sales": None,
    "online-retail": "StockCode",
    "vendas-combustivel": ["UNIDADE DA FEDERAÇÃO", "PRODUTO", "SEGMENTO"],
}
START_WEEKS = range(109, 150, 8)  # the history's last 48 weeks


def compare_backtests(directory):
    """Print each policy's backtest cost relative to the adaptive baseline, by file and cost setting.

    The non-zero setup cost gives the median item an order cycle of four periods.
    """
    ratios = []
    for name, item_columns in ITEM_COLUMNS_BY_FILE.items():
        history = jaxinv.read_history(directory / f"{name}.csv", item=item_columns)
        scaled_setup_cost = float(f"{8 * history.groupby('item')['quantity'].mean().median():.2g}")
        for (lead_time, unmet), setup_cost in product([(1, "backlog"), (2, "lost")], [0, scaled_setup_cost]):
            parameters = {"lead_time": lead_time, "unmet": unmet, "setup_cost": setup_cost}
            jaxinv_costs = jaxinv.backtest(history, **parameters).summary.set_index("policy")["cost"]
            ratios.append(jaxinv_costs / adaptive_numpy.run_backtest(history, **parameters)["cost"].sum())
            print(name, parameters, ratios[-1].round(3).to_dict(), flush=True)
    print("Geometric means:", np.exp(sum(map(np.log, ratios)) / len(ratios)).round(3).to_dict())


def compare_fill_rates(directory):
    """Print the fill rate that each target gives, and its mean stock relative to the baseline's at that fill rate."""
    for name, item_columns in ITEM_COLUMNS_BY_FILE.items():
        history = jaxinv.read_history(directory / f"{name}.csv", item=item_columns)
        for target in (0.9, 0.95, 0.98):
            result = jaxinv.backtest(history, items=history[["item"]].drop_duplicates().assign(fill_rate=target))
            summary = result.summary.set_index("policy")
            fill_rate, stock = summary.loc["recommended", ["achieved_fill_rate", "mean_stock"]]
            ratio = stock / result.estimate_required_stock("baseline", fill_rate)
            baseline = summary["achieved_fill_rate"]["baseline"]
            print(
                f"{name}, {target:.0%}: {fill_rate:.1%} at {ratio:.2f} of the stock; baseline {baseline:.1%}",
                flush=True,
            )


def compare_contest_costs(directory):
    """Print the VN2 contest cost of `jaxinv.orders` and of the benchmark policy, from each of `START_WEEKS`."""
    history = jaxinv.read_history(directory / "vn2-sales.csv", in_stock=directory / "vn2-in-stock.csv")
    costs = []
    for start in START_WEEKS:
        costs.append(
            (contest.compute_cost(history, start, contest.compute_jaxinv_orders), contest.compute_cost(history, start))
        )
        print(
            f"From {history['period'][start]:%Y-%m-%d}: jaxinv {costs[-1][0]:,.0f}, benchmark {costs[-1][1]:,.0f}",
            flush=True,
        )
    print(f"In total: {np.divide(*np.sum(costs, 0)) - 1:+.1%}")


if __name__ == "__main__":
    comparisons = {"files": compare_backtests, "targets": compare_fill_rates, "contest": compare_contest_costs}
    for name in sys.argv[2:] or comparisons:
        comparisons[name](Path(sys.argv[1]))
