"""The choice between the kernel and XLA back ends, and its record in the results."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.cli import resource_output
from jaxinv.core import Policy
from jaxinv.engine import devices, estimate
from jaxinv.engine.plan import Plan
from jaxinv.errors import InputError
from jaxinv.inventory import Inventory
from jaxinv.kernel import runtime
from jaxinv.spec.spec import load_spec
from jaxinv.store.directory_store import DirectoryStore
from tests.support import BASE_STOCK, POISSON, make_spec, run_sweep


class OrderUpTo(Policy):
    level: float = 14.0

    def act(self, memory, observation, draw):
        return self.level - observation.position, memory


class Sorting(Policy):
    """Orders up to 14, using an operation that kernels do not support."""

    def act(self, memory, observation, draw):
        return jnp.sort(jnp.stack([14 - observation.position, 0.0]))[-1], memory


class SortingOncePrepared(Sorting):
    def prepare(self, periods, key):
        return np.zeros(1)


class RandomOrders(Policy):
    def act(self, memory, observation, key):
        return jax.random.randint(key, (), 0, 11), memory


class DescribesBySorting(Inventory):
    def describe(self, state, action):
        return {"largest": jnp.sort(jnp.stack([state.seen.stock, action]))[-1]}


def read_backends(directory):
    """Return each policy's planned back ends from the manifest, and those that ran each chunk."""
    policies = json.loads((directory / "manifest.json").read_text())["policies"]
    store = DirectoryStore(directory)
    executed = [store.read_chunk_metadata("tune", index)["backends"] for index in sorted(store.list_chunks("tune"))]
    return [[(choice["backend"], choice["reason"]) for choice in policy["backends"]] for policy in policies], executed


def test_auto_selects_kernel_only_where_supported(tmp_path):
    policies = [BASE_STOCK, {"kind": OrderUpTo}, {"kind": Sorting}, {"kind": SortingOncePrepared}]
    runs = jaxinv.run(make_spec(policy=policies), tmp_path).runs
    planned, executed = read_backends(tmp_path)
    assert [choices[0][0] for choices in planned[:3]] == ["kernel", "kernel", "xla"]
    assert planned[2] == [("xla", "the operation 'sort' has no kernel lowering")]
    assert "falls back to XLA if the prepared policy" in planned[3][0][1]
    assert executed == [["kernel"], ["kernel"], ["xla"], ["xla"]]
    assert (runs.groupby("replication")["cost"].nunique() == 1).all()


def test_jax_random_matches_across_back_ends():
    kernel, xla = (run_sweep(policy={"kind": RandomOrders}, backend=backend).runs for backend in ("kernel", "xla"))
    np.testing.assert_array_equal(kernel["cost"], xla["cost"])
    assert kernel["cost"].nunique() > 32


@pytest.mark.parametrize("policy", [Sorting, SortingOncePrepared])
def test_forced_kernel_error_names_unsupported_operation(policy):
    with pytest.raises(InputError, match="""backend = "kernel", but the operation 'sort' has no kernel lowering"""):
        run_sweep(policy={"kind": policy}, backend="kernel")


@pytest.mark.slow
def test_xla_back_end_compiles_no_kernel():
    compilation_count = runtime.count_compilations()
    policies = [{"kind": "base_stock"}, {"kind": "sarsa", "episodes": 2, "order_levels": 5}]
    runs = run_sweep(POISSON | {"lead_time": 5}, policies, backend="xla", seeds=1, replications=4).runs
    assert set(runs["status"]) == {"ok"}
    assert runtime.count_compilations() == compilation_count


def test_dry_run_shows_back_ends_with_reasons(capsys):
    newsvendors = {"kind": "newsvendor", "biases": [4, 24]}
    policies = [{"kind": "exploit", "problems": ["newsvendor"]}, {"kind": Sorting, "problems": ["shop"]}]
    resource_output.print_estimate(
        estimate.estimate_resources(Plan(load_spec(make_spec([newsvendors, POISSON], policies))), 1)
    )
    output = " ".join(capsys.readouterr().out.split())
    assert "Back end kernel for exploit: its operations are supported" in output
    assert "Back end xla for exploit: a run's footprint exceeds 1,024 numbers" in output
    assert "Back end xla for Sorting: the operation 'sort' has no kernel lowering" in output


def test_back_end_choice_ignores_device_and_run_count():
    newsvendors = {"kind": "newsvendor", "biases": [3, 4, 8, 24]}
    plans = [
        Plan(load_spec(make_spec(newsvendors, {"kind": "knowledge_gradient"}, replications=count)), platform)
        for count in (1, 10**6)
        for platform in (devices.CPU, devices.GPU)
    ]
    backends = {tuple(job.backend for job in plan.iterate_jobs(plan.phases[0], None)) for plan in plans}
    assert backends == {("kernel", "kernel", "xla", "xla")}


def test_operation_needed_only_for_paths_affects_all_stages():
    plan = Plan(load_spec(make_spec({"kind": DescribesBySorting, "demand": "poisson"})))
    assert [choice.backend for choice in plan.backend_choices["base_stock"]] == ["xla"]


def test_growth_cannot_change_back_end(tmp_path):
    jaxinv.run(make_spec(), tmp_path)
    with pytest.raises(InputError, match='backend changed from "auto" to "xla"'):
        jaxinv.run(make_spec(backend="xla"), tmp_path)
