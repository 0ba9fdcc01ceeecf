"""Run a function as a kernel on JAX's default device, and with XLA on the CPU."""

from functools import partial
from unittest import mock

import jax
import numpy as np

from jaxinv.kernel import compile_kernel, cpu, get_target, gpu
from jaxinv.kernel.cpu import CpuTarget


def convert_to_numpy(outputs):
    def convert_leaf(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return jax.tree.map(convert_leaf, outputs)


def run_kernel(function, shared, per_run, target=None):
    kernel = compile_kernel(function, shared, per_run, target or get_target(jax.devices()[0]))
    return convert_to_numpy(kernel(shared, per_run))


def run_xla(function, shared, per_run):
    """Without LLVM's optimizations, XLA compiles in about half the time."""
    mapped = jax.jit(jax.vmap(function, (None, 0)), compiler_options={"xla_backend_optimization_level": 0})
    return convert_to_numpy(mapped(*jax.device_put((shared, per_run), jax.devices("cpu")[0])))


def run_on_all_targets(function, shared, per_run):
    """Return the outputs for each of the targets that must agree bit for bit."""
    host = CpuTarget.detect_host()
    targets = {f"{count} lanes": host._replace(lane_count=count) for count in (1, 4, 8, 16, 32)}
    if host.architecture == "x86_64":
        targets["without AVX"] = host._replace(cpu_name="x86-64", features="")
    if jax.devices()[0].platform != "cpu":
        targets["GPU"] = get_target(jax.devices()[0])
    outputs = {name: run_kernel(function, shared, per_run, target) for name, target in targets.items()}
    with mock.patch.object(cpu, "LOWERING_OPTIONS", gpu.LOWERING_OPTIONS):
        # A new function object bypasses the kernel cache.
        outputs["GPU lowering options"] = run_kernel(partial(function), shared, per_run, host)
    return outputs


def find_mismatches(actual, expected, ulp_tolerance=0):
    """Return where two arrays differ. All NaNs are equal, and without a tolerance the sign of zero counts."""
    if expected.dtype.kind != "f":
        return actual != expected
    if ulp_tolerance:
        tolerance = ulp_tolerance * np.finfo(expected.dtype).eps
        return ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    is_identical = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    return ~(is_identical | np.isnan(actual) & np.isnan(expected))


def assert_trees_match(actual, expected, ulp_tolerance=0):
    """Report every leaf that differs, since one kernel holds many cases."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    failures = []
    for (path, leaf), reference in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        name = jax.tree_util.keystr(path)
        assert (leaf.shape, leaf.dtype) == (reference.shape, reference.dtype), name
        mismatches = find_mismatches(leaf, reference, ulp_tolerance)
        if mismatches.any():
            indices = np.argwhere(mismatches)[:4].tolist()
            failures.append(f"{name} at {indices}: got {leaf[mismatches][:4]}, expected {reference[mismatches][:4]}")
    assert not failures, "\n".join(failures)
