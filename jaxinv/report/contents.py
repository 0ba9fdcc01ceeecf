"""Assemble the page of a sweep: its sections, tables and captions."""

import json

import pandas as pd

from jaxinv.analysis.comparisons import POWER
from jaxinv.analysis.tables import Tables
from jaxinv.report.caveats import build_caveats
from jaxinv.report.gap_table import GapTable, format_gap_with_margin
from jaxinv.report.page import Page, ReportTable
from jaxinv.report.plot_registry import generate_plots
from jaxinv.report.text import (
    EXACT_VALUE_CAPTION,
    VERDICT_LABELS,
    format_count,
    format_interval,
    format_margin,
    format_metric_names,
    format_number,
    format_percent,
    format_percent_interval,
    format_summary,
)
from jaxinv.report.verdict import build_findings

SECTIONS = {
    "gaps": "Gaps",
    "study": "Figures from the spec",
    "means": "Best points",
    "comparisons": "Paired comparisons",
    "paper": "The paper's protocol",
    "robustness": "Robustness to hyperparameters",
    "effects": "Parameter effects",
    "training": "Training",
    "time": "Over time",
    "parts": "Cost components",
    "networks": "Networks",
    "provenance": "Provenance",
}
_MAX_SPEC_CHARACTERS = 200_000
_PROVENANCE_SETTINGS = ("seed", "replications", "confirm_replications", "tunings", "halving", "racing", "precision")


def build_page(results: Tables) -> Page:
    """Return the contents of the report on `results`. No figure is drawn yet."""
    result_index = results.result_index
    default_title = " + ".join(store.manifest["name"] for store in result_index.stores)
    spec_json = json.dumps(results.spec, indent=1, ensure_ascii=False)
    if len(spec_json) > _MAX_SPEC_CHARACTERS:
        spec_json = f"The spec exceeds {_MAX_SPEC_CHARACTERS:,} characters; see manifest.json."
    return Page(
        title=result_index.report_options["title"] or default_title,
        findings=build_findings(results),
        caveats=build_caveats(results),
        sections=SECTIONS,
        plots=dict(generate_plots(results)),
        tables=build_tables(results),
        appendix=spec_json,
    )


def build_tables(results: Tables) -> dict[str, ReportTable]:
    """Return the report's tables by file name."""
    margins = results.result_index.equivalence_margins
    return {
        **(_build_gap_tables(results) if results.gaps["problem"].duplicated().any() else {}),
        "summary": _build_summary_table(results),
        "pooled": _build_pooled_table(results.pooled),
        "questions": _build_comparison_table("Requested comparisons", results.questions, margins),
        "comparisons": _build_comparison_table("All pairs", results.comparisons, margins),
        **(_build_paper_tables(results) if results.result_index.report_options["paper_protocol"] else {}),
        "spread": _build_spread_table(results.spread),
        "learning-curves": _build_learning_curve_table(results.best_curves),
        "provenance": _build_provenance_table(results),
    }


def _build_gap_tables(results: Tables) -> dict[str, ReportTable]:
    gap_table = GapTable(results)
    tables = {
        "gaps": ReportTable(
            "gaps",
            "Gaps by problem and policy",
            gap_table.caption,
            results.gaps,
            gap_table.text,
            gap_table.bold_mask,
            {"tex": gap_table.latex, "md": gap_table.markdown},
        )
    }
    aggregates = results.across_problems.sort_values("iqm")
    if aggregates["problems"].max() > 1:
        text = {"Policy": aggregates["policy"], "Problems": aggregates["problems"]}
        statistics = {"Interquartile mean": ["iqm", "low", "high"], "Mean": ["mean", "mean_low", "mean_high"]}
        for heading, columns in statistics.items():
            estimates = aggregates[columns].to_numpy()
            text[heading] = [format_gap_with_margin(100 * gap, 50 * (high - low)) for gap, low, high in estimates]
        caption = f"{gap_table.description}."
        tables["across-problems"] = ReportTable("gaps", "Over all problems", caption, aggregates, pd.DataFrame(text))
    return tables


def _build_summary_table(results: Tables) -> ReportTable:
    caption = "`Given` is the information that a policy may use: observations, the model, or also the latent state."
    if not results.optima.empty:
        caption += " Gaps are relative to the optimum, on common random numbers."
    if "exact_value" in results.summary:
        caption += f" {EXACT_VALUE_CAPTION}"
    return ReportTable("means", "Best points", caption, results.summary, format_summary(results))


def _build_pooled_table(table: pd.DataFrame) -> ReportTable:
    caption = (
        "Policy minus baseline relative to the baseline's mean, averaged with equal weights over the problems on which "
        "both are tested. The interval allows for the problems' common random numbers, and is not Holm-corrected."
    )
    columns = {
        "Policy": table["policy"],
        "Baseline": table["baseline"],
        "Problems": table["problems"],
        "Relative": [format_percent(value, "+") for value in table["relative_difference"]],
        "95% interval": list(map(format_percent_interval, table["relative_low"], table["relative_high"])),
    }
    return ReportTable("comparisons", "Pooled over the problems", caption, table, pd.DataFrame(columns))


def _build_comparison_table(title: str, table: pd.DataFrame, margins: list[float]) -> ReportTable:
    units = table["unit"].unique()
    sample_size_heading = f"{' or '.join(units).capitalize()} needed"
    caption = (
        f"Paired t-tests of policy minus baseline, Holm-corrected at 5% over the tests of this table "
        f"({table['p'].count():,}). `{sample_size_heading}` is the sample size that gives {POWER:.0%} power at the "
        "observed effect size. `Equivalent within` is the smallest tested margin "
        f"({', '.join(map(format_margin, margins))} of the baseline's mean) at which two one-sided tests show "
        "equivalence, Holm-corrected for each margin."
    )
    columns = {
        "Baseline": table["baseline"],
        "Difference": list(map(format_number, table["difference"], (table["high"] - table["low"]) / 2)),
        "95% interval": list(map(format_interval, table["low"], table["high"])),
        "Relative": [format_percent(value, "+") for value in table["relative_difference"]],
        "p": table["p"].map(_format_p_value),
        "p, Holm": table["p_holm"].map(_format_p_value),
        "Verdict": [
            VERDICT_LABELS.get(verdict, verdict) + (": too few runs contain the costly rare event" if note else "")
            for verdict, note in zip(table["verdict"], table["note"], strict=True)
        ],
        "Equivalent within": list(map(format_margin, table["equivalent_within"])),
        sample_size_heading: [
            format_count(count) + (f" {unit}" if len(units) > 1 and count > 0 else "")
            for count, unit in zip(table["units_needed"], table["unit"], strict=True)
        ],
    }
    return ReportTable("comparisons", title, caption, table, _prepend_names(table, columns))


def _build_paper_tables(results: Tables) -> dict[str, ReportTable]:
    return {
        "paper-tests": _build_paper_test_table(results.paper_protocol.tests),
        "paper-intervals": _build_paper_interval_table(results),
        "rank-changes": _build_rank_change_table(results.rank_changes),
    }


def _build_paper_test_table(tests: pd.DataFrame) -> ReportTable:
    caption = (
        "Two-sided p-values, uncorrected: from the t-test, or in parentheses from the Wilcoxon rank-sum test where "
        "the Lilliefors test rejects normality at 5%."
    )
    rows: dict[str, dict[str, str]] = {}
    for problem, policy, baseline, test, p_value in tests.itertuples(index=False):
        row = rows.setdefault(problem, {"Problem": problem})
        row[f"{policy} vs {baseline}"] = _format_p_value(p_value) if test == "t" else f"({_format_p_value(p_value)})"
    text = pd.DataFrame(rows.values()).fillna("-")
    return ReportTable("paper", "Significance tests, as in the paper's Table 2", caption, tests, text)


def _build_paper_interval_table(results: Tables) -> ReportTable:
    table = results.paper_protocol.intervals
    caption = (
        f"Each policy is evaluated on {format_metric_names(results, 'cash')}, on independent runs, since the paper's "
        "tests are unpaired."
    )
    columns = {
        "Runs": table["runs"],
        "Mean cash cost": list(map(format_number, table["cash_cost"], (table["high"] - table["low"]) / 2)),
        "90% interval": list(map(format_interval, table["low"], table["high"])),
        "Passes normality test": table["normal"].map({True: "yes", False: "no"}),
    }
    return ReportTable("paper", "Means and 90% intervals", caption, table, _prepend_names(table, columns))


def _build_rank_change_table(table: pd.DataFrame) -> ReportTable:
    columns = {
        "Cost": table["cost"].map(format_number),
        "Rank": table["rank"],
        "Cash cost": table["cash_cost"].map(format_number),
        "Cash rank": table["cash_rank"],
    }
    title = "Rank differences between cost and cash cost"
    return ReportTable("paper", title, "Based on all scored runs.", table, _prepend_names(table, columns))


def _build_spread_table(table: pd.DataFrame) -> ReportTable:
    caption = "The fractions of points that failed or violated a bound, and the others' gaps, in the tune stage."
    columns = {"Points": table["points"].map("{:,}".format)}
    columns |= {name.replace("_", " ").capitalize(): table[name].map(format_percent) for name in table.columns[3:]}
    return ReportTable("robustness", "Gaps over the grid", caption, table, _prepend_names(table, columns))


def _build_learning_curve_table(curves: pd.DataFrame) -> ReportTable:
    caption = (
        "The validation cost of the initial policy and of the best checkpoint, as means over the trainings. The best "
        "checkpoint is kept only if it is significantly better. The CSV file has every validation step."
    )
    curves_by_training = curves.groupby(["problem", "policy", "tuning", "point", "seed"], observed=True)
    trainings = curves_by_training.agg(periods=("periods", "max"), initial=("cost", "first"), best=("cost", "min"))
    trainings_by_pair = trainings.groupby(["problem", "policy"], observed=True)
    means = trainings_by_pair.mean().assign(count=trainings_by_pair.size()).reset_index()
    columns = {
        "Trainings": means["count"],
        "Periods per training": list(map(format_count, means["periods"])),
        "Initial cost per period": means["initial"].map(format_number),
        "Best checkpoint": means["best"].map(format_number),
    }
    return ReportTable("training", "Learning curves", caption, curves, _prepend_names(means, columns))


def _build_provenance_table(results: Tables) -> ReportTable:
    rows = []
    for store in results.result_index.stores:
        manifest = store.manifest
        items = {name: manifest["spec"][name] for name in _PROVENANCE_SETTINGS}
        items["objective"] = results.result_index.objective
        items["times grown"] = len(store.ancestors)
        items["runs stored"] = f"{sum(map(store.count_stored_runs, store.phases)):,}"
        for name, values in pd.DataFrame(store.list_environments()).items():
            items[str(name)] = "; ".join(values.astype(str).unique())
        items["digest of the spec"] = manifest["identity"]["spec"]
        items["format"] = manifest["jaxinv_format"]
        rows += [(manifest["name"], name, str(value)) for name, value in items.items()]
    table = pd.DataFrame(rows, columns=["Sweep", "Item", "Value"])
    return ReportTable("provenance", "Settings and environment", "`jaxinv verify` reproduces the runs.", table, table)


def _prepend_names(table: pd.DataFrame, columns: dict[str, pd.Series | list[str]]) -> pd.DataFrame:
    return pd.DataFrame({"Problem": table["problem"], "Policy": table["policy"]} | columns)


def _format_p_value(p_value: float) -> str:
    if pd.isna(p_value):
        return "-"
    return "<0.001" if p_value < 0.001 else f"{p_value:.{3 if p_value < 0.1 else 2}f}"
