"""The cases of the differential test. Each function returns the named outputs of one kernel."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import primitives

from jaxinv.kernel.table_search import search_table

RUN_COUNT = 37  # not a multiple of any lane count
SMALL_SHAPE = (2, 3)  # unrolled into registers
LARGE_SHAPE = (5, 14)  # looped over on every target
INTEGER_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


class Case(NamedTuple):
    function: Callable  # of the shared arguments, and those of one run
    create_arguments: Callable  # returns the shared and the per-run arguments
    ulp_tolerance: int = 0
    enable_x64: bool = False
    is_variant: bool = False  # it differs from another case only in a dtype or a shape, and runs with the slow tests


def list_edge_values(dtype):
    """Subnormal numbers are left out: XLA flushes them on a CPU, and a kernel with any float64 does not."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        magnitudes = [0, 0.5, np.nextafter(dtype.type(0.5), dtype.type(0)), 1, 1.5, 2.5, 7, 128, 255.5, 65536]
        magnitudes += [2**23 + 1, 2**31, 2**32, 2**52 + 1, 2**63, 2**64, np.inf]
        return np.array([np.nan, *map(float, magnitudes), *(-float(value) for value in magnitudes)], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1, 100, limits.max - 1, limits.max]
    values += [limits.min, limits.min + 1, -1, -2, -7] if limits.min else [limits.max // 2, limits.max // 2 + 1]
    return np.array(values, dtype)


def create_edge_pairs(dtype):
    """Return every pair of edge values, one for each run."""
    return None, [grid.ravel() for grid in np.meshgrid(*[list_edge_values(dtype)] * 2)]


def draw_arguments(draw_array):
    """Return one shared array, and two per-run arrays."""
    generator = np.random.default_rng(0)
    return draw_array(generator, ()), [draw_array(generator, (RUN_COUNT,)) for _ in range(2)]


def draw_integers(shape, dtype):
    """Sums of small integers are exact in any order, and with or without fused multiply-adds."""
    return draw_arguments(lambda generator, runs: generator.integers(-9, 10, runs + shape).astype(dtype))


def draw_edge_values(shape, dtype):
    return draw_arguments(lambda generator, runs: generator.choice(list_edge_values(dtype), runs + shape))


def apply_lax_functions(names, *operands):
    """Functions that the installed version of JAX lacks are skipped."""
    return {name: getattr(lax, name)(*operands) for name in names.split() if hasattr(lax, name)}


def compute_exact_elementwise(_, operands):
    left, right = operands
    kind = left.dtype.kind
    outputs = apply_lax_functions("eq ne lt le gt ge min max", left, right)
    outputs["total order"] = [lax.lt_to_p.bind(left, right), lax.le_to_p.bind(left, right)]
    outputs["select"] = lax.select(left < right, left, right)
    outputs["select_n"] = lax.select_n((left < right).astype("int32") + (left <= right), left, right, left)
    for dtype in ["bool", "float32", "float64", *INTEGER_DTYPES]:
        if jax.dtypes.canonicalize_dtype(dtype) == dtype:
            outputs[f"convert to {dtype}"] = lax.convert_element_type(left, dtype)
    if kind != "f":
        outputs |= apply_lax_functions("bitwise_and bitwise_or bitwise_xor", left, right)
        outputs["not"] = ~left
    if kind in "iu":
        outputs |= apply_lax_functions("shift_left shift_right_logical shift_right_arithmetic", left, right)
        outputs["power"] = left**5
    if kind != "b":
        outputs |= apply_lax_functions("add sub mul div rem", left, right)
        outputs |= apply_lax_functions("neg sign square one_minus_square" + " abs" * (kind != "u"), left)
        outputs["clamp"] = lax.clamp(right, left, left.dtype.type(7))
        outputs["searchsorted"] = [jnp.searchsorted(left[None], right, side) for side in ("left", "right")]
        # A NaN's payload is unspecified.
        number = jnp.where(left == left, left, 0)
        outputs["bitcast"] = lax.bitcast_convert_type(number, f"u{left.dtype.itemsize}")
    if kind in "iu" and left.dtype.itemsize >= 4:
        exponent_bit = left.dtype.type(1 << 8 * left.dtype.itemsize - 4)  # set, so that the float is not subnormal
        outputs["bitcast to float"] = lax.bitcast_convert_type(left | exponent_bit, f"f{left.dtype.itemsize}")
    if kind == "f":
        outputs |= apply_lax_functions("floor ceil sqrt is_finite", left)
        outputs["round"] = [lax.round(left, method) for method in lax.RoundingMethod]
        outputs["integer_pow"] = [lax.integer_pow(left, exponent) for exponent in (0, 1, 2, 3, 4, -1)]
        outputs["nextafter"] = lax.nextafter(jnp.where(left == 0, 1, left), right)
    return outputs


def compute_with_constants(_, operands):
    """The graph folds constants and identities, and the CPU has a shorter minimum for a constant bound."""
    value = operands[0]
    names = "min max lt add mul" + " div rem shift_left shift_right_arithmetic" * (value.dtype.kind != "f")
    constants = [0, -0.0, 1, np.inf, -np.inf, np.nan] if value.dtype.kind == "f" else [0, 1, -1, 32, -(2**31)]
    outputs = {}
    for constant in map(value.dtype.type, constants):
        # XLA simplifies `x + 0` to `x`, which is wrong for -0. A kernel ignores the barrier.
        operand = lax.optimization_barrier(constant)
        pairs = (value, operand), (operand, value), (value.dtype.type(-7), operand)
        outputs[str(constant)] = [apply_lax_functions(names, *pair) for pair in pairs]
    return outputs


def compute_approximate_elementwise(_, operands):
    """test_math_functions.py checks the accuracy. This checks that each rule computes the right function."""
    left, right = operands
    unary = "cos erf erf_inv erfc exp exp2 expm1 lgamma log log1p log2 logistic rsqrt sin sinpi tan tanh"
    outputs = apply_lax_functions(unary, left) | apply_lax_functions("fma fmuladd", left, right, left)
    outputs["pow"] = [left**right, left**2.0, lax.pow(left, right.astype("int32") % 4)]
    outputs["polyval"] = jnp.polyval(jnp.arange(1.0, 4.0), jnp.nan_to_num(left, posinf=0, neginf=0))
    outputs["ndtr"] = jax.scipy.special.ndtr(left)
    return outputs


def create_function_arguments(dtype):
    values = np.array([np.nan, -np.inf, -3, -2.3, -1, -0.4, -0.0, 0, 0.01, 0.7, 1, 2, 3.7, 11, np.inf], dtype)
    return None, [grid.ravel() for grid in np.meshgrid(values, values)]


def compute_views(shared, operands):
    left, right = operands
    rows, columns = left.shape
    fill = right[0, 0]
    table = np.arange(left.size).reshape(left.shape).astype(left.dtype)
    return {
        "arguments": [shared, left, table, jnp.copy(left), jax.device_put(left), checkpoint_name(left, "left")],
        "barriers": [lax.optimization_barrier((left, shared)), lax.stop_gradient(left)],
        "broadcast": [lax.broadcast_in_dim(left[:, :1], (rows, 2, 4), (0, 2)), jnp.maximum(left, shared[:1])],
        "concatenate": [jnp.concatenate([left, table[:, :1], shared], 1), jnp.concatenate([left[:1], right])[::-1]],
        "iota": [lax.broadcasted_iota("int8", left.shape, 1), lax.broadcasted_iota("float32", left.shape, 0)],
        "pad": [lax.pad(left, fill, [(1, 2, 0), (0, 1, 2)]), lax.pad(shared, fill, [(-1, 0, 1), (2, -2, 0)])],
        "reshape": [left.reshape(columns, 1, rows), lax.reshape(left, (left.size,), (1, 0)), left.T.reshape(rows, -1)],
        "rev": [left[::-1], lax.rev(jnp.maximum(left, right), (0, 1))],
        "slice": [left[1:, ::2], lax.slice(shared, (0, 1), left.shape, (2, 3)), left[-1], left[:1].squeeze(0)],
        "split": [lax.split(left, (1, 0, columns - 1), 1), jnp.unstack(left)],
        "stack": [jnp.stack([left, shared, right], axis) for axis in (0, 2)],
        "tile": jnp.tile(left, (2, 1, 2)),
        "transpose": jnp.stack([left, right]).transpose(2, 0, 1),
    }


def clear_zero_signs(outputs):
    """In XLA, the sign of a reduction that is zero depends on the order of its terms."""
    return jax.tree.map(lambda output: jnp.where(output == 0, output.dtype.type(0), output), outputs)


def compute_sums(shared, operands):
    left, right = operands
    factors = jnp.where(left > 5, 2, jnp.where(left < -5, -1, 1).astype(left.dtype))
    stacked = jnp.stack([left, right, shared])
    outputs = {
        "sum": [lax.reduce_sum(stacked, axes) for axes in [(), (0,), (2,), (0, 2), (0, 1, 2)]],
        "prod": [lax.reduce_prod(factors, (0, 1)), lax.cumprod(factors, 1)],
        "cumsum": [lax.cumsum(left, 0), lax.cumsum(left * shared, 1, reverse=True)],
        "dot": [left @ shared.T, left.T @ right, left[0] @ right[1], jnp.einsum("ij,kl->jl", left, right)],
        "batched dot": jnp.einsum("bij,jb->ib", stacked, right.T[:, :1] * shared[0, :3]),
        "widening dot": lax.dot(left.astype("int8"), shared.T.astype("int8"), preferred_element_type="int32"),
        "boolean dot": (left > 3) @ (right > 3).T,
        "reduce": lax.reduce((left, right), (left.dtype.type(0),) * 2, lambda x, y: (x[0] + y[0], x[1] + y[1]), (1,)),
        "window sum": lax.reduce_window(left, left.dtype.type(0), lax.add, (2, 2), (1, 2), "SAME", (1, 1), (1, 2)),
    }
    if left.dtype.kind == "f":
        images = stacked.reshape(1, 3, *left.shape).transpose(0, 2, 3, 1)
        weights = jnp.resize(right, (2, 2, 3, 2))
        axes = "NHWC", "HWIO", "NCHW"
        outputs["convolve"] = [jnp.convolve(left.ravel(), shared[0], mode) for mode in ("full", "same", "valid")]
        outputs["grouped convolution"] = jax.vmap(jnp.convolve)(left, right[:, :2])
        outputs["convolution"] = lax.conv_general_dilated(
            images, weights, (1, 2), [(1, 0), (-1, 2)], (2, 1), (1, 2), axes
        )
    return clear_zero_signs(outputs)


def compute_extrema(shared, operands):
    left, right = operands
    merged = jnp.where(left > right, shared, left)
    outputs = {
        name: [getattr(jnp, name)(merged, axis) for axis in (None, 0, 1)] for name in ("min", "max", "argmin", "argmax")
    }
    if left.dtype.kind != "b":
        outputs["cumulative"] = [lax.cummax(merged, 1), lax.cummin(merged, 0, reverse=True)]
    if left.dtype.kind == "f":
        for operation, identity in (lax.min, np.inf), (lax.max, -np.inf):
            outputs[f"window {identity}"] = lax.reduce_window(merged, identity, operation, (1, 2), (1, 1), "SAME")
    else:
        outputs |= apply_lax_functions("reduce_and reduce_or reduce_xor", merged, (1,))
    return clear_zero_signs(outputs)


def create_indexing_arguments(shape, index_dtype):
    shared, per_run = draw_integers(shape, "float32")
    # With mode="fill", JAX truncates indices to int32 before it checks their bounds.
    limits = np.iinfo("int32" if index_dtype == "int64" else index_dtype)
    candidates = [*range(-15, 16), *[0, 1] * 8, limits.min, limits.max, limits.max // 2 + 1]
    candidates = np.array([index for index in candidates if index >= limits.min], index_dtype)
    shared_indices, (indices, _) = draw_arguments(lambda generator, runs: generator.choice(candidates, (*runs, 20, 2)))
    return (shared, shared_indices), (*per_run, indices)


def compute_gathers(shared, operands):
    table, shared_indices = shared
    left, right, indices = operands
    rows, columns = indices.T
    constant = np.arange(left.size, dtype="float32").reshape(left.shape)
    sources = {"shared": table, "argument": left, "computed": left + right, "constant": constant}
    window = lax.GatherDimensionNumbers(offset_dims=(0, 2), collapsed_slice_dims=(), start_index_map=(1, 0))
    outputs = {}
    for name, source in sources.items():
        outputs[name] = [
            lax.dynamic_slice(source, indices[0], (1, 2)),
            lax.dynamic_slice(source, shared_indices[0], (2, left.shape[1] - 1), allow_negative_indices=False),
            *(lax.gather(source, indices[:3], window, (1, 2), mode=mode) for mode in ("clip", "fill")),
        ]
    for mode in "clip", "fill":
        outputs[mode] = [
            left.at[rows, columns].get(mode=mode),
            left.astype("int8").at[:, shared_indices[:3, 0]].get(mode=mode),
            (left > 0).at[rows[0]].get(mode=mode),
            jnp.take_along_axis(right, indices[: len(right)], 1, mode=mode),
        ]
    outputs["fill value"] = [left.at[rows[:2]].get(mode="fill", fill_value=value) for value in (-0.0, 7)]
    outputs["promise_in_bounds"] = left.at[rows % len(left)].get(mode="promise_in_bounds")
    return outputs


def compute_scatters(shared, operands):
    """With duplicate indices, XLA on a CPU also applies the updates in order."""
    table, shared_indices = shared
    left, right, indices = operands
    rows, columns = indices.T
    updates = jnp.resize(right, 20)
    window = lax.ScatterDimensionNumbers((0, 2), (), (1, 0))
    outputs = {
        method: getattr(left.at[rows, columns], method)(jnp.sign(updates) * 2 + 1)
        for method in ("set", "add", "subtract", "multiply", "min", "max")
    }
    for mode in "clip", "drop":
        outputs[mode] = [
            table.at[rows[:2]].set(right[:2], mode=mode),
            left.at[:, shared_indices[0, 0]].add(1, mode=mode),
            lax.scatter_add(left, indices[:3], updates[:6].reshape(1, 3, 2), window, mode=mode),
        ]
    outputs["apply"] = left.at[rows[0]].apply(jnp.square)
    outputs["batched"] = jax.vmap(lambda row, column: (row > 0).at[column].set(True))(left, columns[: len(left)])
    outputs["update slice"] = [
        lax.dynamic_update_slice(left, right[:1, :2], indices[0]),
        lax.dynamic_update_slice(table, right[:, 1:], shared_indices[0], allow_negative_indices=False),
        lax.dynamic_update_slice(left, right, indices[0]),
    ]
    return outputs


def compute_empty_arrays(shared, operands):
    left, right = operands
    empty = left[:0]
    index = right[0, 0].astype("int32")
    no_indices = empty[:, 0].astype("int32")
    return {
        "views": [empty, empty.T.reshape(3, 0), empty[::-1], jnp.tile(empty, 2), jnp.empty((0, 3)), empty + shared[:1]],
        "concatenate": lax.concatenate([empty, left, empty, shared, empty], 0),
        "pad": [lax.pad(empty, right[0, 0], [(2, width, 1), (0, 0, 0)]) for width in (0, 40)],
        "reductions": [empty.sum(0), empty.sum(1), empty.prod(), empty.max(0, initial=-np.inf), (empty > 0).all()],
        "cumsum": [lax.cumsum(empty, 0), lax.cumsum(empty, 1)],
        "dot": [empty.T @ empty, empty @ left.T],
        "slices": [lax.dynamic_slice(left, (index, index), (0, 2)), lax.dynamic_update_slice(left, empty, (index, 0))],
        "gather": [left[no_indices], empty.T[index]],
        "scatter": [left.at[no_indices].set(1), empty.T.at[index].add(1)],
        "scan": [
            lax.scan(lambda carry, row: (carry + row, carry), left[0], empty),
            lax.scan(lambda carry, row: (carry + 1, carry), empty, left),
        ],
        "while": lax.while_loop(lambda state: state[0] < index, lambda state: (state[0] + 1, -state[1]), (0, empty)),
        "cond": lax.cond(index > 0, lambda: empty, lambda: right[:0]),
        "random": random.bits(random.key(index), (0, 2)),
    }


@jax.custom_vjp
def double_with_custom_gradient(value):
    return 2 * value


double_with_custom_gradient.defvjp(lambda value: (2 * value, None), lambda _, cotangent: (3 * cotangent,))


def compute_control_flow(shared, operands):
    left, right = operands
    count = right[0, 0].astype("int32")

    def run_step(carry, rows):
        return jnp.roll(carry, 1, 1) + rows[0] - rows[1], (carry[0], carry.sum())

    def count_up(limit, value):
        return lax.while_loop(lambda state: state[0] < limit, lambda state: (state[0] + 1, state[1] + 2), (0, value))

    def compute_loss(value):
        hidden = jax.checkpoint(lambda inner: jax.nn.relu(inner) * inner)(value)
        residual = lax.cond(count > 0, lambda: value[0, 0], lambda: value[0, count] ** 2)
        return (double_with_custom_gradient(hidden) + value * value).sum() + residual

    call_parameters = primitives.closed_call_p.get_bind_params({"call_jaxpr": jax.make_jaxpr(jnp.negative)(left)})
    captured = right + shared  # each iteration updates a copy of it
    scan = partial(lax.scan, run_step, left, (right, shared))
    branches = [lambda value: value + shared, lambda value: value, lambda value: right.at[count].set(1)]
    return {
        "scan": [scan(), scan(reverse=True, unroll=2), scan(unroll=True)],
        "swap": lax.fori_loop(0, count, lambda _, pair: (pair[1], pair[0].at[0].add(pair[1][1])), (left, shared)),
        "captured": lax.fori_loop(0, count, lambda step, total: total + captured.at[step].add(1), left),
        "while": [count_up(count, left), count_up(shared[0, 0], right), jax.vmap(count_up)(right[:, 0], left)],
        "cond": [lax.cond(count > 0, *branches[:2], left), lax.cond(shared[0, 0] > 0, *branches[1:], left)],
        "switch": lax.switch(count, branches, left),
        "platform": lax.platform_dependent(left, tpu=jnp.negative, default=jnp.abs),
        "call": primitives.closed_call_p.bind(left, **call_parameters),
        "gradient": [compute_loss(left), jax.grad(compute_loss)(left) + 1],
    }


def create_key_arguments(seed_dtype):
    seeds = list_edge_values(seed_dtype)
    return random.key(1), (seeds, random.split(random.key(2), (len(seeds), 3)))


def compute_random_bits(shared_key, operands):
    seed, keys = operands
    key = random.key(seed)
    index = seed.astype("int32")
    widths = [8, 16, 32, 64][: 3 + jax.config.jax_enable_x64]
    return {
        "seed": [key, random.key(seed.astype("int8")), random.key(seed.astype("uint32")), random.clone(shared_key)],
        "split": [random.split(key), random.split(shared_key, LARGE_SHAPE), jax.vmap(random.split)(keys)],
        "fold_in": [random.fold_in(shared_key, seed), jax.vmap(random.fold_in, (0, None))(keys, 7)],
        "bits": [random.bits(key, (2,), f"uint{width}") for width in widths],
        "large bits": jax.vmap(partial(random.bits, shape=LARGE_SHAPE))(keys),
        "raw key": random.split(random.PRNGKey(seed), 30),
        "indexing": [keys[index], keys.at[index[None]].get(mode="fill"), keys.at[index].set(key), keys == keys[1]],
        "carry": lax.fori_loop(0, index % 4, lambda _, carry: random.split(carry)[0], key),
        "uniform": random.uniform(key, (3,)),
        "search": search_table(np.arange(1, 129, dtype="uint32") * 2**25 - 1, random.bits(key, (2,), "uint32")),
        "randint": random.randint(key, (2,), -5, 1000),
    }


def compute_distributions(_, operands):
    key = operands[1][0]
    weights = jnp.array([0.1, 0.2, 0.3, 0.4])
    return {
        "normal": random.normal(key),
        "truncated_normal": random.truncated_normal(key, -1, 2),
        "choice": random.choice(key, 4, p=weights),
        "categorical": random.categorical(key, weights),
        "gamma": random.gamma(key, jnp.array([0.5, 3.0])),
        "poisson": random.poisson(key, jnp.array([3.0, 40.0])),
    }


def create_cases():
    cases = {}

    def add_cases(name, function, create_arguments, dtypes, variant_dtypes="", ulp_tolerance=0):
        for dtype in f"{dtypes} {variant_dtypes}".split():
            enable_x64 = "64" in dtype or (function is compute_exact_elementwise and dtype != "float32")
            arguments = partial(create_arguments, dtype)
            is_variant = dtype in variant_dtypes.split()
            cases[f"{name}-{dtype}"] = Case(function, arguments, ulp_tolerance, enable_x64, is_variant)

    elementwise_dtypes = "bool float32 float64 int32 uint8", "int8 int16 uint16 uint32 int64 uint64"
    add_cases("elementwise", compute_exact_elementwise, create_edge_pairs, *elementwise_dtypes)
    add_cases("constants", compute_with_constants, create_edge_pairs, "float32", "float64 int32")
    add_cases("functions", compute_approximate_elementwise, create_function_arguments, "float32", "float64", 32)
    add_cases("keys", compute_random_bits, create_key_arguments, "int32", "int64")
    add_cases("distributions", compute_distributions, create_key_arguments, "int32", "int64", 32)
    for name, function, create_arguments, small_dtypes, large_dtypes in [
        ("views", compute_views, draw_edge_values, ("float32", "bool"), ("float32", "bool")),
        ("sums", compute_sums, draw_integers, ("", "float32 int64"), ("float32", "int64")),
        ("extrema", compute_extrema, draw_edge_values, ("int8", "float32 bool"), ("float32", "bool uint64")),
        ("gathers", compute_gathers, create_indexing_arguments, ("int32", "int64"), ("uint8", "int32 int64")),
        ("scatters", compute_scatters, create_indexing_arguments, ("int32", "uint8"), ("", "int32 uint8 int64")),
        ("empty", compute_empty_arrays, draw_integers, ("float32", ""), ("", "float32")),
        ("control_flow", compute_control_flow, draw_integers, ("float32", ""), ("", "float32")),
    ]:
        add_cases(f"{name}-small", function, partial(create_arguments, SMALL_SHAPE), *small_dtypes)
        add_cases(f"{name}-large", function, partial(create_arguments, LARGE_SHAPE), *large_dtypes)
    return cases


CASES = create_cases()
