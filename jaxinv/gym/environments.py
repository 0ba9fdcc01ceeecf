"""The Gymnasium environment, and its natively vectorized counterpart."""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike
from typing_extensions import override

from jaxinv.errors import InputError, format_suggestions
from jaxinv.gym.episode_batch import RENDER_MODES, EpisodeBatch, RenderedFrame
from jaxinv.library import ProblemSource

_INTEGER_TYPES = (int, np.integer)
_METADATA = {"render_modes": RENDER_MODES, "render_fps": 4}


class InventoryEnv(gymnasium.Env[np.ndarray, ArrayLike]):
    """An episode is one replication of an inventory problem.

    An observation is the previous demand, the stock, and the pipeline from the next delivery on.
    An action is an order, or a vector of them. The reward is the negative of the period's `cost`. `info` holds
    its scalar metrics, and `scored`, which is false in the warm-up.

    Args:
        spec: As `jaxinv.make` takes it; by default the default problem. Its policies are ignored.
        problem: A problem's name; by default the first.
        max_order: The largest action; by default enough for the lead-time demand and the economic order quantity.
        render_mode: "ansi", "human" or "rgb_array".
    """

    metadata = dict(_METADATA)  # noqa: RUF012 - Gymnasium declares it as an instance attribute

    def __init__(
        self,
        spec: ProblemSource | None = None,
        problem: str | None = None,
        max_order: float | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._episodes = EpisodeBatch(spec, problem, max_order, render_mode, 1)
        self.render_mode = render_mode
        self.observation_space = self._episodes.observation_space
        self.action_space = self._episodes.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        """Start a training episode or, with `options={"replication": n}`, that run of the spec's confirm stage.

        Sub-environment i of a `SyncVectorEnv` or an `AsyncVectorEnv` starts run n + i.
        """
        super().reset(seed=seed)
        (observation,) = self._episodes.reset([self.np_random], options)
        if self.render_mode == "human":
            self.render()
        return observation, {}

    @override
    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        episodes = self._episodes
        if episodes.is_finished:
            raise gymnasium.error.ResetNeeded("call reset() to start an episode")
        order: np.ndarray | int | None
        if isinstance(action, _INTEGER_TYPES) and not episodes.action_shape:
            order = int(action)
        else:
            order = episodes.parse_actions(action)
        if order is None:
            raise InputError(f"action must be {episodes.action_description}; got {action!r}")
        output = episodes.step(order).ravel()
        info = dict(zip(episodes.info.metric_names, output[episodes.observation_size :].tolist(), strict=True))
        info["scored"] = episodes.period > episodes.info.episode.warmup
        if self.render_mode == "human":
            self.render()
        return output[: episodes.observation_size].astype(np.float32), -info["cost"], False, episodes.is_finished, info

    @override
    def render(self) -> RenderedFrame:
        return self._episodes.render()[0]

    @override
    def close(self) -> None:
        self._episodes.close()


class InventoryVectorEnv(gymnasium.vector.VectorEnv):
    """A batch of `num_envs` environments like `InventoryEnv`, whose arguments it takes. All episodes end together.

    Args:
        autoreset_mode: An `AutoresetMode` or its value: whether new episodes start on the step after the last,
            within the last, or only on `reset`.
        max_episode_steps: Truncates episodes that are longer, as in `gymnasium.make`. None and -1 set no limit.
        disable_env_checker: Accepted as in `gymnasium.make`. A batch has no checker to disable.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        spec: ProblemSource | None = None,
        problem: str | None = None,
        max_order: float | None = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,
    ) -> None:
        if not (isinstance(num_envs, _INTEGER_TYPES) and num_envs > 0):
            raise InputError(f"num_envs must be a positive integer; got {num_envs!r}")
        self.autoreset_mode = _parse_autoreset_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        episodes = EpisodeBatch(spec, problem, max_order, render_mode, num_envs)
        self._episodes = episodes
        if max_episode_steps not in (None, -1):
            if not (isinstance(max_episode_steps, _INTEGER_TYPES) and max_episode_steps > 0):
                raise InputError(f"max_episode_steps must be a positive integer; got {max_episode_steps!r}")
            episodes.max_steps = min(episodes.max_steps, int(max_episode_steps))
        self._generators: list[np.random.Generator] = []  # one for each environment, after a list of seeds
        self._has_reset = False
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.single_observation_space = episodes.observation_space
        self.single_action_space = episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._full_mask = np.broadcast_to(True, num_envs)
        self._info_masks = {f"_{name}": self._full_mask for name in (*episodes.info.metric_names, "scored")}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        """Start training episodes or, with `options={"replication": n}`, the confirm stage's runs from n on.

        With a list of seeds, each environment gets the episodes that an `InventoryEnv` gets from its seed.
        """
        if not np.asarray((options or {}).get("reset_mask", True)).all():
            raise InputError("reset_mask must be true for every environment, because the episodes advance in lockstep")
        if isinstance(seed, _INTEGER_TYPES):
            super().reset(seed=int(seed))
            self._generators = []
        elif seed is not None:
            self._seed_each_environment(seed)
        self._has_reset = True
        return self._episodes.reset(self._generators or [self.np_random], options), {}

    @override
    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, object]]:
        episodes = self._episodes
        count = self.num_envs
        if not self._has_reset or (episodes.is_finished and self.autoreset_mode is AutoresetMode.DISABLED):
            raise gymnasium.error.ResetNeeded("call reset() to start the episodes")
        if episodes.is_finished:
            return self.reset()[0], np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), {}
        orders = episodes.parse_actions(actions)
        if orders is None:
            raise InputError(
                f"actions must be {episodes.action_description} for each of num_envs={count}; got {actions!r}"
            )
        metrics = episodes.step(orders)[episodes.observation_size :].copy()
        observations = episodes.read_observations()
        info = dict(zip(episodes.info.metric_names, metrics, strict=True), **self._info_masks)
        info["scored"] = np.full(count, episodes.period > episodes.info.episode.warmup)
        rewards = -info["cost"].astype(float)
        truncations = np.full(count, episodes.is_finished)
        if episodes.is_finished and self.autoreset_mode is AutoresetMode.SAME_STEP:
            final_observations = np.fromiter(observations, object, count)  # an array of rows, as Gymnasium's is
            info = {
                "final_obs": final_observations,
                "_final_obs": self._full_mask,
                "final_info": info,
                "_final_info": self._full_mask,
            }
            observations, _ = self.reset()
        return observations, rewards, np.zeros(count, bool), truncations, info

    @override
    def render(self) -> tuple[RenderedFrame, ...]:  # type: ignore[override]  # as in SyncVectorEnv, a frame may be None
        return tuple(self._episodes.render())

    @override
    def close_extras(self, **options: object) -> None:
        self._episodes.close()

    def _seed_each_environment(self, seeds: Sequence[int | None]) -> None:
        """An environment whose seed is None keeps its generator."""
        if np.shape(np.array(seeds, object)) != (self.num_envs,) or not all(
            seed is None or (isinstance(seed, _INTEGER_TYPES) and seed >= 0) for seed in seeds
        ):
            raise InputError(f"seed must be an integer from 0, or a list of num_envs={self.num_envs}; got {seeds!r}")
        current = self._generators or self.np_random.spawn(self.num_envs)
        self._generators = [
            generator if seed is None else seeding.np_random(int(seed))[0]
            for generator, seed in zip(current, seeds, strict=True)
        ]


def _parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        valid_names = [member.value for member in AutoresetMode]
        raise InputError(f"unknown autoreset_mode {mode!r}; {format_suggestions(mode, valid_names)}") from None
