"""What a kernel guarantees where XLA's result is unspecified, or differs by design."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxinv.kernel import gpu
from jaxinv.kernel.buffers import MemoryAccess, walk_instructions
from jaxinv.kernel.frontend import lower_program, trace_program
from tests.kernel.differential import assert_trees_match, run_kernel, run_on_all_targets


def assert_targets_agree(function, per_run):
    """Return the outputs, whose bits include those of NaN."""
    outputs = run_on_all_targets(function, None, per_run)
    bits = jax.tree.map(lambda leaf: leaf.view(f"u{leaf.itemsize}"), outputs)
    assert_trees_match(bits, dict.fromkeys(bits, bits["1 lanes"]))
    return outputs["1 lanes"]


def test_sums_round_in_row_major_order_on_every_target():
    def compute_sums(_, matrix):
        return [matrix.sum(), matrix.sum(0), matrix.sum(1), jnp.cumsum(matrix[0]), matrix @ matrix[0]]

    matrices = np.random.default_rng(0).normal(size=(5, 18, 13)).astype(np.float32)
    partial_sums = [matrices.reshape(5, -1).cumsum(1), matrices.cumsum(1), matrices.cumsum(2)]
    expected = [partial_sums[0][:, -1], partial_sums[1][:, -1], partial_sums[2][..., -1], partial_sums[2][:, 0]]
    assert_trees_match(assert_targets_agree(compute_sums, matrices)[:4], expected)


def test_square_has_same_bits_whether_or_not_exponent_is_constant():
    bases = np.random.default_rng(0).uniform(0.5, 4, 2000).astype(np.float32)
    per_run = bases, np.full_like(bases, 2)
    powers = run_kernel(lambda _, operands: [operands[0] ** 2.0, operands[0] ** operands[1]], None, per_run)
    assert_trees_match(powers, [bases * bases] * 2)


def compute_with_subnormals(_, operands):
    left, right = operands
    constant = np.float32(1e-40)
    return {
        "product": left * right,
        "sum": left + right,
        "others": [left, -left, jnp.sign(left), jnp.ceil(left), jnp.minimum(left, right), jnp.maximum(left, 0)],
        "comparisons": [left < right, left == 0, left.astype(bool), lax.bitcast_convert_type(left, "int32")],
        "constants": [left + constant, left < constant, jnp.maximum(left, constant), lax.mul(constant, 2.0**40)],
    }


@pytest.mark.parametrize("has_float64", [False, True])
def test_subnormals_are_flushed_unless_kernel_has_float64(has_float64):
    values = np.array([0, -0.0, 1e-45, -1e-40, 1e-40, 1.2e-38, -1.3e-38, 1e-20, -1, 1e30, np.nan], np.float32)
    left, right = (grid.ravel() for grid in np.meshgrid(values, values))

    def flush(array):
        return array if has_float64 else np.where(abs(array) < np.finfo("float32").tiny, np.copysign(0, array), array)

    def compute_outputs(_, operands):
        with jax.enable_x64(False):
            return compute_with_subnormals(None, operands[:2])

    with jax.enable_x64(has_float64):
        outputs = assert_targets_agree(compute_outputs, [left, right, left.astype(float)])
    with np.errstate(all="ignore"):
        expected = [flush(flush(left) * flush(right)), flush(flush(left) + flush(right))]
    assert_trees_match([outputs["product"], outputs["sum"]], expected)


def test_int64_index_is_not_truncated(float64):
    def read_element(table, index):
        return lax.gather(table, index, lax.GatherDimensionNumbers((), (0,), (0,)), (1,), mode="fill", fill_value=-1)

    elements = run_kernel(read_element, np.array([1, 2, 3]), np.array([[1], [2**32 + 1], [-(2**63)]]))
    assert elements.tolist() == [2, -1, -1]


def test_loop_does_not_run_for_runs_that_skip_it():
    """Each of these loops would take 2**64 iterations for a negative start."""

    def count_down(start):
        return lax.while_loop(lambda state: state[0] != 0, lambda state: (state[0] - 1, state[1] + 2), (start, 0))[1]

    def compute_counts(shared_start, start):
        return [
            lax.cond(start >= 0, lambda: count_down(start), lambda: -1),
            lax.cond(start > 9, lambda: count_down(shared_start), lambda: -1),
            lax.fori_loop(0, start, lambda step, total: total + count_down(start - step - 1), 0),
        ]

    with jax.enable_x64():
        outputs = run_kernel(compute_counts, -1, np.array([3, -1, 0, 1]))
    assert [output.tolist() for output in outputs] == [[6, -1, 0, 2], [-1] * 4, [6, 0, 0, 0]]


def test_scratch_buffers_of_different_item_sizes_do_not_overlap():
    """GPU threads do not advance in lockstep, so such buffers would be a data race between runs."""

    def accumulate_in_turn(_, values):
        for dtype in "int32", "int8", "int32", "int8":
            values = lax.cumsum(values.astype(dtype))
        return values

    program = trace_program(accumulate_in_turn, None, np.ones((1, 100), np.int32))
    instructions = walk_instructions(lower_program(program, gpu.LOWERING_OPTIONS).procedure.instructions)
    buffers = {each.buffer for each in instructions if isinstance(each, MemoryAccess) and each.buffer.source is None}
    assert len(buffers) == 4
    for first, second in itertools.permutations(buffers, 2):
        if first.dtype.itemsize != second.dtype.itemsize:
            assert not 0 <= second.scratch_offset - first.scratch_offset < first.size * first.dtype.itemsize


@pytest.mark.skipif(not hasattr(lax, "log2"), reason="this version of JAX computes log(x) / log(2)")
def test_log2_is_exact_for_powers_of_two():
    exponents = np.arange(-126, 128, dtype=np.float32)
    assert_trees_match(run_kernel(lambda _, value: jnp.log2(value), None, 2**exponents), exponents)
