"""Stable-Baselines3's PPO on lost sales, with jaxinv's hyperparameters and low-overhead NumPy environments."""

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

LEAD_TIME = 4
SHORTAGE_COST = 9
MEAN_DEMAND = 5
PERIODS = 64
SPACES = gymnasium.spaces.Box(-np.inf, np.inf, (LEAD_TIME + 1,)), gymnasium.spaces.Box(0, 20, (1,))


class LostSalesEnv(gymnasium.Env):
    """One lost-sales environment, with episodes of `PERIODS` periods."""

    observation_space, action_space = SPACES

    def reset(self, *, seed=None, options=None):
        """Start an episode with no stock and no outstanding orders."""
        super().reset(seed=seed)
        self.state = [0.0] * (LEAD_TIME + 1)
        self.demands = self.np_random.poisson(MEAN_DEMAND, PERIODS).tolist()
        return np.array(self.state, "f"), {}

    def step(self, action):
        """Simulate one period with the order quantity `action`."""
        stock, arrival, *pipeline = self.state
        net_stock = stock + arrival - self.demands.pop()
        self.state = [max(net_stock, 0), *pipeline, round(action.item())]
        return np.array(self.state, "f"), -max(net_stock, -SHORTAGE_COST * net_stock), not self.demands, False, {}


class LostSalesVecEnv(VecEnv):
    """A vectorised `LostSalesEnv`, so that nearly all the measured time is spent in Stable-Baselines3."""

    def __init__(self, env_count):
        self.render_mode = None
        self.rng = np.random.default_rng(0)
        super().__init__(env_count, *SPACES)
        self.infos = [{}] * env_count

    def reset(self):
        """Start an episode with no stock and no outstanding orders."""
        self.state = np.zeros((self.num_envs, LEAD_TIME + 1), "f")
        self.remaining_periods = PERIODS
        return self.state

    def step_async(self, actions):
        """Store the order quantities for `step_wait`."""
        self.orders = actions.round()

    def step_wait(self):
        """Simulate one period in every environment, and reset at the end of the episode."""
        net_stock = self.state[:, :2].sum(1) - self.rng.poisson(MEAN_DEMAND, self.num_envs)
        self.state = np.column_stack([np.maximum(net_stock, 0), self.state[:, 2:], self.orders]).astype("f")
        self.remaining_periods -= 1
        done = np.full(self.num_envs, not self.remaining_periods)
        return (
            self.state if self.remaining_periods else self.reset(),
            -np.maximum(net_stock, -SHORTAGE_COST * net_stock),
            done,
            self.infos,
        )

    def get_attr(self, name, indices=None):
        """Return the attribute `name` once per environment."""
        return [getattr(self, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def make_job(policy, iteration_count, is_vectorised):
    """Return a job that trains for `iteration_count` iterations with the hyperparameters of jaxinv's `ppo` `policy`."""
    model = PPO(
        "MlpPolicy",
        LostSalesVecEnv(policy.batch) if is_vectorised else DummyVecEnv([LostSalesEnv] * policy.batch),
        n_steps=PERIODS,
        batch_size=policy.batch * PERIODS // policy.minibatches,
        n_epochs=policy.epochs,
        learning_rate=policy.learning_rate,
        gae_lambda=policy.trace_decay,
        clip_range=policy.clip,
        policy_kwargs={"net_arch": list(policy.hidden), "activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    return lambda: model.learn(iteration_count * policy.batch * PERIODS)
