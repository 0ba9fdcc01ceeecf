"""The table of lowering rules, and the interpreter that applies it to a jaxpr."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.extend import core

from jaxinv.kernel import graph
from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.graph import GraphNode
from jaxinv.kernel.indices import Shape
from jaxinv.kernel.tensor import Tensor, create_constant_tensor, get_context

Equation = core.JaxprEqn
Rule = Callable[..., Tensor | Sequence[Tensor]]  # called with the equation, and a tensor for each operand
RULES: dict[str, Rule] = {}  # by the name of JAX's primitive
RuleT = TypeVar("RuleT", bound=Rule)


def register_rule(*primitives: str) -> Callable[[RuleT], RuleT]:
    """Return a decorator that makes a function the lowering rule of the named JAX primitives."""

    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def get_storage_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype that represents one of JAX's in a kernel."""
    if not isinstance(dtype, np.dtype):
        if str(dtype) == "key<fry>":
            return graph.UINT64
    elif dtype.kind in "biu" or dtype in (graph.FLOAT32, graph.FLOAT64):
        return dtype
    raise UnsupportedOperationError(f"the dtype {dtype} has no kernel lowering")


def as_storage_array(value: object, dtype: np.dtype) -> np.ndarray:
    """Return a value of JAX's `dtype` as a NumPy array of the storage dtype."""
    if isinstance(dtype, np.dtype):
        return np.asarray(value, get_storage_dtype(dtype))
    assert isinstance(value, jax.Array)
    words = np.asarray(jax.random.key_data(value), get_storage_dtype(dtype))
    return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])


def get_abstract_value(atom: core.Var | core.Literal) -> jax.core.ShapedArray:
    """Return the shape and dtype of a jaxpr variable, or raise `UnsupportedOperationError` if it is no array."""
    if not isinstance(atom.aval, jax.core.ShapedArray):
        raise UnsupportedOperationError(f"a value of type {atom.aval} has no kernel lowering")
    return atom.aval


def get_result_shape(equation: Equation, position: int = 0) -> Shape:
    """Return the shape of the equation's result at `position`."""
    return get_abstract_value(equation.outvars[position]).shape


def get_result_dtype(equation: Equation, position: int = 0) -> np.dtype:
    """Return the storage dtype of the equation's result at `position`."""
    return get_storage_dtype(get_abstract_value(equation.outvars[position]).dtype)


def lower_jaxpr(closed: core.ClosedJaxpr | core.Jaxpr, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Return a tensor for each output of a jaxpr."""
    jaxpr = getattr(closed, "jaxpr", closed)
    tensors: dict[core.Var, Tensor] = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        tensors[variable] = create_constant_tensor(as_storage_array(value, get_abstract_value(variable).dtype))

    def read_tensor(atom: core.Var | core.Literal) -> Tensor:
        if isinstance(atom, core.Literal):
            return create_constant_tensor(as_storage_array(atom.val, get_abstract_value(atom).dtype))
        return tensors[atom]

    for equation in jaxpr.eqns:
        results = _lower_equation(equation, tuple([read_tensor(atom) for atom in equation.invars]))
        tensors.update(zip(equation.outvars, results, strict=True))
    return [read_tensor(atom) for atom in jaxpr.outvars]


def lower_expansion(function: Callable[..., object], equation: Equation, operands: Sequence[Tensor]) -> list[Tensor]:
    """Lower an equation as a JAX function of its operands."""
    return lower_jaxpr(jax.make_jaxpr(function)(*(atom.aval for atom in equation.invars)), operands)


def _lower_equation(equation: Equation, operands: tuple[Tensor, ...]) -> list[Tensor]:
    name = equation.primitive.name
    if name not in RULES:
        raise UnsupportedOperationError(f"the operation {name!r} has no kernel lowering")
    context = get_context()
    key = name, operands, tuple(equation.params.items()), context.enclosing_carry
    if key not in context.expressions:
        results = RULES[name](equation, *operands)
        context.expressions[key] = [results] if isinstance(results, Tensor) else list(results)
    return context.expressions[key]


def evaluate_scalar_jaxpr(jaxpr: core.ClosedJaxpr | core.Jaxpr, arguments: Sequence[GraphNode]) -> list[GraphNode]:
    """Apply the combining function of a reduction or a scatter to nodes."""

    def wrap_node(node: GraphNode) -> Tensor:
        return Tensor((), node.dtype, (), lambda _: node)

    return [result.get_element() for result in lower_jaxpr(jaxpr, [wrap_node(node) for node in arguments])]
