"""The policy kind `saved`, which loads a policy from a file."""

import hashlib
import os
from functools import lru_cache

from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import ParameterError, Policy, Problem, parameter, prepared, require
from jaxinv.core.binding import is_retargetable, retarget_policy
from jaxinv.core.policy import Given
from jaxinv.core.problem import resolve_episode
from jaxinv.core.serialization import load_component
from jaxinv.core.simulation import resolve_policy
from jaxinv.files import expand_path
from jaxinv.spec import plugins
from jaxinv.store.policy_migrations import POLICY_MIGRATIONS


def load_policy(path: str | os.PathLike[str], preferred_classes: tuple[type, ...] = ()) -> Policy:
    """Load a policy that `policy.save` wrote.

    Args:
        path: The file.
        preferred_classes: User-defined classes, which take precedence over others of the same name.

    Raises:
        ParameterError: If the file contains another type of component.
    """
    policy = load_component(path, POLICY_MIGRATIONS, preferred_classes)
    if not isinstance(policy, Policy):
        raise ParameterError(f"{path}: contains a {type(policy).__name__}, not a policy")
    return policy


class Saved(Policy):
    """A policy that `policy.save` wrote. It is evaluated without further training."""

    file: str = parameter("", "Required: the path of the file, relative to the spec.")
    defined_by: str | None = parameter(None, "For a user-defined class, its `file.py:Class`.", static=True)

    @override
    def check(self) -> None:
        require(expand_path(self.file).is_file(), "file", f"must be the path of a saved policy; got {self.file!r}")

    @property
    def loaded(self) -> Policy:
        """The policy in the file."""
        classes = (plugins.load_class(self.defined_by, Policy, "defined_by"),) if self.defined_by else ()
        return _load_policy_cached(self.file, self.digest, classes)

    @property
    def digest(self) -> str:
        """The SHA-256 digest of the file."""
        return hashlib.sha256(expand_path(self.file).read_bytes()).hexdigest()

    @property
    def given(self) -> Given:  # type: ignore[override]
        """The information that the loaded policy receives."""
        return self.loaded.given

    @override
    def suits(self, problem: Problem) -> None:
        self.bind_problem(prepared(problem))

    def bind_problem(self, problem: Problem) -> Policy:
        """Return the loaded policy, bound to `problem`."""
        if self.loaded.is_bound and is_retargetable(self.loaded):  # `problem` is already configured for its episode
            return retarget_policy(self.loaded, problem)
        return resolve_policy(problem, self.loaded, resolve_episode(problem))

    @override
    def act(self, memory: PyTree, observation: PyTree, draw: PyTree) -> tuple[PyTree, PyTree]:
        return self.loaded.act(memory, observation, draw)


@lru_cache(64)
def _load_policy_cached(path: str, digest: str, preferred_classes: tuple[type, ...]) -> Policy:
    """`digest` is part of the cache key, so that a modified file is reloaded."""
    return load_policy(path, preferred_classes)
