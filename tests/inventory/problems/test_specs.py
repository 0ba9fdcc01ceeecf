"""Sweeps, overrides, validation, plots and Gymnasium for network, perishable and dual-sourcing specs."""

import copy

import gymnasium
import jax
import numpy as np
import pytest
import tomli_w
from gymnasium.utils.env_checker import check_env

import jaxinv
from jaxinv.gym import ID, InventoryEnv
from jaxinv.inventory import Network, Node
from jaxinv.inventory.counts import Poisson
from jaxinv.report.network_plots import draw_network
from jaxinv.spec.overrides import load_spec_with_overrides
from jaxinv.spec.spec import load_spec
from tests.reference import benchmark_instances
from tests.support import make_spec, run_sweep

RULE = {"kind": "echelon_base_stock", "levels": [40, 14, 14]}


def make_network_table(east_overrides=(), **overrides):
    stores = [{"name": name, "supplier": "depot", "demand": {"kind": "poisson"}} for name in ("St. East", "west")]
    return {
        "name": "net",
        "kind": "network",
        "node": [{"name": "depot"}, stores[0] | dict(east_overrides), stores[1]],
    } | overrides


def test_node_parameter_sweep_is_batched_and_extensible(tmp_path):
    means = {"demand": {"kind": "poisson", "mean": [5, 60]}}
    jaxinv.run(make_spec(make_network_table({"shortage_cost": [2, 9]} | means), RULE), out=tmp_path / "out")
    extended_runs = jaxinv.run(
        make_spec(make_network_table({"shortage_cost": list(range(1, 17))} | means), RULE), out=tmp_path / "out"
    ).runs
    single_runs = run_sweep(make_network_table({"shortage_cost": 7}), RULE).runs
    rows = extended_runs[extended_runs["problem"] == "net (shortage_cost=7, mean=5)"]
    np.testing.assert_allclose(rows[["cost", "held_2"]], single_runs[["cost", "held_2"]], rtol=1e-6)
    assert (set(rows["shortage_cost"]), extended_runs["problem"].nunique()) == ({7}, 32)


def test_node_parameter_is_set_by_override_or_extends(tmp_path):
    path = tmp_path / "net.toml"
    path.write_text(tomli_w.dumps(make_spec(make_network_table(), RULE)))
    overridden = load_spec_with_overrides(
        str(path), ["problem.net.node.St. East.demand.mean=7", "problem.node.west.lead_time=[3]"], [], []
    )
    extended = load_spec(
        {"extends": str(path), "problem": {"name": "net", "node": [{"name": "west", "lead_time": 3}]}, "policy": RULE}
    )
    assert [node.lead_time for node in extended.scenarios[0].problem.node] == [1, 1, 3]
    assert [(node.lead_time, node.demand.mean) for node in overridden.scenarios[0].problem.node[1:]] == [(1, 7), (3, 5)]
    with pytest.raises(jaxinv.InputError, match="name a node"):
        load_spec_with_overrides(str(path), ["problem.node.lead_time=3"], [], [])


def test_network_built_in_python_supports_vmap():
    def compute_cost(mean):
        problem = Network(node=[Node(name="depot"), Node(name="shop", supplier="depot", demand=Poisson(mean=mean))])
        return jaxinv.simulate(problem, rule, jax.random.key(0)).figures["cost"]

    rule = jaxinv.train(
        jaxinv.make(benchmark_instances.make_serial_system([1, 1], [1, 1], 9, "poisson"))[1],
        RULE | {"levels": [20, 14]},
    )
    assert jax.vmap(compute_cost)(np.array([5.0, 9.0]))[1] == compute_cost(9.0) > compute_cost(5.0)


@pytest.mark.parametrize(
    ("problem", "policy", "message"),
    [
        (make_network_table(node=[]), RULE, "must list 1 to 2,000 tables"),
        (make_network_table(node="depot"), RULE, r"node: must be one list of tables"),
        (make_network_table(node=[{"lead_time": 1}]), RULE, "node 1: needs a `name`"),
        (make_network_table({"name": "west"}), RULE, "2 are called 'west'"),
        (
            make_network_table({"supplier": "Depot"}),
            RULE,
            "node 'St. East', supplier: there is no node 'Depot'; did you mean 'depot'",
        ),
        (make_network_table({"supplier": "St. East"}), RULE, "form a cycle, St. East -> St. East"),
        (make_network_table({"supplier": "west"}), RULE, "node 'west': supplies other nodes"),
        (make_network_table({"demand": None}), RULE, "node 'St. East': supplies no other node"),
        (
            make_network_table({"leadtime": 2}),
            RULE,
            r"node\.St\. East: unknown key 'leadtime'; did you mean 'lead_time'",
        ),
        (make_network_table({"holding_cost": -1}), RULE, "holding_cost must be greater than or equal to 0"),
        (
            make_network_table({"demand": {"kind": "uniform", "low": 3, "high": 2}}),
            RULE,
            r"node\.St\. East, demand: high",
        ),
        (
            make_network_table({"demand": {"kind": "bootstrap", "values": [1]}}, correlation=0.5),
            RULE,
            "not made from normals",
        ),
        (
            make_network_table({"demand": {"kind": "normal", "cut": False}}, unmet="lost"),
            RULE,
            "below 0 only under backlog",
        ),
        (benchmark_instances.make_warehouse(3) | {"correlation": -0.6}, RULE, "at least -0.5 among 3 stores"),
        (make_network_table(), RULE | {"levels": [1, 2]}, "one for each of 3 nodes"),
        (make_network_table(), {"kind": "base_stock"}, "base_stock does not fit problem 'net'"),
        (benchmark_instances.make_warehouse(20), {"kind": "rollout"}, "too many to list"),
        (
            [make_network_table(), {"kind": "inventory"}],
            {"kind": "neural", "latent": True},
            "latent: does not apply to",
        ),
        ({"kind": "perishable", "max_order": 2.5}, {"kind": "base_stock"}, "must be an integer"),
        ({"kind": "perishable", "demand": {"kind": "normal", "cut": False}}, {"kind": "base_stock"}, "only a network"),
        ({"kind": "dual_sourcing", "lead_time": 0}, {"kind": "dual_index"}, "greater than or equal to 1"),
    ],
)
def test_invalid_spec_error_names_cause(problem, policy, message):
    with pytest.raises(jaxinv.InputError, match=message):
        load_spec(make_spec(problem, policy, periods=200))


def test_report_draws_large_network(tmp_path):
    table = copy.deepcopy(benchmark_instances.make_warehouse(50)) | {"periods": 20, "warmup": 0}
    table["node"][1] |= {"name": "$a_$ <b>", "shortage_cost": [4, 19]}
    results = run_sweep(table, {"kind": "local_base_stock", "levels": [500, *[20] * 50]})
    texts = [text.get_text() for text in results.figures["the-network-warehouse-50-stores"].axes[0].texts]
    assert {"45 more", "L = 3", "warehouse\nh = 0.3", "\\$a_\\$ <b>\nh = 1.09, b = 4 to 19\nnormal 3.74"} <= set(texts)
    results.report(tmp_path)
    assert "The network Warehouse, 50 stores" in (tmp_path / "report.html").read_text()
    long_serial_spec = load_spec(
        {"problem": benchmark_instances.make_serial_system([1] * 1500, [1] * 1500, 9, "poisson")}, problems_only=True
    )
    assert len(draw_network(long_serial_spec.resolved["problem"][0]).axes[0].lines) == 1500


@pytest.mark.parametrize(
    ("table", "policy"),
    [
        ({"kind": "perishable", "discount": 0.9, "max_order": 12}, {"kind": "base_stock", "level": 12}),
        ({"kind": "dual_sourcing"}, {"kind": "base_surge", "quantity": 4, "expedite_level": 8}),
        (make_network_table(), RULE),
    ],
    ids=["perishable", "dual_sourcing", "network"],
)
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_gymnasium_reproduces_sweep_costs(table, policy):
    full_spec = make_spec(table, policy, replications=1, confirm_replications=2, warmup=5)
    check_env(InventoryEnv(full_spec, render_mode="ansi"), skip_render_check=True)
    results = jaxinv.run(full_spec)
    env = gymnasium.make_vec(ID, 2, spec=full_spec, render_mode="ansi")
    orders = results.paths.filter(regex=r"^order(_\d+)?$").to_numpy().reshape(2, 30, *env.single_action_space.shape)
    env.reset(options={"replication": 0})
    rewards = np.array([env.step(orders[:, period])[1] for period in range(30)])
    np.testing.assert_allclose(-rewards[5:].sum(0), results.runs.query("stage == 'confirm'")["cost"], rtol=1e-5)
    assert "due in 0" in env.render()[0]


def test_transfer_requires_same_topology_and_drops_bounds():
    serial_system = benchmark_instances.make_serial_system([1, 1], [0.5, 1], 9, "poisson") | {
        "name": "base",
        "periods": 20,
        "warmup": 0,
    }
    expensive = copy.deepcopy(serial_system) | {"name": "expensive"}
    reordered = serial_system | {"name": "reordered", "node": serial_system["node"][::-1]}
    expensive["node"][1]["holding_cost"] = 10
    policies = [{"kind": kind, "trained_on": "base"} for kind in ("optimal", "balanced")]
    bound_counts = (
        run_sweep([serial_system, expensive], policies)
        .summary.groupby("problem")[["exact_value", "lower_bound"]]
        .count()
    )
    assert bound_counts.to_numpy().tolist() == [[1, 1], [0, 0]]
    costs = run_sweep([serial_system, reordered], policies).summary.pivot(
        index="policy", columns="problem", values="cost"
    )
    assert costs["reordered"].tolist() == pytest.approx(costs["base"].tolist())
    longer_lead_time = copy.deepcopy(reordered)
    longer_lead_time["node"][0]["lead_time"] = 2
    for policy in policies:
        with pytest.raises(jaxinv.InputError, match=r"was made for a network with the suppliers \(-1, 0\)"):
            run_sweep([serial_system, longer_lead_time], policy)


def test_traced_network_step_matches_concrete_step():
    replayed = {"name": "north", "demand": {"kind": "replay", "values": [3, 4, 5, 6], "past": 2}}
    table = make_network_table(node=[*make_network_table()["node"], replayed])
    key = jax.random.key(0)
    orders = np.ones(4)
    env, default_problem = jaxinv.make(table)
    table["node"][1]["demand"]["mean"] = 80
    for problem in default_problem, jaxinv.make(table)[1]:
        state = env.reset(key, problem)[1]
        traced, concrete = (step(key, state, orders, problem) for step in (jax.jit(env.step), env.step))
        np.testing.assert_array_equal(traced.observation, concrete.observation)
    assert concrete.observation[1] > 40


@pytest.mark.slow
def test_network_gradient_is_correct_or_rejected():
    def compute_metrics(table):
        return jaxinv.simulate(jaxinv.make(table)[1], rule, jax.random.key(0), 10).figures

    rule = jaxinv.train(jaxinv.make(make_network_table())[1], RULE)
    gradient = jax.grad(
        lambda holding_cost: compute_metrics(make_network_table({"holding_cost": holding_cost}))["cost"]
    )(1.0)
    assert gradient == compute_metrics(make_network_table())["held"][1] > 0

    def compute_cost(correlation):
        return compute_metrics(make_network_table(correlation=correlation, orders="continuous"))["cost"]

    with pytest.raises(jaxinv.InputError, match="has no gradient"):
        jax.grad(compute_cost)(0.3)


def test_plots_support_mixed_problems_and_vector_actions():
    problems = [make_network_table({"supplier": ["depot", "hub"]}), {"kind": "dual_sourcing"}]
    problems[0]["node"] += [{"name": "hub"}, {"name": "far", "supplier": "hub", "demand": ["poisson", "gamma"]}]
    surge = {"kind": "base_surge", "quantity": 4, "expedite_level": 8}
    results = run_sweep(
        problems, [RULE | {"levels": [20] * 5, "problems": ["net"]}, surge | {"problems": ["dual_sourcing"]}]
    )
    assert any("2 kinds of demand" in text.get_text() for text in results.figures["the-network-net"].axes[0].texts)
    (legend,) = results.figures["parts-of-the-cost"].legends
    assert len({tuple(patch.get_facecolor()) for patch in legend.get_patches()}) == 4
    problem = jaxinv.make(problems[1])[1]
    regular, expedited = jaxinv.plot_decisions(problem, jaxinv.train(problem, surge), stock=[0, 5]).axes
    assert [panel.lines[0].get_ydata().tolist() for panel in (regular, expedited)] == [[4, 4], [8, 3]]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"stock": (1, 2)}, "stock: must be one number"),
        ({"stock": 1, "by_age": (1, 2)}, "give only one"),
        ({"by_age": (1, 2, 3)}, r"by_age: must have the shape \(2,\)"),
        ({"byage": (1, 2)}, "did you mean 'by_age'"),
        ({"stock": -4}, "at least 0"),
    ],
)
def test_decide_rejects_invalid_perishable_state(state, message):
    problem = jaxinv.make({"kind": "perishable"})[1]
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.decide(problem, jaxinv.train(problem, {"kind": "base_stock", "level": 9}), **state)
