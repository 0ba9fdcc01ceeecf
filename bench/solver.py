"""A batch of 1,000 small MDPs. Each baseline's data layout is built untimed, and its fastest method is reported."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import jaxdp
import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP

from bench.harness import Row, format_at_least, format_duration, measure_best_times
from jaxinv.bayes import solve

BATCH_SIZE = 1000
ACTION_COUNT = 4
DISCOUNT = 0.95
TOLERANCE = 1e-4


def make_quantecon_jobs(transitions, costs):
    """Yield one job per QuantEcon method. Each returns the optimal values."""
    models = [
        DiscreteDP(-cost, probabilities, DISCOUNT) for probabilities, cost in zip(transitions, costs, strict=True)
    ]
    for method in ("policy_iteration", "modified_policy_iteration"):
        yield lambda method=method: np.array([-model.solve(method, epsilon=TOLERANCE).v for model in models])


def make_mdpsolver_jobs(transitions, costs):
    """Yield one job per mdpsolver method. Each returns the optimal values."""
    model_lists = list(zip(transitions.tolist(), (-costs).tolist(), strict=True))

    def solve_model(probabilities, rewards, method):
        model = mdpsolver.model()
        model.mdp(discount=DISCOUNT, rewards=rewards, tranMatWithZeros=probabilities)
        model.solve(method, tolerance=TOLERANCE, parallel=False)
        return model.getValueVector()

    for method in ("mpi", "vi"):
        yield lambda method=method: -np.array([solve_model(*model, method) for model in model_lists])


def make_jaxdp_jobs(transitions, costs):
    """Yield one job per jaxdp method. With no stopping rule, each runs the minimum steps that reach `TOLERANCE`."""
    chex.disable_asserts()  # its checks of values cannot run under jit
    state_count = costs.shape[1]
    rewards = np.broadcast_to(
        -costs.transpose(0, 2, 1)[..., None], (BATCH_SIZE, ACTION_COUNT, state_count, state_count)
    )
    arrays = (
        transitions.transpose(0, 2, 3, 1),
        rewards,
        np.full((BATCH_SIZE, state_count), 1 / state_count),
        np.zeros((BATCH_SIZE, state_count)),
    )
    models = jaxdp.MDP(
        **dict(zip(("transition", "reward", "initial", "terminal"), map(jnp.asarray, arrays), strict=True))
    )
    exact_values = solve(transitions, costs, DISCOUNT, 1e-9).values
    policy_iteration = jaxdp.PolicyIteration(gamma=DISCOUNT)
    rank_one = jaxdp.RankOneValueIteration(gamma=DISCOUNT)
    for method, initialize in (
        (
            policy_iteration,
            lambda model: policy_iteration.init(model, jaxdp.greedy_map.v(model, model.terminal, DISCOUNT)),
        ),
        (rank_one, rank_one.init),
    ):

        def solve_model(model, step_count, method=method, initialize=initialize):
            return -jax.lax.fori_loop(
                0, step_count, lambda _, state: method.update(model, state), initialize(model)
            ).v_val

        solve_batch = partial(jax.jit(jax.vmap(solve_model, (0, None))), models)
        step_count = next(
            step_count
            for step_count in range(1, 1000)
            if abs(np.asarray(solve_batch(step_count)) - exact_values).max() <= TOLERANCE
        )
        yield lambda solve_batch=solve_batch, step_count=step_count: np.asarray(solve_batch(step_count))


def generate_rows():
    """Yield the time of `solve` at 10 and 50 states, after checking each baseline's values against it."""
    rng = np.random.default_rng(0)
    for state_count in (10, 50):
        transitions = rng.dirichlet(np.full(state_count, 0.3), (BATCH_SIZE, state_count, ACTION_COUNT))
        costs = rng.random((BATCH_SIZE, state_count, ACTION_COUNT))
        jaxinv_job = partial(solve, transitions.astype(np.float32), costs, DISCOUNT, TOLERANCE)
        job_factories = {"QuantEcon": make_quantecon_jobs, "jaxdp": make_jaxdp_jobs, "mdpsolver": make_mdpsolver_jobs}
        baselines = [(name, job) for name, make_jobs in job_factories.items() for job in make_jobs(transitions, costs)]
        for name, job in baselines:
            np.testing.assert_allclose(job(), jaxinv_job().values, atol=10 * TOLERANCE, err_msg=name)
        jaxinv_seconds, *baseline_times = measure_best_times(jaxinv_job, *(job for _, job in baselines), rounds=3)
        best_times = {
            name: min(
                seconds for (library, _), seconds in zip(baselines, baseline_times, strict=True) if library == name
            )
            for name in job_factories
        }
        baseline_text = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in best_times.items())
        yield Row(
            f"`solve`, 1,000 MDPs of {state_count} states and 4 actions",
            format_duration(jaxinv_seconds),
            baseline_text,
            format_at_least(min(baseline_times) / jaxinv_seconds, 2),
        )
