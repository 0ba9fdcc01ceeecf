"""Mark the problems that lie outside a generalist's training range."""

import pandas as pd

from jaxinv.analysis.result_index import ResultIndex


def add_outside_range(result_index: ResultIndex, table: pd.DataFrame) -> pd.DataFrame:
    """Add the column `outside_range`, if the sweep has a generalist: the parameters that are outside its range."""
    coverages = result_index.coverages
    if not coverages:
        return table
    labels = {
        (problem, policy): ", ".join(names)
        for policy, coverage in coverages.items()
        for problem, names in coverage["outside"].items()
    }
    pairs = zip(table["problem"], table["policy"], strict=True)
    return table.assign(outside_range=[labels.get(pair, "") for pair in pairs])
