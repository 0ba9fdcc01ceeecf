import os
from pathlib import Path

import pytest

import jaxinv
from jaxinv.cli import terminal
from tests.support import BASE_STOCK, POISSON, run_cli, run_sweep

SPEC_TEXT = """
confirm_replications = 200

[[problem]]
name = "[bold]shop[/bold] <b>&_%"
kind = "inventory"
demand = "poisson"

[[policy]]
name = "=1+1 \\u001b[31m"
kind = "base_stock"
level = [10, 14, 18]
"""


@pytest.mark.slow
def test_run_prints_best_point_and_caches_kernels(tmp_path):
    (tmp_path / "shop.toml").write_text(SPEC_TEXT)
    process = run_cli("run", "shop.toml", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    (row,) = jaxinv.load(*(tmp_path / "results").iterdir()).summary.itertuples()
    for text in ("[bold]shop[/bold] <b>&_%", "=1+1 ?[31m", "level=14", f"{row.low:.1f} to {row.high:.1f}"):
        assert text in process.stdout
    assert "150/150" in process.stderr
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("jaxinv/*/*-kernel.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "bad.toml"], "did you mean 'level'"),
        (["run", "absent.toml"], "no such file"),
        (["run", "bootstrapping", "--out", "."], "not a results directory"),
    ],
)
def test_invalid_input_exits_with_status_2(arguments, message, tmp_path):
    (tmp_path / "bad.toml").write_text(SPEC_TEXT.replace("level =", "levle ="))
    process = run_cli(*arguments, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


@pytest.mark.parametrize("width", [80, 40])
@pytest.mark.parametrize("details", [False, True])
def test_results_fit_terminal_without_splitting_words(width, details, capsys, monkeypatch):
    problems = [POISSON | {"name": f"P{n}", "shortage_cost": 10 * n} for n in range(1, 14)]
    policies = [BASE_STOCK | {"name": f"rule-{n}", "level": [2 * n, 2 * n + 1]} for n in range(1, 14)]
    results = run_sweep(problems, policies, confirm_replications=64)
    outputs = {}
    for columns in (1000, width):
        monkeypatch.setenv("COLUMNS", str(columns))
        terminal.print_results(results, details)
        outputs[columns] = capsys.readouterr().out
    assert max(map(len, outputs[width].splitlines())) <= width
    assert set(outputs[width].split()) - {"Policy", "Problem"} == set(outputs[1000].split()) - {"Policy", "Problem"}
    assert outputs[1000].startswith(results.verdict[0])
    assert ("Gap to each problem's best policy, in % of its mean controllable_cost" in outputs[1000]) != details
    assert details or width < 80 or len(outputs[width].splitlines()) <= 60
