"""The multilayer perceptron that all networks use."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.core import streams
from jaxinv.core.arrays import expand_like

Layers = list[tuple[Array, Array]]  # the matrix and the bias of each layer
_TRAINING_COPIES = 14  # of the weights: gradients, Adam's moments, the best so far, and checkpoints


def estimate_training_footprint(input_count: int, hidden: Sequence[int], output_count: int) -> int:
    """Estimate the array elements that the weights and their copies take at the peak of training."""
    widths = (input_count, *hidden, output_count)
    return _TRAINING_COPIES * sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))


def initialize_layers(key: Array, input_count: int, hidden: Sequence[int], output_count: int) -> Layers:
    """Return LeCun-normal hidden layers of the widths `hidden`, and an output layer of zeros.

    >>> layers = initialize_layers(jax.random.key(0), 3, [8], 2)
    >>> apply_layers(layers, jnp.ones(3)).tolist()
    [0.0, 0.0]
    """
    widths = (input_count, *hidden)
    layers = [
        (streams.sample_normal(layer_key, (fan_out, fan_in)) / max(fan_in, 1) ** 0.5, jnp.zeros(fan_out))
        for layer_key, (fan_in, fan_out) in zip(jax.random.split(key, len(hidden)), pairwise(widths), strict=True)
    ]
    return [*layers, (jnp.zeros((output_count, widths[-1])), jnp.zeros(output_count))]


def apply_layers(layers: Layers, inputs: Array, activation: Callable[[Array], Array] = jax.nn.relu) -> Array:
    """Return the outputs for a vector of `inputs`, or for each column of a matrix. The last layer is linear."""
    chex.assert_rank(inputs, {1, 2})
    chex.assert_axis_dimension(inputs, 0, layers[0][0].shape[1])
    activations = inputs
    for matrix, bias in layers:
        outputs = matrix @ activations + expand_like(bias, inputs[0])
        activations = activation(outputs)
    return outputs
