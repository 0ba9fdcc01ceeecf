import doctest
import importlib
import json
import re
import runpy
import shlex
import tomllib

import pytest

import jaxinv
from docs import make_reference
from jaxinv.spec.coverage import describe_coverage
from jaxinv.spec.spec import load_spec
from tests.support import REPOSITORY_ROOT, run_cli


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / page).read_text(), re.S)


def test_reference_page_is_up_to_date():
    assert make_reference.REFERENCE_PATH.read_text() == make_reference.generate_reference(), (
        "run: python docs/make_reference.py"
    )


def test_example_spec_matches_its_comments():
    example = load_spec(tomllib.loads(read_code_blocks("docs/specs.md", "toml")[0]))
    assert [scenario.name for scenario in example.scenarios] == ["shop (lead_time=0)", "shop (lead_time=2)"]
    assert example.policy_grids[0].grid.size == 12


def test_search_example_has_its_budget_of_points():
    example = load_spec(tomllib.loads(read_code_blocks("docs/search.md", "toml")[0]))
    assert example.policy_grids[0].search == (256, 16, False, True)


def test_generalist_tutorial_has_two_problems_outside_its_range():
    example = load_spec(tomllib.loads(read_code_blocks("docs/generalists.md", "toml")[0]))
    assert list(describe_coverage(example.policy_grids[0])["outside"].values()) == [["shortage_cost"]] * 2


@pytest.mark.parametrize(
    "page", ["inventory-options", "perishables", "dual-sourcing", "networks", "joint-replenishment"]
)
def test_model_page_example_has_two_scenarios(page):
    assert len(load_spec(tomllib.loads(read_code_blocks(f"docs/{page}.md", "toml")[0])).scenarios) == 2


@pytest.mark.parametrize(
    ("page", "condition"),
    [
        ("README.md", "len(results.summary) == 2"),
        ("docs/bayes.md", "counts.sum() == 37"),
        ("docs/monitoring.md", "len(searches) == 3"),
        ("docs/generalists.md", "30 < order < 50"),
    ],
)
def test_python_examples_run(page, condition):
    namespace = {}
    exec(read_code_blocks(page, "python")[0], namespace)  # noqa: S102
    assert eval(condition, namespace)


@pytest.mark.slow
def test_first_sweep_tutorial_matches_documented_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.toml").write_text(read_code_blocks("docs/first-sweep.md", "toml")[0])
    lines = (shlex.split(line)[1:] for line in read_code_blocks("docs/first-sweep.md", "sh"))
    first_output, extended_output, constrained_output = (
        " ".join(run_cli(*line, "--no-report").stdout.split()) for line in lines
    )
    assert ("a higher reorder_point for rule" in first_output, "higher reorder_point" in extended_output) == (
        True,
        False,
    )
    assert "fill_rate at least 0.95" in constrained_output
    namespace = {}
    exec(read_code_blocks("docs/first-sweep.md", "python")[0], namespace)  # noqa: S102
    assert namespace["results"].summary.query("policy == 'rule'")["bounds"].ne("broken").all()


@pytest.mark.slow
def test_library_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(read_code_blocks("docs/library.md", "python")), namespace)  # noqa: S102
    assert namespace["order"] == namespace["policy"].level - 12
    assert namespace["by_mean"][1] == namespace["costs"][0] < namespace["by_mean"][2] / 10
    assert namespace["slope"] != 0


@pytest.mark.slow
def test_training_tutorial_reports_near_optimal_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent_code, analysis_code = read_code_blocks("docs/training.md", "python")
    (tmp_path / "evolved.py").write_text(agent_code)
    (tmp_path / "evolved.toml").write_text(read_code_blocks("docs/training.md", "toml")[0])
    process = run_cli(*read_code_blocks("docs/training.md", "sh")[0].partition("#")[0].split()[1:])
    assert (process.returncode, "training" in process.stderr) == (0, True), process.stderr
    assert "Learning curves" in (tmp_path / "evolved/report.html").read_text()
    namespace = {}
    exec(analysis_code, namespace)  # noqa: S102
    assert namespace["results"].summary.query("policy == 'Evolved'")["gap"].between(0, 0.03).all()
    assert (tmp_path / "orders.png").exists()


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts)
        for path in sorted((REPOSITORY_ROOT / "jaxinv").rglob("*.py"))
        if ">>> " in path.read_text()
    ],
)
def test_doctests_pass(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > failed == 0


@pytest.mark.slow
def test_new_problem_tutorial_ranks_six_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "machine.py").write_text(read_code_blocks("docs/new-problem.md", "python")[0])
    (tmp_path / "machine.toml").write_text(read_code_blocks("docs/new-problem.md", "toml")[0])
    gaps = jaxinv.run("machine.toml").summary.set_index("policy")["gap"]
    assert gaps["optimal"] == 0
    assert gaps["random"] > 1
    assert gaps[["Threshold", "rollout", "neural", "ppo"]].between(-0.005, 0.06).all()
    assert gaps["rollout"] < gaps["Threshold"]


def test_example_plugin_matches_tutorial():
    for language, name in (("python", "machine.py"), ("toml", "machine.toml")):
        assert (
            (REPOSITORY_ROOT / "sweeps/examples" / name)
            .read_text()
            .endswith(read_code_blocks("docs/new-problem.md", language)[0])
        )


def test_sweeps_index_lists_every_study():
    listed_names = re.findall(r"`jaxinv run ([\w-]+)`", (REPOSITORY_ROOT / "sweeps/README.md").read_text())
    assert sorted(listed_names) == sorted(path.stem for path in (REPOSITORY_ROOT / "sweeps").glob("*.toml"))


def test_example_script_summarizes_gaps(tmp_path):
    summarize_gaps = runpy.run_path(REPOSITORY_ROOT / "sweeps/examples/summarize_gaps.py")["summarize_gaps"]
    policies = [{"kind": "base_stock", "level": 20}, {"kind": "optimal"}]
    gaps = summarize_gaps({"problem": {"kind": "inventory", "demand": "poisson"}, "policy": policies}, tmp_path)
    assert gaps.loc["optimal", "max"] == 0 < gaps.loc["base_stock", "mean"]


@pytest.mark.slow
def test_notebook_runs():
    cells = json.loads((REPOSITORY_ROOT / "docs/tour.ipynb").read_text())["cells"]
    namespace = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)  # noqa: S102
    assert namespace["level"] == pytest.approx(namespace["best_policies"]["base_stock"].level, abs=1.5)


@pytest.mark.slow
def test_readme_gradient_matches_finite_difference():
    namespace = {}
    exec(read_code_blocks("README.md", "python")[1], namespace)  # noqa: S102
    compute_mean_cost = namespace["compute_mean_cost"]
    finite_difference = float(compute_mean_cost(14.6) - compute_mean_cost(14.4)) / 0.2
    assert float(namespace["gradient"]) == pytest.approx(finite_difference, rel=0.01)
