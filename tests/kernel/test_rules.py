"""Each lowering rule gives XLA's result, and a program without one is rejected."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

from jaxinv.kernel import UnsupportedOperationError
from jaxinv.kernel.frontend import trace_program
from jaxinv.kernel.rules import RULES
from tests.kernel.differential import assert_trees_match, run_kernel, run_xla
from tests.kernel.rule_cases import CASES


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * case.is_variant) for name, case in CASES.items()]
)
def test_kernel_matches_xla(name):
    case = CASES[name]
    with jax.enable_x64(case.enable_x64):
        arguments = case.create_arguments()
        actual = run_kernel(case.function, *arguments)
        expected = run_xla(case.function, *arguments)
    assert_trees_match(actual, expected, case.ulp_tolerance)


def collect_primitive_names(jaxpr):
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return names.union(*map(collect_primitive_names, core.subjaxprs(jaxpr)))


def test_every_rule_has_a_case():
    covered = set()
    for case in (case for case in CASES.values() if not case.is_variant):
        with jax.enable_x64(case.enable_x64):
            covered |= collect_primitive_names(trace_program(case.function, *case.create_arguments()).jaxpr.jaxpr)
    # Some rules are for the primitives of other versions of JAX.
    installed = {instance.name for instance in gc.get_objects() if issubclass(type(instance), core.Primitive)}
    if jax.__version_info__ < (0, 12):
        installed -= {"call_hi_primitive", "empty", "eval_jaxpr"}  # defined, but the cases trace to other primitives
    assert (set(RULES) & installed) - covered == set()


UNSUPPORTED_FUNCTIONS = {
    "sort": jnp.sort,
    "cholesky": lambda values: jnp.linalg.cholesky(jnp.diag(values)),
    "pure_callback": lambda values: jax.pure_callback(np.sin, values, values),
    "debug_print": lambda values: jax.lax.cond(values[0] > 0, lambda: jax.debug.print("{}", values), lambda: None),
    "float16": lambda values: (values.astype("float16") * 2).astype("float32"),
    "bfloat16": lambda values: values.astype("bfloat16"),
    "complex64": lambda values: abs(values * 1j),
    "rbg": lambda values: jax.random.uniform(jax.random.key(values.argmax(), impl="rbg")),
    "bitcast": lambda values: values.view("uint8"),
}


@pytest.mark.parametrize("name", UNSUPPORTED_FUNCTIONS)
def test_unsupported_operation_is_named_in_error(name):
    with pytest.raises(UnsupportedOperationError, match=name):
        run_kernel(lambda _, values: UNSUPPORTED_FUNCTIONS[name](values), None, np.ones((2, 3), np.float32))


def test_unsupported_argument_dtype_is_named_in_error():
    with pytest.raises(UnsupportedOperationError, match="float16"):
        run_kernel(lambda _, value: value, None, np.ones(2, np.float16))
