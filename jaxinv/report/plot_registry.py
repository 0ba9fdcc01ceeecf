"""Select the plots of a sweep: the standard ones that apply to it, and those that its spec requests."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from jaxinv.analysis.manifest_entries import FigureRequest
from jaxinv.analysis.network_diagram import NETWORK_CAPTION, has_diagram
from jaxinv.analysis.tables import Tables
from jaxinv.report import (
    canvas,
    cost_plots,
    coverage_plots,
    effect_plots,
    method_plots,
    network_plots,
    search_plots,
    time_plots,
    training_plots,
)
from jaxinv.report.canvas import Figure, Plot
from jaxinv.report.gap_table import GapTable
from jaxinv.report.text import format_metric_names, get_objective_columns

_DEFAULT_PAGE_SIZE = 16  # problems or policies in one figure
_DISCOUNTED_REGRET_PAGE_SIZE = 4
_MAX_PAGINATED_ITEMS = 112  # beyond it, one page of evenly spaced items is drawn
_MAX_PLOTTED_GRIDS = 24  # policies or problem families


class PlotRegistry(Mapping[str, Figure]):
    """The figures of a sweep by name. Each lookup draws a new figure."""

    def __init__(self, results: Tables) -> None:
        self._plots = dict(generate_plots(results))

    def __getitem__(self, name: str) -> Figure:
        return self._plots[name].draw()

    def __iter__(self) -> Iterator[str]:
        return iter(self._plots)

    def __len__(self) -> int:
        return len(self._plots)

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self)}>"


def generate_plots(results: Tables) -> Iterator[tuple[str, Plot]]:
    """Yield each plot with its unique name. A table is computed only when the first plot that needs it is reached."""
    names = set[str]()
    for generate_group in (
        _generate_requested_plots,
        _generate_cost_plots,
        _generate_coverage_plots,
        _generate_time_plots,
        _generate_search_plots,
        _generate_robustness_plots,
        _generate_policy_effect_plots,
        _generate_problem_effect_plots,
        _generate_network_plots,
    ):
        for plot in generate_group(results):
            name = re.sub("[^a-z0-9]+", "-", (plot.name or plot.title).lower()).strip("-")[:60] or "figure"
            if name in names:
                name = f"{name}-{len(names)}"
            names.add(name)
            yield name, plot


def _paginate(
    section: str,
    title: str,
    caption: str,
    draw: Callable[[list[str]], Figure],
    items: Iterable[str],
    page_size: int = _DEFAULT_PAGE_SIZE,
    name: str = "",
) -> Iterator[Plot]:
    """Yield a plot for each `page_size` distinct `items`, which are passed to `draw`."""
    items = list(dict.fromkeys(items))
    if len(items) > _MAX_PAGINATED_ITEMS:
        caption += f" This shows {page_size} of {len(items):,}, evenly spaced; the tables contain all."
        items = [items[index * (len(items) - 1) // (page_size - 1)] for index in range(page_size)]
    pages = [items[start : start + page_size] for start in range(0, len(items), page_size)]
    for page_number, page in enumerate(pages, 1):
        suffix = f" ({page_number} of {len(pages)})" if len(pages) > 1 else ""
        yield Plot(section, title + suffix, caption, partial(draw, page), (name or title) + suffix)


def _generate_cost_plots(results: Tables) -> Iterator[Plot]:
    metric = results.result_index.objective.metric
    ranked_problems = results.summary.dropna(subset="rank")["problem"]
    axis_label = f"Mean {canvas.format_label(metric)} over the scored periods"
    draw = partial(
        cost_plots.draw_means,
        results.summary,
        columns=get_objective_columns(results),
        axis_label=axis_label,
        sign=results.result_index.objective.sign,
    )
    caption = "Each policy's best point, with its 95% confidence interval. Each panel has its own axis."
    yield from _paginate("means", f"Mean {metric}", caption, draw, ranked_problems)

    draw = partial(cost_plots.draw_requested_comparisons, results)
    caption = (
        "Bars are uncorrected 95% intervals. A filled marker is significant after Holm's correction. Each panel has "
        "its own axis."
    )
    problems = results.questions["problem"]
    yield from _paginate("comparisons", "Requested comparisons", caption, draw, problems, 28, name="questions")

    gap_label = GapTable(results).description
    compared_problems = results.gaps["problem"][results.gaps["problem"].duplicated()]
    draw = partial(cost_plots.draw_gaps, results, axis_label=gap_label)
    caption = "Bars are paired 95% intervals, on common random numbers."
    yield from _paginate("comparisons", "Paired differences", caption, draw, compared_problems)

    if compared_problems.nunique() > 1:
        caption = (
            "A score is the gap of one tuning or one training seed on one problem, or else the mean gap on that "
            "problem. The interquartile mean averages the middle half of the scores. Intervals are 95% bootstrap "
            "intervals, with the set of problems fixed."
        )
        yield Plot("gaps", "Across problems", caption, partial(method_plots.draw_aggregate_gaps, results, gap_label))

    draw = partial(cost_plots.draw_cost_components, results)
    caption = f"The components sum to {format_metric_names(results, 'cash') or '`cost`'}."
    problems = [name for name in ranked_problems if results.result_index.problems[name].metadata["parts"]]
    yield from _paginate("parts", "Cost components", caption, draw, problems, name="parts-of-the-cost")


def _generate_coverage_plots(results: Tables) -> Iterator[Plot]:
    for policy, coverage in list(results.result_index.coverages.items())[:_MAX_PLOTTED_GRIDS]:
        if coverage["values"] and coverage_plots.tabulate_gap_percentages(results, policy).any(axis=None):
            draw = partial(coverage_plots.draw_gaps_by_parameter, results, policy)
            caption = f"{GapTable(results).description}. {coverage_plots.CAPTION}"
            yield Plot("gaps", f"Gap of {policy} by parameter", caption, draw)


def _generate_time_plots(results: Tables) -> Iterator[Plot]:
    draw = partial(training_plots.draw_learning_curves, results)
    caption = (
        f"{format_metric_names(results, 'gaps_on')} of each best point with frozen weights, on validation runs. Lines "
        "are means over the trainings, and bands are their 95% intervals. Each training keeps its best checkpoint."
    )
    yield from _paginate("training", "Learning curves", caption, draw, results.best_curves["problem"])

    draw = partial(time_plots.draw_period_costs, results)
    caption = (
        f"The undiscounted mean of {results.over_time['runs'].max():,.0f} runs, with a 95% confidence band. "
        "A long horizon is averaged in 100 bins. The warm-up is shaded, and each y axis is fitted to the periods after "
        "it."
    )
    yield from _paginate("time", "Cost over time", caption, draw, results.over_time["problem"])
    yield from _generate_regret_plots(results)

    for problem in results.first_paths["problem"].sort_values()[:1]:
        caption = (
            f"The first recorded run of {problem}, for up to {time_plots.MAX_PATH_PERIODS} periods. "
            "All policies use common random numbers."
        )
        yield Plot("time", "A sample path", caption, partial(time_plots.draw_sample_path, results, problem))


def _generate_regret_plots(results: Tables) -> Iterator[Plot]:
    """Yield the regret to the optimum on discounted problems, unless the spec already requests that baseline."""
    result_index = results.result_index
    discounted = {name for name, entry in result_index.problems.items() if entry.metadata["undiscounted"] != "cost"}
    if not (discounted and result_index.optimal_policies):
        return
    baseline = result_index.optimal_policies[0]
    if any(request.get("baseline") == baseline for request in result_index.report_options["figure"]):
        return
    problems = [name for name in results.regret(baseline)["problem"].unique() if name in discounted]
    caption = "On common random numbers, with 95% confidence bands."
    if set(problems) - set(results.optima["problem"][results.optima["policy"] == baseline]):
        caption += " The baseline does not minimise the scored metric on every problem, so regret may be negative."
    draw = partial(time_plots.draw_regret, results, baseline=baseline)
    yield from _paginate("time", "Regret", caption, draw, problems, _DISCOUNTED_REGRET_PAGE_SIZE)


def _generate_search_plots(results: Tables) -> Iterator[Plot]:
    search = results.search
    if search.empty:
        return

    def draw(policies: list[str]) -> Figure:
        rows = search[search["policy"].isin(policies)]
        return search_plots.draw_search_progress(
            rows, list(results.result_index.policies), results.result_index.objective
        )

    policies = search["policy"].unique()
    yield from _paginate("robustness", "Search progress", search_plots.CAPTION, draw, policies, len(canvas.COLOURS))


def _generate_robustness_plots(results: Tables) -> Iterator[Plot]:
    if results.spread["best"].isna().all():
        return
    reference = "the best point" if results.optima.empty else "the optimum"
    axis_label = f"Gap to {reference}, in % of its mean {' or '.join(results.result_index.gap_metrics)}"
    draw = partial(method_plots.draw_gap_quantiles, results, axis_label=axis_label)
    caption = "The range, interquartile range and median of all tune points. An infeasible point violates a bound."
    yield from _paginate("robustness", "Spread over the grid", caption, draw, results.spread["problem"])

    caption = (
        "The expected best gap of a random sample of grid points, as a median over the problems. It is estimated on "
        "the tune stage, so it is biased low, and more so for larger samples."
    )
    yield Plot("robustness", "Tuning budget", caption, partial(method_plots.draw_tuning_budget, results, axis_label))

    if results.key_effects["policy"].duplicated().any():
        draw = partial(method_plots.draw_parameter_importance, results)
        caption = "The fraction of the variance in the points' ranks that each parameter explains alone."
        yield Plot("robustness", "Parameter importance", caption, draw, name="which-keys-matter")


def _generate_policy_effect_plots(results: Tables) -> Iterator[Plot]:
    policies = list(results.spread.dropna(subset="best")["policy"].unique()[:_MAX_PLOTTED_GRIDS])
    draw = partial(effect_plots.draw_policy_parameter_curves, results)
    caption = (
        "The best tune point at each parameter value, as a median over the problems. Parameters with many values are "
        "binned."
    )
    yield from _paginate("effects", "Policy parameters", caption, draw, policies, len(canvas.COLOURS), name="keys")

    policies = [name for name in policies if len(results.result_index.policies[name].metadata["swept"]) > 1]
    draw = partial(effect_plots.draw_policy_parameter_heat_maps, results)
    caption = "The same for the pairs of parameters with the largest effects. A grey cell has no eligible point."
    yield from _paginate("effects", "Pairs of policy parameters", caption, draw, policies, 12, name="pairs-of-keys")


def _generate_problem_effect_plots(results: Tables) -> Iterator[Plot]:
    ranked_problems = results.summary.dropna(subset="rank")["problem"].unique()
    problems = (results.result_index.problems[name].metadata for name in ranked_problems)
    parameters_by_family = {metadata["family"]: metadata["swept"] for metadata in problems if metadata["swept"]}
    caption = "Each policy's best point, averaged over the problem's other swept parameters."
    for family in list(parameters_by_family)[:_MAX_PLOTTED_GRIDS]:
        draw = partial(effect_plots.draw_problem_parameter_curves, results, family)
        yield Plot("effects", f"Parameters of problem {family}", caption, draw, name=f"keys-of-the-problem-{family}")
        if len(parameters_by_family[family]) > 1:
            draw = partial(effect_plots.draw_problem_parameter_heat_maps, results, family)
            yield Plot("effects", f"Heat map of problem {family}", caption, draw, name=f"map-of-the-problem-{family}")


def _generate_network_plots(results: Tables) -> Iterator[Plot]:
    spec_tables = {entry.metadata["family"]: entry.spec_table for entry in results.result_index.problems.values()}
    families = [family for family, spec_table in spec_tables.items() if has_diagram(spec_table)]
    for family in families[:_MAX_PLOTTED_GRIDS]:
        draw = partial(network_plots.draw_network, spec_tables[family])
        yield Plot("networks", f"The network {family}", NETWORK_CAPTION, draw)


def _generate_requested_plots(results: Tables) -> Iterator[Plot]:
    for request in results.result_index.report_options["figure"]:
        if request["kind"] != "relative":
            yield from _generate_problem_panel_plots(results, request)
        elif request["figure"] in results.summary:
            metric = request["figure"]
            draw = partial(cost_plots.draw_relative_costs, results, request["rows"], request["columns"], metric)
            yield Plot("study", request["title"], request["caption"], draw)


def _generate_problem_panel_plots(results: Tables, request: FigureRequest) -> Iterator[Plot]:
    """Yield the pages of a `paper_intervals` or `over_time` request."""
    policies = request["policies"]
    table = results.paper_protocol.intervals if request["kind"] == "paper_intervals" else results.over_time
    table = table[table["policy"].isin(policies or table["policy"])]
    table = table.astype({"policy": results.summary["policy"].dtype})
    problems = list(table["problem"].unique())
    if requested := request["problems"]:
        entries = results.result_index.problems
        problems = [name for name in problems if name in requested or entries[name].metadata["family"] in requested]
    page_size = _DEFAULT_PAGE_SIZE
    if request["kind"] == "paper_intervals":
        axis_label = "Mean cash cost on independent runs, with its 90% interval"
        draw = partial(cost_plots.draw_means, table, columns=("cash_cost", "low", "high"), axis_label=axis_label)
    elif baseline := request["baseline"]:
        draw = partial(time_plots.draw_regret, results, baseline=baseline, policies=policies)
        if results.result_index.get_metric_names("undiscounted") != ["cost"]:
            page_size = _DISCOUNTED_REGRET_PAGE_SIZE
    else:
        draw = partial(time_plots.draw_period_costs, results, policies=policies)
    yield from _paginate("study", request["title"], request["caption"], draw, problems, page_size)
