"""Trace a function of one run, and lower it to a procedure."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxinv.kernel import graph
from jaxinv.kernel.buffers import Procedure, build_procedure
from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.fusion import plan_storage
from jaxinv.kernel.graph import Argument, GraphNode
from jaxinv.kernel.layout import Field, create_fields
from jaxinv.kernel.rules import lower_jaxpr
from jaxinv.kernel.rules.elementwise import normalize_float
from jaxinv.kernel.rules.registry import get_storage_dtype
from jaxinv.kernel.tensor import LoweringOptions, Tensor, map_elements, open_context, write_elements

RunFunction = Callable[..., object]  # called with the shared arguments, and those of one run
OUTPUT_COUNT_FIELD = Field((), graph.INT32, 0)  # the first shared argument: how many of the outputs to write
_ARRAY_TYPES = np.ndarray, jax.Array, jax.ShapeDtypeStruct
_RECURSION_LIMIT = 20_000
_LOWERING_LOCK = threading.Lock()


class TracedProgram(NamedTuple):
    """The jaxpr of one run, with the memory layout of its arguments and results."""

    jaxpr: core.ClosedJaxpr
    shared_fields: list[Field]
    per_run_fields: list[Field]
    output_fields: list[Field]
    output_structure: jax.tree_util.PyTreeDef


class LoweredProgram(NamedTuple):
    """The scheduled instructions of one run."""

    procedure: Procedure
    flushes_subnormals: bool  # a GPU can do that for float32 alone, so a program with any float64 does not


def describe_leaf(leaf: object, leading_axes: int = 0) -> tuple[tuple[int, ...], np.dtype]:
    """Return an argument's shape without some first axes, and its dtype at the current precision."""
    array = leaf if isinstance(leaf, _ARRAY_TYPES) else np.asarray(leaf)
    return array.shape[leading_axes:], _canonicalize_dtype(array.dtype, jax.config.jax_enable_x64)


@cache
def _canonicalize_dtype(dtype: np.dtype, is_x64_enabled: bool) -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if isinstance(dtype, np.dtype) else dtype


def trace_program(function: RunFunction, shared: object, per_run: object) -> TracedProgram:
    """Trace `function(shared, arguments of one run)`. The leaves of `per_run` have a first axis of runs."""
    abstract_shared = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(*describe_leaf(leaf)), shared)
    abstract_run = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(*describe_leaf(leaf, 1)), per_run)
    jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(abstract_shared, abstract_run)
    shared_count = len(jax.tree.leaves(abstract_shared))
    return TracedProgram(
        jaxpr,
        create_fields(jaxpr.in_avals[:shared_count], OUTPUT_COUNT_FIELD.end),
        create_fields(jaxpr.in_avals[shared_count:]),
        create_fields(jaxpr.out_avals),
        jax.tree.structure(output_shapes),
    )


def lower_program(program: TracedProgram, options: LoweringOptions) -> LoweredProgram:
    """Raises `UnsupportedOperationError` if the program has an operation without a rule."""
    with _allow_deep_recursion(), open_context(options) as context:
        arguments = [_create_argument("shared", field) for field in program.shared_fields]
        arguments += [_create_argument("per_run", field) for field in program.per_run_fields]
        outputs = [
            map_elements(normalize_float, output.dtype, [output]) for output in lower_jaxpr(program.jaxpr, arguments)
        ]
        plan_storage(context.tensors, outputs)
        output_count = _create_argument("shared", OUTPUT_COUNT_FIELD).get_element()
        roots = [
            _write_output(output, field, output_count > position)
            for position, (output, field) in enumerate(zip(outputs, program.output_fields, strict=True))
        ]
        has_float64 = any(tensor.dtype == graph.FLOAT64 for tensor in context.tensors)
    return LoweredProgram(build_procedure(roots), not has_float64)


def _create_array(buffer: str, field: Field) -> GraphNode:
    size = int(np.prod(field.shape))
    return graph.create_external_array(Argument(buffer, field.byte_offset), size, get_storage_dtype(field.dtype))


def _create_argument(buffer: str, field: Field) -> Tensor:
    array = _create_array(buffer, field)
    tensor = Tensor(field.shape, array.dtype, build_array=lambda: array)
    tensor.depends_on_data = buffer == "per_run"
    return tensor


def _write_output(output: Tensor, field: Field, is_requested: GraphNode) -> GraphNode:
    def write_array(arrays: list[GraphNode]) -> tuple[list[GraphNode], GraphNode]:
        written = write_elements(arrays[0], output.shape, output, (0,) * len(output.shape))
        return [written], graph.create_constant(False, graph.BOOL)

    return graph.build_loop([_create_array("output", field)], is_requested, write_array)[0]


@contextlib.contextmanager
def _allow_deep_recursion() -> Iterator[None]:
    """Reading a lazy tensor recurses through its longest chain of operations, in Python frames alone."""
    with _LOWERING_LOCK:
        previous_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(previous_limit, _RECURSION_LIMIT))
        try:
            yield
        except RecursionError:
            raise UnsupportedOperationError("the program has too long a chain of operations for a kernel") from None
        finally:
            sys.setrecursionlimit(previous_limit)
