"""Apply the option `sign`, so that sales are positive and returns are negative."""

import numpy as np
import pandas as pd

from jaxinv.io.messages import format_names, format_option
from jaxinv.io.row_filter import match_rows
from jaxinv.io.table import InputTable


def parse_signed_quantities(table: InputTable, columns: list[str]) -> pd.DataFrame:
    """Parse `columns` so that sales are positive and returns are negative.

    Raises:
        InputError: If the option `sign` is not given, and negative quantities are too common to be returns.
    """
    quantities = table.parse_numbers(columns)
    sign = table.options.sign
    if sign.factor == -1:
        quantities = 0 - quantities
        if table.options.returns is None and (receipt_count := int((quantities < 0).sum(axis=None).sum())):
            advice = f"if they are returns, add {format_option('returns', 'net')}"
            table.notes.append(f"{receipt_count:,} positive quantities excluded as receipts; {advice}")
            quantities = quantities.where(find_return_rows(table), quantities.clip(lower=0), axis=0)
    elif sign.factor is None:
        _validate_negative_share(table, quantities)
    if sign.return_conditions:
        quantities = quantities.mask(find_return_rows(table), 0 - quantities.abs(), axis=0)
    return quantities


def find_return_rows(table: InputTable) -> pd.Series:
    """Return whether the option `sign` marks each row as a return.

    Raises:
        InputError: If it marks every row.
    """
    conditions = table.options.sign.return_conditions
    is_return = match_rows(table, conditions) & bool(conditions)
    if is_return.all():
        table.raise_error(f"sign={format_names(list(map(str, conditions)))} marks every row as a return")
    return is_return


def _validate_negative_share(table: InputTable, quantities: pd.DataFrame) -> None:
    values = quantities.to_numpy()
    negatives = values[values < 0]
    positives = values[values > 0]
    # A ledger's issues outnumber its receipts, or nearly balance them.
    is_balanced = len(negatives) >= max(3, len(positives) / 4) and -negatives.sum() > 0.6 * positives.sum()
    if len(negatives) > len(positives) or is_balanced:
        table.reject_rows(
            pd.Series(np.any(values < 0, axis=1), quantities.index),
            f"{len(negatives):,} quantities are negative and {len(positives):,} positive; if the negative ones are "
            f"the demand, as in a stock ledger, add {format_option('sign', '-1')}; if they are returns, add "
            f"{format_option('sign', '1')}",
        )
