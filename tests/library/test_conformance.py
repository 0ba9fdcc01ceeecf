"""Every problem and every policy, through sweeps, `simulate`, the environment and both back ends."""

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.core import Policy, Problem, prepared, streams
from jaxinv.core.conformance import sample_draws
from jaxinv.inventory import Demand
from jaxinv.spec.kinds import KINDS
from tests.library.plugins import Climber, ConstantOrder, Machine, Shops
from tests.support import P1, POISSON, forbid_rank_promotion, run_sweep

PERIODS = 20
WARMUP = 3
RUN_COUNT = 2
HISTORY = np.random.default_rng(0).poisson(6, 30).tolist()
LOST_SALES = POISSON | {"unmet": "lost", "lead_time": 2, "setup_cost": 5}
MDP = {"kind": "finite_mdp", "transitions": [[[0.5, 0.5], [0.1, 0.9]]] * 2, "costs": [[1, 2], [3, np.inf]]}
NEWSVENDOR = {"kind": "newsvendor", "estimate_noise": 0.5, "biases": 2}
CHAIN = {"kind": "chain", "states": 3}
SMALL_NETWORK = {"hidden": [4], "steps": 2, "batch": 8}
REPLAY_CONTEXT = {"in_stock": [1, 1, 1, 0, 1, 1] * 5, "signals": [HISTORY[::-1]]}
BASE_STOCK_POLICY = {"kind": "base_stock", "level": 14}
PERISHABLE = {"kind": "perishable", "discount": 0.9, "demand": "gamma"}
DUAL_SOURCING = {"kind": "dual_sourcing", "demand": "uniform"}
STORES = [{"name": demand_kind, "supplier": "depot", "demand": demand_kind} for demand_kind in ("poisson", "gamma")]
NETWORK = {"kind": "network", "correlation": 0.3, "node": [{"name": "depot", "lead_time": 2}, *STORES]}
ITEMS = [{"name": "bolt", "setup_cost": 3}, {"name": "nut", "demand": "gamma", "unit_cost": 1}]
JOINT = {"kind": "joint_replenishment", "setup_cost": 20, "discount": 0.9, "capacity": 30, "item": ITEMS}
JOINT_LEVELS = {"order_up_to": [20, 20]}


def make_inventory_table(**demand):
    return {"kind": "inventory", "demand": demand}


CASES = [
    (P1, {"kind": "sarsa", "trace_decay": 0.5, "exploration": 0.3}),
    (LOST_SALES, {"kind": "residual_gradient", "credit_back": 1, "episodes": 2}),
    (LOST_SALES | {"setup_cost": 5}, {"kind": "pretrained"}),
    (P1 | {"orders": "continuous"}, {"kind": "random"}),
    (make_inventory_table(kind="bootstrap", values=HISTORY), {"kind": "look_ahead"}),
    (make_inventory_table(kind="geometric"), {"kind": "rollout", "futures": 4, "horizon": 2}),
    (make_inventory_table(kind="negative_binomial"), {"kind": "reorder_point", "reorder_point": 9, "order_up_to": 20}),
    (make_inventory_table(kind="replay", values=HISTORY, past=5), BASE_STOCK_POLICY),
    (
        make_inventory_table(kind="periodic", phases=["poisson", "binomial"])
        | {"yield_rate": 0.9, "discount": 0.9, "lead_time_pmf": [0.5, 0.5]},
        {"kind": "capped_base_stock", "cap": 7, "by_phase": True},
    ),
    (LOST_SALES, {"kind": "optimal"}),
    (P1, {"kind": "neural", "latent": True} | SMALL_NETWORK),
    (LOST_SALES, {"kind": "ppo"} | SMALL_NETWORK),
    (make_inventory_table(kind="binomial"), {"kind": Climber, "steps": 2}),
    (NEWSVENDOR, {"kind": "knowledge_gradient"}),
    (MDP, {"kind": "exploit"}),
    (CHAIN, {"kind": "local_bandit", "depth": 1}),
    (NEWSVENDOR, {"kind": "value_of_information", "models": 2}),
    (CHAIN, {"kind": "posterior_sampling"}),
    (NEWSVENDOR, {"kind": "optimal"}),
    (CHAIN, {"kind": "sarsa", "trace_decay": 0.5}),
    ({"kind": Machine}, {"kind": "residual_gradient", "episodes": 2}),
    ({"kind": Shops}, {"kind": "neural"} | SMALL_NETWORK),
    ({"kind": Machine}, {"kind": "ppo"} | SMALL_NETWORK),
    ({"kind": Shops}, {"kind": ConstantOrder}),
    (
        LOST_SALES | {"demand": {"kind": "replay", "values": HISTORY, "past": 5, "season": 3} | REPLAY_CONTEXT},
        {"kind": "adaptive"},
    ),
    (
        make_inventory_table(kind="discrete", values=[2, 9], probabilities=[0.5, 0.5]),
        {"kind": "adaptive_network", "hidden": [4], "steps": 2, "members": 2},
    ),
    (PERISHABLE, {"kind": "waste_aware_base_stock", "level": 12}),
    (DUAL_SOURCING, {"kind": "single_index", "expedite_level": 9, "level": 15}),
    (DUAL_SOURCING, {"kind": "dual_index", "expedite_level": 5, "level": 15}),
    (DUAL_SOURCING, {"kind": "capped_dual_index", "expedite_level": 5, "level": 15, "cap": 4}),
    (DUAL_SOURCING, {"kind": "base_surge", "expedite_level": 5, "quantity": 3}),
    (NETWORK, {"kind": "echelon_base_stock", "levels": [40, 14, 14]}),
    (NETWORK, {"kind": "local_base_stock", "levels": [12, 14, 14]}),
    (NETWORK, {"kind": "balanced"}),
    (PERISHABLE | {"demand": "normal"}, {"kind": "rollout", "futures": 4, "horizon": 2}),
    (NETWORK | {"orders": "continuous"}, {"kind": "neural"} | SMALL_NETWORK),
    (DUAL_SOURCING, {"kind": "ppo"} | SMALL_NETWORK),
    (NEWSVENDOR, {"kind": "residual_gradient"}),
    ({"kind": Machine}, {"kind": "sarsa", "episodes": 0}),
    (NETWORK, {"kind": "echelon_reorder_point", "levels": [60, 20, 20], "reorder_points": [36, 11, 11]}),
    (JOINT, {"kind": "can_order", "reorder_point": [8, 8], "can_order_point": [14, 14]} | JOINT_LEVELS),
    (JOINT, {"kind": "periodic_order_up_to", "review_period": 3} | JOINT_LEVELS),
    (JOINT, {"kind": "aggregate_order_up_to", "reorder_quantity": 20} | JOINT_LEVELS),
    (JOINT, {"kind": "cost_threshold", "threshold": 9, "can_order_point": [14, 14]} | JOINT_LEVELS),
]


def get_kind_name(table):
    return getattr(table["kind"], "__name__", table["kind"])


def test_cases_cover_every_kind():
    problems = [jaxinv.make(problem)[1] for problem, _ in CASES]
    assert {type(problem) for problem in problems} >= set(KINDS[Problem].values())
    assert {type(getattr(problem, "demand", None)) for problem in problems} >= set(KINDS[Demand].values())
    assert KINDS[Policy].keys() - {policy_table["kind"] for _, policy_table in CASES} == {
        "saved"
    }  # every case saves and loads


def step_environment(env, problem, policy, run_streams):
    """Return the rewards and truncations of a hand-written loop over `env.advance`."""

    def step_period(carry, draws):
        state, policy_state = carry
        observation = policy.observation_of(prepared(problem), state.inner)
        action, policy_state = policy.act(policy_state, observation, draws[1])
        _, state, reward, _, truncated, info = env.advance(draws[0], state, action, problem)
        feedback = {name: info[name] for name in policy.feedback_figures or ()} or -reward
        return (state, policy.update(policy_state, observation, action, feedback)), (reward, truncated)

    start_key, draw_key = (streams.key_for(run_streams.policy, run_streams.replication, block) for block in (0, 1))
    draws = env.draws(run_streams, problem), jax.tree.map(lambda leaf: leaf[:PERIODS], sample_draws(policy, draw_key))
    return jax.lax.scan(step_period, (env.reset(run_streams, problem)[1], policy.start(start_key)), draws, PERIODS)[1]


def generate_precision_cases():
    for index, (problem_table, policy_table) in enumerate(CASES):
        for precision in ("float32", "float64"):
            marks = [] if index in (0, 6, 8, 13, 22, 25) else [pytest.mark.slow]
            yield pytest.param(
                problem_table,
                policy_table,
                precision,
                id=f"{get_kind_name(policy_table)}-{get_kind_name(problem_table)}-{precision}",
                marks=marks,
            )


@pytest.mark.parametrize(("problem_table", "policy_table", "precision"), list(generate_precision_cases()))
def test_sweep_simulate_and_environment_agree(problem_table, policy_table, precision, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxinv.inventory.fitting.plan._SCORED_PERIODS", 2**10)
    problem_table = problem_table | {"periods": PERIODS, "warmup": WARMUP}
    with jax.enable_x64(precision == "float64"), forbid_rank_promotion():
        # The back ends may differ in the last bit of a float32 draw, which is more than float64's tolerance here.
        backend = "xla" if precision == "float64" else "auto"
        results = run_sweep(
            problem_table,
            policy_table | {"name": "policy"},
            replications=RUN_COUNT,
            seeds=1,
            precision=precision,
            backend=backend,
        )
        results.policy(results.summary["problem"].item(), "policy").save(tmp_path / "policy")
        env, problem = jaxinv.make(problem_table)
        policy = jaxinv.load_policy(tmp_path / "policy")

        def simulate_both_ways(problem, policy, index):
            run_streams = jaxinv.replication(index, stage="tune")
            return jaxinv.simulate(problem, policy, run_streams), step_environment(env, problem, policy, run_streams)

        result, (rewards, truncated) = jax.jit(jax.vmap(simulate_both_ways, (None, None, 0)))(
            problem, policy, np.arange(RUN_COUNT)
        )
        result, rewards = jax.device_get((result, rewards))
    assert result.figures["cost"].dtype == rewards.dtype == precision
    assert set(results.runs["status"]) == {"ok"}
    assert not result.status.any()
    assert truncated.tolist() == [[False] * (PERIODS - 1) + [True]] * RUN_COUNT
    rtol = 1e-5 if precision == "float32" else 1e-12
    np.testing.assert_allclose(-rewards[:, WARMUP:].sum(1), results.runs["cost"], rtol=rtol)
    for name, values in result.figures.items():
        columns = name if values.ndim == 1 else [f"{name}_{index}" for index in range(values.shape[1])]
        np.testing.assert_allclose(values, results.runs[columns], rtol=rtol)


@pytest.mark.slow
@pytest.mark.backends
@pytest.mark.parametrize(
    ("problem_table", "policy_table"),
    CASES,
    ids=[f"{get_kind_name(policy_table)}-{get_kind_name(problem_table)}" for problem_table, policy_table in CASES],
)
def test_backends_agree(problem_table, policy_table, tmp_path, monkeypatch):
    """Both score the same prepared policy. In float64, rounding is too small to flip a decision."""
    monkeypatch.setattr("jaxinv.inventory.fitting.plan._SCORED_PERIODS", 2**10)
    problem_table = problem_table | {"periods": 70 if "replay" not in str(problem_table) else PERIODS, "warmup": WARMUP}
    settings = {"replications": 9, "seeds": 1, "precision": "float64", "paths": 9}
    kernel = run_sweep(problem_table, policy_table | {"name": "policy"}, backend="kernel", **settings)
    with jax.enable_x64(True):
        policy = kernel.policy(kernel.summary["problem"].item(), "policy")
        problem = jaxinv.make(problem_table)[1]

        def simulate(problem, policy, index):
            return jaxinv.simulate(problem, policy, jaxinv.replication(index, stage="tune"), record=True)

        xla = jax.device_get(jax.jit(jax.vmap(simulate, (None, None, 0)))(problem, policy, np.arange(9)))
    assert set(kernel.runs["status"]) == {"ok"}
    assert not xla.status.any()
    for frame, arrays, rank in ((kernel.runs, xla.figures, 1), (kernel.paths, xla.path, 2)):
        for name in arrays.keys() - {"observation", "action", "memory"}:
            values = arrays[name].reshape(len(frame), -1)
            columns = [name] if arrays[name].ndim == rank else [f"{name}_{k}" for k in range(values.shape[1])]
            # XLA's float32 normal quantile is off by up to 2.2e-5 standard deviations, and the kernel's by 4.4e-7.
            # That error is relative to the quantities, and not to a difference of those.
            tolerance = 5e-6 * max(10, np.abs(np.nan_to_num(values.astype(float))).max())
            np.testing.assert_allclose(frame[columns], values, rtol=1e-6, atol=tolerance, err_msg=name)
