import re
import sys
from types import ModuleType

import numpy as np
import pytest

import jaxinv
from tests.support import P1, REPOSITORY_ROOT, make_spec, run_sweep

_EXAMPLE_MATCHES = re.findall(
    r"`(\w+\.py)`:\s+```python\n(.*?)```.*?```toml\n(.*?)```", (REPOSITORY_ROOT / "docs/extending.md").read_text(), re.S
)
EXAMPLES = {name: (code, spec_text) for name, code, spec_text in _EXAMPLE_MATCHES}


def run_example(name, directory, settings=""):
    code, spec_text = EXAMPLES[name]
    (directory / name).write_text(code)
    (directory / "spec.toml").write_text(settings + spec_text)
    return jaxinv.run(directory / "spec.toml")


def test_documented_policy_matches_reference_loop(tmp_path):
    results = run_example("smoothing.py", tmp_path, 'precision = "float64"\ntunings = 1\n')
    assert len(results.runs) == 13 * (12 * 32 + 100)
    best = results.runs.query("problem == 'P1' and stage == 'confirm'").iloc[0]
    path = results.paths.query("problem == 'P1' and replication == 0")
    forecast = 30.0
    orders = []
    for previous, position in zip([50, *path["demand"]], path["position"], strict=False):
        forecast += best["weight"] * (previous - forecast)
        orders.append(max(0, round(2 * forecast + best["safety_stock"] - position)))
    np.testing.assert_array_equal(path["order"][40:], orders[40:])  # the initial forecast has decayed by then


@pytest.mark.slow
def test_documented_demand_model_runs(tmp_path):
    results = run_example("seasonal.py", tmp_path, "confirm_replications = 256\n")
    assert results.summary["demand"].tolist() == pytest.approx([20 * 60] * 4, rel=0.01)
    assert results.summary["rank"].tolist()[2:] == [2, 1]  # only Rollout models the season


def test_documented_problem_runs(tmp_path):
    cheap_repair_count, expensive_repair_count = run_example("machine.py", tmp_path).summary["repairs"]
    assert cheap_repair_count > 2 * expensive_repair_count


POLICY_HEADER = "from jaxinv.core import Policy\nclass Mine(Policy):\n"


@pytest.mark.parametrize(
    ("code", "fragments"),
    [
        (None, ["cannot load", "mine.py"]),
        ("x = 1\ny = 1 / 0", ["ZeroDivisionError", "mine.py, line 2"]),
        ("class Mine: pass", ["no Policy subclass 'Mine'"]),
        (POLICY_HEADER + "    pass", ["must define act"]),
        (
            POLICY_HEADER
            + "    def act(self, memory, seen, key):\n        return (1 if seen.stock < 0 else 0), memory",
            ["policy 'Mine'", "line 4"],
        ),
    ],
)
def test_plugin_error_names_its_location(code, fragments, tmp_path):
    if code:
        (tmp_path / "mine.py").write_text(code)
    with pytest.raises(ValueError) as error:
        run_sweep(P1, {"kind": f"{tmp_path}/mine.py:Mine"})
    assert all(fragment in str(error.value) for fragment in fragments), error.value


def test_nan_order_diverges(tmp_path):
    (tmp_path / "mine.py").write_text(
        POLICY_HEADER + "    def act(self, memory, seen, key):\n        return 0 / (0 * seen.stock), memory"
    )
    results = run_sweep(P1, {"kind": f"{tmp_path}/mine.py:Mine"}, confirm_replications=5)
    assert set(results.runs["status"]) == {"diverged"}
    assert "no point finished" in results.summary["note"].item()


def test_modified_plugin_is_reloaded(tmp_path):
    for order in (1, 2):
        (tmp_path / "mine.py").write_text(
            POLICY_HEADER + f"    def act(self, memory, seen, key):\n        return {order}, memory"
        )
        assert set(run_sweep(P1, {"kind": f"{tmp_path}/mine.py:Mine"}).runs["purchase"]) == {order * 100 * 30}


POLICY_TEMPLATE = POLICY_HEADER + "    def act(self, memory, seen, key):\n        return {}, memory\n"
DEMAND_TEMPLATE = "import jax.numpy as jnp\nfrom jaxinv.inventory import Demand\nclass Mine(Demand):\n"
DEMAND_TEMPLATE += "    def draw(self, key, periods):\n        return {}\n"
LATE_NEGATIVE_DEMAND = (
    "    def start(self):\n        return 0.0\n    def step(self, t, previous, draw):\n        return t + 1, 200 - t\n"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "code", "message"),
    [
        (
            "inventory",
            POLICY_TEMPLATE.format(1) + "    def figures(self, memory):\n        return {'cost': 0.0}",
            "'cost' would replace",
        ),
        (
            "inventory",
            POLICY_TEMPLATE.format(1) + "    def figures(self, memory):\n        return {'status': 0}",
            "would replace",
        ),
        ("inventory", POLICY_TEMPLATE.format("seen.stock[None]"), "the order: must be one number"),
        ("chain", POLICY_TEMPLATE.format(2), "action was not allowed"),
        ("chain", POLICY_TEMPLATE.format(-1), "action was not allowed"),
        ("newsvendor", POLICY_TEMPLATE.format(0.5), "action was not allowed"),
        ("demand", DEMAND_TEMPLATE.format("jnp.ones(periods // 2)"), "periods along the first axis"),
        ("demand", DEMAND_TEMPLATE.format("jnp.ones((periods, 2))"), "must be one number a period"),
        ("demand", DEMAND_TEMPLATE.format("jnp.arange(periods) - 1.0"), "a demand was negative"),
        ("demand", DEMAND_TEMPLATE.format("None") + LATE_NEGATIVE_DEMAND, "a demand was negative"),
    ],
)
def test_invalid_plugin_output_is_rejected(role, code, message, tmp_path):
    (tmp_path / "mine.py").write_text(code)
    plugin = {"kind": f"{tmp_path}/mine.py:Mine"}
    with pytest.raises(ValueError, match=message):
        if role == "demand":
            run_sweep(P1 | {"demand": plugin}, periods=300)
        else:
            run_sweep({"kind": role}, plugin)


def test_redefined_notebook_class_cannot_reuse_results(tmp_path, monkeypatch):
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run_cell(cell):
        exec(cell, vars(notebook))  # noqa: S102
        return jaxinv.run(make_spec(P1, {"kind": notebook.Mine}), tmp_path)

    original_cell = "import jax, types\nKEY = jax.random.key(0)\nmine = types.SimpleNamespace(extra=3)\nSIZE = 1\n"
    original_cell += "def amount():\n    return SIZE + mine.extra + jax.random.uniform(KEY)\n" + POLICY_TEMPLATE.format(
        "amount()"
    )
    assert run_cell(original_cell).summary.equals(run_cell("\n\n" + original_cell).summary)
    for change in (
        ("extra=3", "extra=4"),
        ("key(0)", "key(1)"),
        ("SIZE = 1", "SIZE = 2"),
        ("return SIZE", "return 2 * SIZE"),
        ("amount(),", "amount() + 1,"),
    ):
        with pytest.raises(ValueError, match="different plug-in code"):
            run_cell(original_cell.replace(*change))


@pytest.mark.slow
@pytest.mark.parametrize("past", [5, 0])
def test_planner_tracks_latent_state_in_replay(past, tmp_path):
    """Its cost on replayed demand is close to its cost when the model generates the demand."""
    (tmp_path / "seasonal.py").write_text(EXAMPLES["seasonal.py"][0])
    model = {"kind": f"{tmp_path}/seasonal.py:Seasonal", "swing": 0.8}
    rollout = {"kind": "rollout"}
    simulated = run_sweep({"kind": "inventory", "demand": model}, rollout, periods=65, paths=1, replications=1).paths
    demand = {"kind": "replay", "values": simulated["demand"], "past": past, "model": model}
    replayed = run_sweep(
        {"kind": "inventory", "demand": demand}, rollout, periods=65 - past, paths=1, replications=1
    ).paths
    assert replayed["cost"][-48:].sum() == pytest.approx(simulated["cost"][-48:].sum(), rel=0.25)
