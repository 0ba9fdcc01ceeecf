"""Run benchmark groups, each in a separate process, and print one Markdown table: `python -m bench [GROUP...]`."""

import argparse
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

GROUPS = (
    "backends",
    "learners",
    "rules",
    "problem_grids",
    "fitted_grid",
    "planners",
    "study",
    "knowledge_gradient",
    "bayes",
    "solver",
    "report",
    "scale",
    "search",
    "growth",
    "optimum",
    "supply_optima",
    "networks",
    "joint_replenishment",
    "neural",
    "training",
    "generalist",
    "pretraining",
    "environments",
    "backtest",
    "ordering",
)


def describe_environment():
    """Return the JAX and Python versions, the device and the core count as one line."""
    from jaxinv.engine.manifest import get_environment

    return "JAX {jax}, Python {python}, {device}".format(**get_environment()) + f", {os.cpu_count()} cores"


def run_group(group):
    """Run the module `bench.<group>` and print its table rows."""
    for row in importlib.import_module(f"bench.{group}").generate_rows():
        print("| " + " | ".join(row) + " |", flush=True)


def call_in_subprocess(function, *arguments):
    """Return `function(*arguments)`, evaluated in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    from bench.__main__ import describe_environment, run_group  # workers cannot import from `__main__`

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all")
    groups = parser.parse_args().groups or GROUPS
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # a group and its commands share the GPU
    print(call_in_subprocess(describe_environment), end="\n\n")
    print("| Job | jaxinv | Against | Ratio | GPU memory limit |\n|---|---|---|---|---|", flush=True)
    for group in groups:
        call_in_subprocess(run_group, group)
