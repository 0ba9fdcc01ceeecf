"""JAX's default random number generator. A key is one uint64, so the other rules need not know of keys."""

import operator
import sys
from functools import partial

import jax

from jaxinv.kernel import graph
from jaxinv.kernel.errors import UnsupportedOperationError
from jaxinv.kernel.graph import UINT32, UINT64, GraphNode, join_words, split_words
from jaxinv.kernel.indices import Index, Shape, ravel_index
from jaxinv.kernel.rules.registry import Equation, get_result_dtype, get_result_shape, lower_expansion, register_rule
from jaxinv.kernel.tensor import Access, Tensor, map_elements
from jaxinv.kernel.threefry import encrypt_block

_CIPHER_WEIGHT = 100
# The private functions that define JAX's rejection samplers. Their names differ between its versions.
_SAMPLER_NAMES = {"random_gamma": ("_gamma_impl_local", "_gamma_impl"), "random_poisson": ("_poisson_impl_local",)}


def _encrypt_counter(key: GraphNode, counter: GraphNode) -> GraphNode:
    return join_words(*encrypt_block(split_words(key), (graph.create_constant(0, UINT32), counter)))


def _encrypt_counters(keys: Tensor, shape: Shape) -> Tensor:
    """Return a block for each index of the axes that follow those of the keys."""
    if not jax.config.jax_threefry_partitionable:
        raise UnsupportedOperationError("jax.random with jax_threefry_partitionable=False has no kernel lowering")
    rank = len(keys.shape)

    def get_element(index: Index) -> GraphNode:
        counter = graph.as_node(ravel_index(index[rank:], shape[rank:]), graph.INT32)
        return _encrypt_counter(keys.get_element(index[:rank]), graph.convert(counter, UINT32))

    return Tensor(shape, UINT64, [(keys, Access.REPEATED)], get_element, weight=_CIPHER_WEIGHT)


@register_rule("random_wrap")
def _lower_wrap(equation: Equation, words: Tensor) -> Tensor:
    def get_element(index: Index) -> GraphNode:
        return join_words(words.get_element((*index, 0)), words.get_element((*index, 1)))

    return Tensor(words.shape[:-1], get_result_dtype(equation), [(words, Access.REINDEXED)], get_element)


@register_rule("random_unwrap")
def _lower_unwrap(equation: Equation, keys: Tensor) -> Tensor:
    def get_element(index: Index) -> GraphNode:
        is_high = graph.apply("eq", graph.as_node(index[-1], graph.INT32), 0)
        return graph.select(is_high, *split_words(keys.get_element(index[:-1])))

    return Tensor(get_result_shape(equation), UINT32, [(keys, Access.REINDEXED)], get_element)


@register_rule("random_seed")
def _lower_seed(equation: Equation, seeds: Tensor) -> Tensor:
    def create_key(seed: GraphNode) -> GraphNode:
        return graph.convert(seed if seed.dtype.itemsize == 8 else graph.convert(seed, UINT32), UINT64)

    return map_elements(create_key, get_result_dtype(equation), [seeds])


@register_rule("random_split")
def _lower_split(equation: Equation, keys: Tensor) -> Tensor:
    return _encrypt_counters(keys, get_result_shape(equation))


@register_rule("random_fold_in")
def _lower_fold_in(equation: Equation, keys: Tensor, data: Tensor) -> Tensor:
    return map_elements(_encrypt_counter, UINT64, [keys, data], _CIPHER_WEIGHT)


@register_rule("random_bits")
def _lower_bits(equation: Equation, keys: Tensor) -> Tensor:
    dtype = get_result_dtype(equation)
    blocks = _encrypt_counters(keys, get_result_shape(equation))
    if dtype == UINT64:
        return blocks
    return map_elements(lambda block: graph.convert(operator.xor(*split_words(block)), dtype), dtype, [blocks])


@register_rule(*_SAMPLER_NAMES)
def _lower_rejection_sampler(equation: Equation, *operands: Tensor) -> list[Tensor]:
    primitive = equation.primitive.name
    module = sys.modules.get("jax._src.random.core")
    sampler = next((getattr(module, name) for name in _SAMPLER_NAMES[primitive] if hasattr(module, name)), None)
    if sampler is None:
        raise UnsupportedOperationError(f"the operation {primitive!r} has no kernel lowering in JAX {jax.__version__}")
    parameters = {name: value for name, value in equation.params.items() if name != "out_sharding"}
    return lower_expansion(partial(sampler, **parameters), equation, operands)
