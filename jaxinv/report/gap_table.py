"""The table of gaps by problem and policy, for a paper or a terminal."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from jaxinv.analysis.intervals import MISSING_ESTIMATE
from jaxinv.analysis.tables import Tables
from jaxinv.report import export
from jaxinv.report.text import format_number

_MEAN_ROW = "Mean"
_STATISTICS = ["gap", "low", "high"]


class GapTable:
    """A row for each problem, then one for their mean. Each policy has a gap with a paired 95% interval.

    Args:
        results: The sweep.
        baseline: The reference policy. By default the optimum, or else each problem's best policy.
        problems: The problems or problem families of the rows, in order. By default all.
        policies: The columns. By default all, except a policy that is the reference in every row.

    Attributes:
        frame: The gaps as fractions, under the columns (policy, "gap" or "low" or "high").
        is_best: Marks the smallest gap of each row, excluding the optimum's.
        description: What the numbers mean, as a phrase.

    Raises:
        InputError: If a name is not in the sweep.
    """

    def __init__(
        self,
        results: Tables,
        baseline: str | None = None,
        problems: list[str] | None = None,
        policies: list[str] | None = None,
    ) -> None:
        result_index = results.result_index
        scores, references = results.get_gap_scores(baseline)
        evaluated_pairs = results.summary[["problem", "policy"]].astype(str)
        problems = list(dict.fromkeys(_expand_families(results, problems) if problems else evaluated_pairs["problem"]))
        results.validate_names(problems, policies or ())

        optimal_policies = set(results.optima["policy"])
        row_references = references[references.index.isin(problems)]
        is_optimum = row_references.index.isin(results.optima["problem"]) & row_references.isin(optimal_policies)
        if not policies:
            shown_policies = set(evaluated_pairs["policy"])
            if row_references.nunique() == 1 and (baseline or is_optimum.all()) and len(scores) > 1:
                shown_policies -= set(row_references)
            policies = [name for name in result_index.policies if name in shown_policies]
        policies = list(dict.fromkeys(policies))

        gaps = results.gaps if baseline is None else results.tabulate_gaps(baseline)
        gaps = gaps.astype({"problem": str, "policy": str}).set_index(["problem", "policy"])
        columns = pd.MultiIndex.from_product([policies, _STATISTICS], names=["policy", None])
        self.frame = (
            gaps[_STATISTICS].unstack().swaplevel(axis=1).reindex(index=problems, columns=columns).astype(float)
        )
        is_evaluated = pd.MultiIndex.from_product([problems, policies]).isin(pd.MultiIndex.from_frame(evaluated_pairs))
        self._is_evaluated = is_evaluated.reshape(len(problems), len(policies))
        if len(problems) > 1:
            # A mean over a subset of the problems would not be comparable with the others.
            means = [
                scores[policy].select_problems(problems).estimate_mean_gap()
                if self.frame[policy, "gap"].notna().all()
                else MISSING_ESTIMATE
                for policy in policies
            ]
            self.frame = pd.concat([self.frame, pd.DataFrame([np.ravel(means)], [_MEAN_ROW], columns)])
            self._is_evaluated = np.vstack([self._is_evaluated, self._is_evaluated.all(0)])

        self._gaps = self._select_statistic("gap")
        candidates = self._gaps.mask(np.broadcast_to(self._gaps.columns.isin(optimal_policies), self._gaps.shape))
        has_several_candidates = len(candidates.dropna(axis=1, how="all").columns) > 1
        self.is_best = candidates.eq(candidates.min(axis=1), axis=0) & has_several_candidates
        self.description = (
            f"{'Gap' if result_index.objective.sign > 0 else 'Shortfall'} to "
            f"{_describe_references(row_references, is_optimum)}, "
            f"in % of its mean {' or '.join(result_index.gap_metrics)}"
        )

    def __repr__(self) -> str:
        return self.markdown

    def _repr_markdown_(self) -> str:
        return self.markdown

    @property
    def caption(self) -> str:
        """The caption of the LaTeX, Markdown and HTML tables."""
        return (
            f"{self.description}, ± the half-width of a paired 95% interval. The best of each row is in bold."
            f"{self.missing_value_note}"
        )

    @property
    def missing_value_note(self) -> str:
        """A sentence to append if an evaluated policy has no gap, or else an empty string."""
        if (self._gaps.isna() & self._is_evaluated).any(axis=None):
            return " A dash marks a policy that failed or violated a bound, or a reference mean of 0."
        return ""

    @cached_property
    def text(self) -> pd.DataFrame:
        """The problem names, and then cells such as "12.3 ± 0.4"."""
        margins = (self._select_statistic("high") - self._select_statistic("low")) / 2
        return self._add_labels(_format_cells(format_gap_with_margin, self._gaps, margins))

    @property
    def compact_text(self) -> pd.DataFrame:
        """`text` without the margins, and with an asterisk for the best of each row."""
        return self._add_labels(np.where(self.is_best, "*", "").astype(object) + _format_cells(_format_gap, self._gaps))

    @property
    def bold_mask(self) -> np.ndarray:
        """Marks the cells of `text` that are bold."""
        return np.pad(self.is_best.to_numpy(bool), ((0, 0), (1, 0)))

    @property
    def latex(self) -> str:
        """LaTeX for the packages `booktabs` and `longtable`. A table that is wider than a page is split."""
        return export.format_paper_latex(self.text, self.bold_mask, self.caption)

    @property
    def markdown(self) -> str:
        """The caption and the table as Markdown."""
        is_right_aligned = [False] + [True] * self._gaps.shape[1]
        return export.format_markdown(self.text, is_right_aligned, self.bold_mask, self.caption).decode()

    def _select_statistic(self, name: str) -> pd.DataFrame:
        return self.frame.iloc[:, _STATISTICS.index(name) :: len(_STATISTICS)].droplevel(1, axis=1)

    def _add_labels(self, cells: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(np.where(self._is_evaluated, cells, ""), columns=list(self._gaps.columns))
        table.insert(0, "Problem", list(self._gaps.index), allow_duplicates=True)
        return table


def _expand_families(results: Tables, names: list[str]) -> list[str]:
    """Replace each name of a problem family by the names of its problems."""
    entries = results.result_index.problems
    problems = []
    for name in names:
        problems += [problem for problem, entry in entries.items() if entry.metadata["family"] == name] or [name]
    return problems


def _describe_references(references: pd.Series, is_optimum: pd.Series) -> str:
    if references.nunique() == 1:
        return references.iloc[0]
    if len(references) and is_optimum.all():
        return "the optimum"
    return "each problem's best policy or optimum" if is_optimum.any() else "each problem's best policy"


def _format_cells(format_cell: Callable[..., str], *fractions: pd.DataFrame) -> np.ndarray:
    """Apply `format_cell` elementwise to `fractions`, converted to percent."""
    percentages = ((100 * table.to_numpy()).ravel().tolist() for table in fractions)
    return np.array(list(map(format_cell, *percentages)), object).reshape(fractions[0].shape)


def format_gap_with_margin(gap: float, margin: float) -> str:
    """Format a gap and its margin, both in percent, with at most two decimals."""
    if not margin > 0:
        return _format_gap(gap)
    precision = min(max(margin, 0.1), 10) * 1.0001
    return f"{format_number(gap, precision)} ± {format_number(max(margin, 0.01), precision)}"


def _format_gap(gap: float) -> str:
    return "0" if gap == 0 else format_number(gap, min(max(abs(gap), 0.1), 10))
