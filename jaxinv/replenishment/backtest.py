"""Backtest ordering policies on a user's history, and recommend levels for each item."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxinv.core import Policy
from jaxinv.engine import devices
from jaxinv.engine.workers import WorkerPool
from jaxinv.errors import InputError
from jaxinv.files import expand_path
from jaxinv.io.items import read_items
from jaxinv.io.table import Source
from jaxinv.replenishment import inputs
from jaxinv.replenishment.backtest_tables import BacktestTables
from jaxinv.replenishment.batching import index_leaves
from jaxinv.replenishment.inputs import ItemSettings
from jaxinv.replenishment.panel import ContextColumns, DemandPanel
from jaxinv.replenishment.planning import PolicyOverrides, ReplenishmentPlan
from jaxinv.replenishment.replay import FixedLevels, PolicyArgument, ReplayResult, ReplaySimulator
from jaxinv.replenishment.stock_curves import simulate_stock_curves

MIN_TRAINING_PERIODS = 8
_BUILTIN_POLICY_NAMES = ("recommended", "adaptive", "adaptive_network", "baseline", "present")


class Backtest(BacktestTables):
    """The result of `jaxinv.backtest`."""

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write `report.html` and `recommendations.csv`, and return the path of the former.

        Args:
            folder: The output directory. It must be new or empty, or contain this same backtest's report.
        """
        from jaxinv.replenishment import backtest_report

        return backtest_report.write_backtest_report(self, expand_path(folder))


def run_backtest(
    history: pd.DataFrame,
    holdout: float,
    seed: int,
    problem_parameters: Mapping[str, object],
    *,
    items: Source | None,
    policies: object,
    learn_from: str,
    context: ContextColumns,
    season: int | None,
) -> Backtest:
    """Select a policy on the training periods, replay the test periods, and refit on all.

    This implements `jaxinv.backtest`.

    Args:
        history: A table from `read_history`.
        holdout: The fraction of each item's periods that is held out for testing.
        seed: The seed of the tuning and the training.
        problem_parameters: The problem's parameters, which are the defaults for the item table, and reading options.
        items: The item table, if any.
        policies: One additional policy or a list: kinds, classes, objects, or tables with an optional `name`.
        learn_from: "demand", or "sales" to hide lost demand from the policies.
        context: The history's columns that are known in advance.
        season: The season length, or None to infer it.

    Raises:
        InputError: If an argument is invalid, or no item can be tested.
    """
    item_names = inputs.get_item_names(history)
    problem, read_options = inputs.parse_options(problem_parameters, history)
    user_policies = _index_policies_by_name(policies)
    inputs.validate_seed(seed)
    if not 0 < holdout < 1:
        raise InputError(f"holdout must be between 0 and 1; got holdout={holdout}")
    censors_demand = learn_from == "sales"
    if learn_from not in ("demand", "sales") or (censors_demand and problem.unmet != "lost"):
        raise InputError(
            "learn_from must be 'demand', or 'sales' if unmet='lost'; "
            f"got learn_from={learn_from!r}, unmet={problem.unmet!r}"
        )
    item_table = pd.DataFrame()
    item_description = ""
    if items is not None:
        item_table, item_description = read_items(items, history, needs_stock=False, options=read_options)
    item_settings = ItemSettings.from_item_table(problem, item_table.reindex(item_names))
    panel = DemandPanel.from_history(history, context, season, item_settings.horizon)
    table, training_panel = _split_history(panel, holdout)
    tested_indices = np.flatnonzero(table["status"] == "ok")
    if not len(tested_indices):
        raise InputError(f"no item can be tested; the first, {table['item'][0]!r}, is {table['status'][0]}")

    training_panel = training_panel.resolve_season()
    replay_panel = replace(panel, season=training_panel.season)
    if censors_demand:  # the pooled index would otherwise leak the test periods' uncensored demand
        replay_panel = replay_panel.replace_seasonal_index(training_panel.pooled_seasonal_index)
    replay_panel = replay_panel.select_items(tested_indices)
    training_panel = training_panel.select_items(tested_indices)
    with WorkerPool(devices.list_worker_devices(platform=devices.CPU)) as workers:
        plan = ReplenishmentPlan(
            workers,
            training_panel,
            item_settings.select_items(tested_indices),
            seed,
            decision_periods=training_panel.end_periods,
            item_capacity=len(item_names),
            needs_network=True,
        )
        simulator = ReplaySimulator(workers, replay_panel, training_panel, plan, censors_demand, seed)
        levels_by_policy = _get_fixed_levels(simulator, plan)
        wait_for_results = _submit_builtin_policies(simulator, plan, levels_by_policy)
        final_plan = ReplenishmentPlan(workers, panel.resolve_season(), item_settings, seed, blend=plan.policy.blend)
        levels = final_plan.compute_levels().rename(columns={"level": "order_up_to"})
        results = wait_for_results()
        results |= {name: simulator.simulate_user_policy(policy, name) for name, policy in user_policies.items()}
        stock_curves = simulate_stock_curves(simulator, plan, levels_by_policy)

    runs = _tabulate_runs(replay_panel, simulator, results)
    table = table.assign(rule=plan.policy.name, **levels[["reorder_point", "order_up_to", "forecast"]])
    if item_settings.has_fill_rate_target.any():
        table["target_fill_rate"] = item_settings.table["fill_rate"].to_numpy(float)
    settings = {name: getattr(problem, name) for name in inputs.PROBLEM_PARAMETERS}
    settings |= {"holdout": holdout, "seed": seed, "season": training_panel.season, "learn_from": learn_from}
    return Backtest(
        items=_join_item_metrics(table, runs, tested_indices),
        runs=runs,
        paths=_tabulate_trajectories(replay_panel, simulator, results["recommended"]),
        stock_curves=stock_curves,
        choice=plan.policy.rule_parameters | {"blend": plan.policy.blend},
        settings=settings,
        description=" ".join(filter(None, [history.attrs.get("description"), item_description])),
    )


def _index_policies_by_name(policies: object) -> dict[str, PolicyArgument]:
    policies_by_name: dict[str, PolicyArgument] = {}
    for policy in policies if isinstance(policies, list | tuple) else [policies]:
        table = policy if isinstance(policy, dict) else {"kind": type(policy) if isinstance(policy, Policy) else policy}
        kind = table.get("kind")
        name = str(table.get("name") or getattr(kind, "__name__", str(kind).rpartition(":")[2]))
        if name in (*_BUILTIN_POLICY_NAMES, *policies_by_name):
            raise InputError(f"policies: the name {name!r} is already in use; pass a table with a different `name`")
        arguments = {key: value for key, value in table.items() if key != "name"}
        policies_by_name[name] = policy if isinstance(policy, Policy) else arguments
    return policies_by_name


def _split_history(panel: DemandPanel, holdout: float) -> tuple[pd.DataFrame, DemandPanel]:
    """Return a table of each item's status and its training and test lengths, and the training panel."""
    cumulative_counts = np.isfinite(panel.quantity).cumsum(1)
    row_counts = cumulative_counts[:, -1]
    test_lengths = np.minimum(row_counts, np.maximum(1, np.round(holdout * row_counts))).astype(int)
    training_lengths = row_counts - test_lengths
    training_panel = panel.truncate_demand((cumulative_counts <= training_lengths[:, None]).sum(1))
    is_too_short = training_panel.in_stock.sum(1) < MIN_TRAINING_PERIODS
    masks_by_status = {
        f"too short: under {MIN_TRAINING_PERIODS} periods to tune on": is_too_short,
        "all zero": ~(panel.demand > 0).any(1),
        "all zero in the earlier part": ~(training_panel.demand > 0).any(1),
    }
    status = np.select(list(masks_by_status.values()), list(masks_by_status), "ok")
    table = pd.DataFrame(
        {"item": panel.items, "status": status, "earlier_periods": training_lengths, "later_periods": test_lengths}
    )
    return table, training_panel


def _get_fixed_levels(simulator: ReplaySimulator, plan: ReplenishmentPlan) -> dict[str, FixedLevels]:
    """Return the baseline's levels, and any in the item table. There, an item without levels uses the baseline's."""
    table = plan.item_settings.table
    baseline = simulator.compute_baseline_levels()
    has_levels = table["order_up_to"].notna().to_numpy()
    present = FixedLevels(
        np.where(has_levels, table["reorder_point"].fillna(table["order_up_to"]), baseline.reorder_point),
        np.where(has_levels, table["order_up_to"], baseline.order_up_to),
    )
    return {"baseline": baseline, "present": present} if has_levels.any() else {"baseline": baseline}


def _submit_builtin_policies(
    simulator: ReplaySimulator, plan: ReplenishmentPlan, levels_by_policy: Mapping[str, FixedLevels]
) -> Callable[[], dict[str, ReplayResult]]:
    """Start the built-in policies, and return a function that waits for their results."""
    baseline = levels_by_policy["baseline"]
    fixed_variants = np.stack([baseline, levels_by_policy.get("present", baseline)], -1)
    wait_for_fixed = simulator.submit_fixed_rules(FixedLevels(*fixed_variants))
    blends = np.stack([plan.item_settings.broadcast_blend(blend) for blend in (plan.policy.blend, 0, 1)], 1)
    service_factors = plan.overrides.service_factor
    overrides = PolicyOverrides(blends, None if service_factors is None else service_factors[:, None] + 0 * blends)
    wait_for_adaptive = simulator.submit_adaptive_rules(overrides)

    def wait_for_results() -> dict[str, ReplayResult]:
        variants = [
            index_leaves(result, np.s_[:, variant])
            for result in (wait_for_adaptive(), wait_for_fixed())
            for variant in range(result.status.shape[1])
        ]
        results = dict(zip(_BUILTIN_POLICY_NAMES, variants, strict=True))
        if "present" not in levels_by_policy:
            del results["present"]
        return results

    return wait_for_results


def _tabulate_runs(panel: DemandPanel, simulator: ReplaySimulator, results: dict[str, ReplayResult]) -> pd.DataFrame:
    tables = []
    for name, result in results.items():
        table = pd.DataFrame({"item": panel.items, "policy": name} | result.metrics)
        tables.append(table.assign(mean_stock=table.pop("stock_held") / simulator.scored_counts))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def _join_item_metrics(table: pd.DataFrame, runs: pd.DataFrame, tested_indices: np.ndarray) -> pd.DataFrame:
    """Add the recommended policy's metrics and the reference policies' costs to the tested rows of `table`."""
    runs_by_policy = {name: rows.set_axis(tested_indices) for name, rows in runs.groupby("policy")}
    reference_costs = {
        f"{name}_cost": runs_by_policy[name]["cost"]
        for name in ("adaptive", "baseline", "present")
        if name in runs_by_policy
    }
    return table.join(runs_by_policy["recommended"][["cost", "fill_rate", "mean_stock"]]).assign(**reference_costs)


def _tabulate_trajectories(panel: DemandPanel, simulator: ReplaySimulator, result: ReplayResult) -> pd.DataFrame:
    item_indices, steps = np.nonzero(np.arange(simulator.period_count) >= simulator.warmup_periods[:, None])
    periods = simulator.first_periods[item_indices] + steps
    order, stock = result.trajectory[item_indices, steps].T
    return pd.DataFrame(
        {
            "item": panel.items[item_indices],
            "period": panel.period_labels[periods],
            "demand": panel.demand[item_indices, periods],
            "order": order,
            "stock": stock,
        }
    )
