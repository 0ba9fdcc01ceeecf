"""The spaces, validation and rendering that the single and the vector environment share."""

import os
from collections.abc import Mapping, Sequence

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from jaxinv.errors import InputError, format_suggestions
from jaxinv.gym.batch_index import find_batch_index
from jaxinv.gym.stepping import EpisodeStepper
from jaxinv.gym.subprocess_proxy import construct_fork_safe
from jaxinv.library import ProblemSource

RENDER_MODES = ["ansi", "human", "rgb_array"]
_MAX_BOUND = float(np.finfo(np.float32).max) / 2  # Gymnasium's checker warns about an infinite bound

RenderedFrame = str | np.ndarray | None


class EpisodeBatch:
    """Episodes that advance in lockstep. The arguments are those of `InventoryVectorEnv`."""

    def __init__(
        self,
        source: ProblemSource | None,
        problem_name: str | None,
        max_order: float | None,
        render_mode: str | None,
        episode_count: int,
    ) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise InputError(f"unknown render_mode {render_mode!r}; {format_suggestions(render_mode, RENDER_MODES)}")
        self._render_mode = render_mode
        self._episode_count = episode_count
        source = {"kind": "inventory"} if source is None else source
        self._stepper_arguments = source, problem_name, max_order, episode_count
        self._create_stepper()
        info = self._stepper.get_info()
        self.info = info
        self.max_steps = info.episode.periods
        self.period = info.episode.periods  # finished, until the first reset
        self.observation_size = len(info.observation_low)
        self.observation_space = gymnasium.spaces.Box(
            info.observation_low.clip(-_MAX_BOUND, _MAX_BOUND).astype(np.float32),
            info.observation_high.clip(-_MAX_BOUND, _MAX_BOUND).astype(np.float32),
        )
        self.action_shape = info.max_order.shape
        self._action_size = info.max_order.size
        self.action_space: gymnasium.Space
        if info.is_discrete:
            self.action_space = gymnasium.spaces.Discrete(int(info.max_order) + 1)
        else:
            self.action_space = gymnasium.spaces.Box(0, np.atleast_1d(info.max_order).astype(np.float32))

    @property
    def is_finished(self) -> bool:
        """Whether the episodes have reached their last period."""
        return self.period >= self.max_steps

    @property
    def action_description(self) -> str:
        """A valid action, for error messages."""
        return "one finite number" if self._action_size == 1 else f"{self._action_size} finite numbers"

    def reset(self, generators: Sequence[np.random.Generator], options: Mapping[str, object] | None) -> np.ndarray:
        """Start new episodes, and return their observations as rows.

        Args:
            generators: The source of the training episodes' indices: one for each episode, or one for all.
            options: The options of Gymnasium's `reset`.
        """
        if self._pid != os.getpid():
            self._create_stepper()
        first_replication = (options or {}).get("replication")
        if first_replication is None:
            size = self._episode_count // len(generators)
            replications = np.concatenate([generator.integers(2**32, size=size) for generator in generators])
        elif isinstance(first_replication, int | np.integer) and 0 <= first_replication < 2**31:
            replications = first_replication + find_batch_index("replication") + np.arange(self._episode_count)
        else:
            raise InputError(f"the option replication must be an integer from 0 to 2^31 - 1; got {first_replication!r}")
        self._output = self._stepper.reset(replications, first_replication is not None)
        self.period = 0
        return self.read_observations()

    def parse_actions(self, actions: ArrayLike) -> np.ndarray | None:
        """Return the orders with the episodes on the last axis, or None if `actions` is invalid."""
        orders = np.asarray(actions, float)
        count = self._episode_count
        is_aligned = count == 1 or self._action_size == 1 or orders.shape == (count, self._action_size)
        if orders.size != count * self._action_size or not (is_aligned and np.isfinite(orders).all()):
            return None
        return orders.reshape(count, *self.action_shape).T

    def step(self, orders: np.ndarray | int) -> np.ndarray:
        """Simulate one period, and return a column for each episode: the observation, and then the metrics."""
        self._output = self._stepper.step(orders)
        self.period += 1
        return self._output

    def read_observations(self) -> np.ndarray:
        """Return a copy of the current observations, as rows."""
        return self._output[: self.observation_size].T.astype(np.float32, order="C")

    def render(self) -> list[RenderedFrame]:
        """Return a frame for each episode. In the mode "human" it is printed instead."""
        return [self._render_frame(observation) for observation in self._output[: self.observation_size].T]

    def close(self) -> None:
        """Stop the subprocess, if this process started one."""
        if self._pid == os.getpid():
            self._stepper.close()

    def _create_stepper(self) -> None:
        self._stepper = construct_fork_safe(EpisodeStepper, *self._stepper_arguments)
        self._pid = os.getpid()

    def _render_frame(self, observation: np.ndarray) -> RenderedFrame:
        title = f"Period {self.period + 1}"
        entries = dict(zip(self.info.observation_names, observation.tolist(), strict=True))
        if self._render_mode == "rgb_array":
            from jaxinv.report.training_plots import render_state_image  # matplotlib is slow to import

            return render_state_image(title, entries)
        text = f"{title}: " + ", ".join(f"{name} {value:g}" for name, value in entries.items())
        if self._render_mode == "human":
            print(text)
        return text if self._render_mode == "ansi" else None
