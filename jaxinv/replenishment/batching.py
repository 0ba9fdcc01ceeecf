"""Process the items of a panel in fixed-size batches that share one compilation."""

from typing import TypeVar

import jax
import numpy as np

from jaxinv.core.arrays import ceil_div, round_up_to_power_of_two
from jaxinv.engine.workers import WorkerPool
from jaxinv.inventory.adaptive.forecasting import Forecast, Forecaster, ForecasterState
from jaxinv.inventory.adaptive.item import ItemParameters
from jaxinv.inventory.demand.context import DemandRecord
from jaxinv.replenishment.panel import DemandPanel

Tree = TypeVar("Tree")

_MAX_BATCH_CELLS = 2**17
_RECORD_LENGTH_MULTIPLE = 32


def index_leaves(tree: Tree, index: object) -> Tree:
    """Return `tree` with each leaf replaced by `leaf[index]`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def cast_leaves(tree: Tree, bit_width: int) -> Tree:
    """Cast the float and integer leaves of `tree` to `bit_width` bits."""
    dtypes = {"f": f"float{bit_width}", "i": f"int{bit_width}"}
    return jax.tree.map(lambda leaf: leaf.astype(dtypes.get(leaf.dtype.kind, leaf.dtype)), tree)


def choose_batch_size(item_count: int, period_count: int) -> int:
    """Return the number of items in a batch of series of `period_count` periods."""
    return min(item_count, max(8, _MAX_BATCH_CELLS // round_up_to_power_of_two(period_count)))


def compute_record_length(panel: DemandPanel) -> int:
    """Return the number of decisions in a record, padded so that a growing history rarely needs a recompilation."""
    return ceil_div(panel.period_count + 1, _RECORD_LENGTH_MULTIPLE) * _RECORD_LENGTH_MULTIPLE


def build_forecasters(panel: DemandPanel, parameters: ItemParameters) -> Forecaster:
    """Return a forecaster with arrays over the items. An item with no observations has the median item's prior."""
    is_new_item = ~panel.in_stock.any(1)
    return Forecaster(
        season=panel.season,
        horizon=panel.horizon,
        signals=panel.signals.shape[2],
        has_life_cycle=True,
        lead_time=parameters.lead_time,
        quantity_resolution=parameters.quantity_resolution,
        prior_mean=is_new_item * panel.median_recent_mean,
        prior_std=np.zeros(len(is_new_item)),
        prior_periods=np.full(len(is_new_item), 1e-6),
    )


def run_forecasters(
    workers: WorkerPool,
    panel: DemandPanel,
    parameters: ItemParameters,
    last_periods: np.ndarray,
    batch_size: int,
    return_all_periods: bool = False,
) -> tuple[ForecasterState, Forecast]:
    """Run each item's forecaster over its history.

    Args:
        workers: The thread pool.
        panel: The history.
        parameters: The items' parameters.
        last_periods: The period of each item's last decision.
        batch_size: The number of items in a batch.
        return_all_periods: Whether to return the forecasts of all decisions, and not only that of the last.

    Returns:
        Each forecaster's state after the last decision, and the forecasts.
    """
    length = compute_record_length(panel)
    forecasters = build_forecasters(panel, parameters)

    def build_batch(item_indices: np.ndarray) -> tuple[Forecaster, DemandRecord]:
        record = panel.build_record(item_indices, last_periods[item_indices] + 1 - length, length)
        return index_leaves(forecasters, item_indices), record

    def select_outputs(outputs: tuple[ForecasterState, Forecast]) -> tuple[ForecasterState, Forecast]:
        states, forecasts = outputs
        return outputs if return_all_periods else (states, index_leaves(forecasts, np.s_[:, -1]))

    return workers.map(_forecast_item, build_batch, len(last_periods), batch_size, select_results=select_outputs)()


def _forecast_item(inputs: tuple[Forecaster, DemandRecord]) -> tuple[ForecasterState, Forecast]:
    forecaster, record = inputs
    return forecaster.process_record(forecaster.start(), record)
