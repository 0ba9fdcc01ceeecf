"""The environment variables that are passed to Slurm's commands."""

import contextlib
import os
from collections.abc import Iterable, Iterator

_CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
# The options whose variable is not SBATCH_ and the option's own name.
_OPTION_BY_VARIABLE = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
}
GPU_OPTIONS = {"gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task"}
_MEMORY_OPTIONS = {"mem", "mem_per_cpu", "mem_per_gpu"}  # mutually exclusive
# Every submission determines these, if only by omitting them.
_RESERVED_OPTIONS = GPU_OPTIONS | {
    "array",
    "cpus_per_gpu",
    "error",
    "no_requeue",
    "open_mode",
    "output",
    "requeue",
    "wait",
}


@contextlib.contextmanager
def isolate_sbatch(options: Iterable[str]) -> Iterator[None]:
    """Hide the variables of an enclosing job, and each SBATCH_* variable that would override a script's option.

    Keep those that locate the cluster, and site defaults such as SBATCH_ACCOUNT for options that the script omits.

    Args:
        options: The options that the script sets, with underscores for hyphens.
    """
    import submitit

    fixed_options = _RESERVED_OPTIONS | set(options)
    if fixed_options & _MEMORY_OPTIONS:
        fixed_options |= _MEMORY_OPTIONS
    if "gpu" in os.environ.get("SBATCH_GRES", ""):
        fixed_options.add("gres")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _CONNECTION_VARIABLES or (name.startswith("SBATCH_") and _get_option(name) not in fixed_options)
    }
    with submitit.helpers.clean_env():
        os.environ.update(inherited)
        yield


def get_squeue_environment() -> dict[str, str]:
    """Return the environment without SQUEUE_* variables, which would filter the jobs or list finished ones."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}


def _get_option(variable: str) -> str:
    return _OPTION_BY_VARIABLE.get(variable, variable.removeprefix("SBATCH_").lower())
