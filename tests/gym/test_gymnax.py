"""gymnax's own wrappers, and a training loop in the style of PureJaxRL."""

import copy

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnax import wrappers
from gymnax.environments import spaces
from gymnax.experimental import RolloutWrapper

import jaxinv
import jaxinv.gymnax
from tests.support import POISSON

KEY = jax.random.key(0)
PROBLEMS = {
    "inventory": POISSON,
    "continuous": POISSON | {"orders": "continuous"},
    "perishable": {"kind": "perishable"},
    "dual_sourcing": {"kind": "dual_sourcing"},
    "network": {
        "kind": "network",
        "node": [{"name": "depot"}, {"name": "a", "supplier": "depot", "demand": "poisson"}],
    },
    "chain": {"kind": "chain"},
}


def run_random_policy(env, params, step_count):
    """Return the stacked observations, rewards, terminations, truncations and infos."""

    def run(params):
        def step(state, key):
            action_key, step_key = jax.random.split(key)
            action = env.action_space(params).sample(action_key)
            observation, state, *outputs = env.step(step_key, state, action, params)
            return state, (observation, *outputs)

        return jax.lax.scan(step, env.reset(KEY, params)[1], jax.random.split(KEY, step_count))[1]

    return jax.device_get(jax.jit(run)(params))


@pytest.mark.parametrize(
    "name", ["inventory", *(pytest.param(name, marks=pytest.mark.slow) for name in list(PROBLEMS)[1:])]
)
def test_log_wrapper_counts_episodes(name):
    env, params = jaxinv.gymnax.make(PROBLEMS[name] | {"periods": 60}, include_metrics=True)
    wrapped = wrappers.LogWrapper(wrappers.FlattenObservationWrapper(env))
    observations, rewards, terminations, truncations, info = run_random_policy(wrapped, params, 300)
    assert np.flatnonzero(info["returned_episode"]).tolist() == [59, 119, 179, 239, 299]
    assert not terminations.any()
    assert info["returned_episode_lengths"][truncations].tolist() == [60] * 5
    np.testing.assert_allclose(info["returned_episode_returns"][truncations], rewards.reshape(5, 60).sum(1), rtol=1e-5)
    np.testing.assert_array_equal(rewards, -info["cost"])
    np.testing.assert_array_equal(observations[~truncations], info["final_observation"][~truncations])
    assert (observations[truncations] == env.reset(KEY)[0]).all()
    assert (observations[truncations] != info["final_observation"][truncations]).any()
    assert wrapped.observation_space(params).contains(observations)


def test_sticky_action_wrapper_repeats_the_order_until_the_given_time_limit():
    env, params = jaxinv.gymnax.make(POISSON, include_metrics=True)
    problem = params.problem.replace(demand=params.problem.demand.replace(mean=500))
    params = params.replace(problem=problem, max_steps_in_episode=4)
    observations, _, _, truncations, info = run_random_policy(wrappers.StickyActionWrapper(env, 1.0), params, 8)
    assert np.flatnonzero(truncations).tolist() == [3, 7]
    assert not observations[:, 2:].any()  # the pipeline, since the first action to repeat is 0
    assert info["demand"].mean() == pytest.approx(500, abs=30)


@pytest.mark.parametrize(
    ("name", "space_type", "shape"),
    [("inventory", spaces.Discrete, ()), ("continuous", spaces.Box, (1,)), ("dual_sourcing", spaces.Box, (2,))],
)
def test_spaces_are_gymnax_spaces(name, space_type, shape):
    """Rejax copies its environment, detects discrete actions with `isinstance`, and reads `max_steps_in_episode`."""
    env, params = jaxinv.gymnax.make(PROBLEMS[name] | {"periods": 9})
    env = copy.deepcopy(jaxinv.gymnax.LegacyStepWrapper(env))
    assert isinstance(env.action_space(params), space_type)
    assert env.action_space(params).shape == shape
    assert env.num_actions == (shape[0] if shape else env.action_space(params).n)
    assert params.max_steps_in_episode == 9
    assert np.isfinite(env.observation_space(params).sample(KEY)).all()


def test_dm_env_wrapper_keeps_the_final_observation():
    env = wrappers.GymnaxToDmEnvWrapper(jaxinv.gymnax.make(POISSON | {"periods": 1})[0])
    first = env.reset(KEY)
    last = env.step(KEY, first, 7)
    assert (last.final_observation[-1], last.discount) == (7, 1)
    np.testing.assert_array_equal(last.observation, first.observation)


def test_registered_environment_has_what_the_brax_and_evojax_wrappers_read():
    env, params = gymnax.make(jaxinv.gymnax.ID)
    observation, state = jax.eval_shape(env.reset, KEY, params)
    info = jax.eval_shape(env.step, KEY, state, 0, params)[-1]
    assert info.keys() == {"terminated", "truncated", "discount", "final_observation"}
    assert env.obs_shape == observation.shape


@pytest.mark.slow
def test_rollout_wrapper_returns_one_episode():
    demand = {"kind": "replay", "values": [1, 2, 3]}
    env, _ = jaxinv.gymnax.make({"kind": "inventory", "unmet": "lost", "shortage_cost": 10, "demand": demand})
    rollouts = RolloutWrapper(lambda weights, observation, key: 0, env=env)
    assert rollouts.batch_rollout(jax.random.split(KEY, 2), None)[-1].ravel().tolist() == [-60, -60]


@pytest.mark.slow
def test_transition_gradients_are_opt_in():
    env, _ = jaxinv.gymnax.make(PROBLEMS["continuous"])

    def differentiate_pipeline(env):
        return jax.grad(lambda order: env.step(KEY, env.reset(KEY)[1], order)[0][-1])(3.0)

    assert differentiate_pipeline(env) == 0
    assert differentiate_pipeline(env.with_transition_gradients()) == 1


def test_gymnasium_wrapper_truncates_each_episode():
    env = wrappers.GymnaxToGymWrapper(*jaxinv.gymnax.make(POISSON | {"periods": 3}))
    observation, _ = env.reset(seed=0)
    assert env.observation_space.contains(np.asarray(observation))
    assert [bool(env.step(env.action_space.sample())[3]) for _ in range(6)] == [False, False, True] * 2


@pytest.mark.slow
def test_gymnasium_vector_wrapper_truncates_each_episode():
    env, params = jaxinv.gymnax.make(PROBLEMS["continuous"] | {"periods": 3})
    batch = wrappers.GymnaxToVectorGymWrapper(env, 2, params)
    batch.reset(seed=0)
    assert [batch.step(batch.action_space.sample())[3].tolist() for _ in range(3)] == [[False] * 2] * 2 + [[True] * 2]


@pytest.mark.slow
def test_policy_gradient_loop_counts_episodes_and_learns():
    """The whole training is one compiled scan over a batch of environments with the five-value `step`."""
    env, params = jaxinv.gymnax.make(POISSON | {"periods": 10, "lead_time": 0, "unmet": "lost"})
    env = wrappers.LegacyStepAPIWrapper(wrappers.LogWrapper(wrappers.FlattenObservationWrapper(env)))
    env_count = 64
    optimizer = optax.adam(0.2)

    def update(carry, key):
        logits, optimizer_state, env_state = carry

        def step(env_state, key):
            keys = jax.random.split(key, env_count + 1)
            actions = jax.random.categorical(keys[0], logits, shape=(env_count,))
            _, env_state, _, done, info = jax.vmap(env.step, (0, 0, 0, None))(keys[1:], env_state, actions, params)
            return env_state, (actions, done, info["returned_episode_returns"])

        env_state, (actions, done, returns) = jax.lax.scan(step, env_state, jax.random.split(key, 10))
        advantages = jax.nn.standardize(returns[-1])
        gradient = jax.grad(lambda logits: -(jax.nn.log_softmax(logits)[actions].sum(0) * advantages).mean())(logits)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (logits + updates, optimizer_state, env_state), (done.sum(), returns[-1].mean())

    logits = jnp.zeros(env.action_space(params).n)
    _, env_state = jax.vmap(env.reset, (0, None))(jax.random.split(KEY, env_count), params)
    carry = logits, optimizer.init(logits), env_state
    _, (episode_counts, returns) = jax.lax.scan(update, carry, jax.random.split(KEY, 40))
    assert episode_counts.tolist() == [env_count] * 40
    assert -returns[-1] < -returns[0] / 2
