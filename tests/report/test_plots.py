"""Every figure stays readable with many policies, one of which is far worse than the others."""

import re
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jaxinv.report import canvas
from jaxinv.report.lines import Series, draw_confidence_bands, draw_line
from jaxinv.report.training_plots import draw_learning_curves
from tests.support import BASE_STOCK, POISSON, run_sweep

POLICY_NAMES = [*(f"level {level}" for level in range(12, 24)), "bad"]
# The axis that shows costs, by figure.
COST_AXES = {
    "mean-cost": "x",
    "paired-differences": "x",
    "across-problems": "x",
    "parts-of-the-cost": "x",
    "spread-over-the-grid": "x",
    "cost-over-time": "y",
    "regret": "y",
    "relative": "y",
    "a-sample-path": "y",
    "tuning-budget": "y",
    "keys-of-the-problem-shop": "y",
}


@pytest.fixture(scope="module")
def figures():
    levels = [*range(12, 24), 1e7]
    policies = [
        BASE_STOCK | {"name": name, "level": [level, level * 1.01]}
        for name, level in zip(POLICY_NAMES, levels, strict=True)
    ]
    relative = {
        "kind": "relative",
        "title": "Relative",
        "rows": [{"problems": ["shop"], "key": "holding_cost"}],
        "columns": [{"baseline": "level 12", "policies": POLICY_NAMES[1:]}],
    }
    report = {"figure": [{"kind": "over_time", "title": "Regret", "baseline": "level 12"}, relative]}
    problem = POISSON | {"holding_cost": [1, 2]}
    registry = run_sweep(problem, policies, confirm_replications=64, report=report).figures
    return {name: registry[name] for name in COST_AXES}


def get_style(line):
    """Return the properties that identify a line without colour."""
    return line.get_marker(), line.get_markerfacecolor() == "white", line.get_linestyle()


@pytest.mark.slow
def test_bad_policy_is_off_scale_and_labelled_in_every_figure(figures):
    for name, axis_name in COST_AXES.items():
        panels = figures[name].axes
        assert max(getattr(panel, f"get_{axis_name}lim")()[1] for panel in panels) < 1e4, name
        labels = [text.get_text() for panel in panels for text in panel.texts]
        assert labels, name
        assert all(re.search(r"\d[MG]$", label) for label in labels), name


@pytest.mark.slow
def test_policy_has_one_distinct_marker_in_all_figures(figures):
    styles = defaultdict(set)
    for figure in figures.values():
        for line in (line for panel in figure.axes for line in panel.lines if line.get_gid() in POLICY_NAMES):
            assert line.get_markevery()
            styles[line.get_gid()].add(get_style(line))
    assert [len(styles[name]) for name in POLICY_NAMES] == [1] * 13
    assert len({style[:2] for (style,) in styles.values()}) == 13


def test_legend_of_many_series_is_distinct_and_fits():
    figure, (panel,) = canvas.create_panels(1, 2)
    names = [f"{index} {'Posterior sampling with a long name' if index % 5 == 0 else ''}" for index in range(60)]
    lines = {name: draw_line(panel, [0, 1], [0, 1], Series(name, index)) for index, name in enumerate(names)}
    assert len(set(map(get_style, lines.values()))) == 60
    canvas.label_figure(figure, legend={name: lines[name] for name in names[:20]})
    assert figure.legends[0].get_window_extent().width < figure.bbox.width


def test_step_band_is_interrupted_at_missing_bounds():
    _, (panel,) = canvas.create_panels(1, 2)
    curve = np.array([[0, 5, 4, 6], [1, 3, 2, 4], [2, 3, np.nan, np.nan], [3, 1, 0, 2]])
    draw_confidence_bands(panel, {Series("a", 0): curve}, is_step=True)
    first_path, _ = panel.collections[0].get_paths()
    assert first_path.vertices[:-1].tolist() == [[0, 4], [1, 4], [1, 2], [1, 4], [1, 6], [0, 6]]


def draw_learning_panel(costs_by_policy):
    """Draw each policy's costs, by [seed], at two validation steps."""
    rows = [
        {"problem": "shop", "policy": policy, "check": check, "periods": 100 * check, "cost": cost - check}
        for policy, costs in costs_by_policy.items()
        for cost in costs
        for check in range(2)
    ]
    entry = SimpleNamespace(metadata={"gaps_on": "cost", "periods": 10, "warmup": 0})
    results = SimpleNamespace(
        best_curves=pd.DataFrame(rows),
        optima=pd.DataFrame(columns=["problem", "policy", "cost"]),
        result_index=SimpleNamespace(policies=list(costs_by_policy), problems={"shop": entry}),
    )
    return draw_learning_curves(results, ["shop"]).axes[0]


@pytest.mark.parametrize(("costs", "is_band_negative"), [([2, 3, 40], False), ([-2, 3, 40], True)])
def test_learning_band_is_negative_only_if_a_cost_is(costs, is_band_negative):
    (path,) = draw_learning_panel({"agent": costs}).collections[0].get_paths()
    assert (path.vertices[:, 1].min() < 0) == is_band_negative


def test_diverged_training_is_off_scale():
    panel = draw_learning_panel({"a": [5, 6], "b": [7, 8], "diverged": [1e6, 1e6]})
    assert panel.get_ylim()[1] < 12
    assert [text.get_text() for text in panel.texts] == ["↑ diverged: to 1M"]
