"""Find an environment's index in Gymnasium's own vector environments.

They pass the same `options` to every sub-environment and tell none its index, so it is read from the calling frame.
"""

import traceback

from gymnasium.vector import SyncVectorEnv, async_vector_env


def find_batch_index(option: str) -> int:
    """Return the index of the sub-environment that a vector `reset` is passing `option` to, or else 0."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is SyncVectorEnv.reset.__code__:
            options = frame.f_locals["options"]
            index = frame.f_locals["i"]
        elif frame.f_code is async_vector_env._async_worker.__code__ and frame.f_locals.get("command") == "reset":
            options = frame.f_locals["data"]["options"]
            index = frame.f_locals["index"]
        else:
            continue
        return index if option in (options or {}) else 0  # a wrapper that adds the option chooses its own value
    return 0
