"""Random programs on integer-valued arrays, whose results do not depend on the order of any sum."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

# The sizes lie on both sides of each target's `max_register_elements` and `unroll_budget`.
SHAPES = [(), (3,), (2, 4), (17,), (4, 6), (1, 20), (50,), (7, 7), (5, 14), (2, 3, 4), (18, 13), (130,)]
CARRY_DTYPES = ["int32", "int32", "int32", "float32", "int8", "bool"]
RUN_COUNT = 37  # not a multiple of any lane count
MAX_DEPTH = 3


def cast(value, dtype):
    if value.dtype == dtype:
        return value
    value = value.astype("int32")
    if dtype == "bool":
        return value & 1 == 1
    return (value & 255).astype(dtype) if dtype == "float32" else value.astype(dtype)


def divide(dividend, divisor):
    """XLA simplifies `x / x` to 1, although its `0 / 0` is otherwise -1."""
    return jnp.where(divisor == 0, -1, lax.div(dividend, divisor))


class ProgramGenerator:
    """Traces random operations on the values that are in scope."""

    def __init__(self, seed, values, depth=0):
        self.random = random.Random(seed)
        self.values = list(values)
        self.depth = depth

    def draw_value(self):
        """Recent values are the most likely."""
        return self.values[-1 - int(self.random.expovariate(0.25)) % len(self.values)]

    def draw_array(self):
        return jnp.atleast_1d(self.draw_value())

    def draw_operand(self, shape, dtype="int32"):
        candidates = [value for value in self.values if value.shape == shape]
        if candidates and self.random.random() < 0.7:
            return cast(self.random.choice(candidates[-4:]), dtype)
        flat = self.draw_value().ravel()
        size = math.prod(shape)
        if flat.size < size:
            return cast(jnp.resize(flat, shape), dtype)
        start = self.random.randint(0, flat.size - size)
        return cast(flat[start : start + size].reshape(shape), dtype)

    def draw_index(self, size, shape=()):
        """Return indices, of which some are negative or out of range."""
        return self.draw_operand(shape) % (size + 4) - 2

    def draw_window(self, array):
        starts = [self.draw_index(size) for size in array.shape]
        return starts, tuple(self.random.choice([1, size, self.random.randint(1, size)]) for size in array.shape)

    def create_elementwise(self, value):
        operation = self.random.choice([jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.bitwise_xor, divide])
        other = self.draw_operand(self.random.choice([value.shape, value.shape, value.shape[-1:], ()]))
        return operation(cast(value, "int32"), jnp.broadcast_to(other, value.shape)) + self.random.randint(0, 3)

    def create_selection(self, value):
        condition = self.draw_operand(self.random.choice([value.shape, ()]), "bool")
        return jnp.where(condition, value, self.draw_operand(value.shape, value.dtype))

    def create_shift(self, array):
        return jnp.concatenate([array[1:], self.draw_operand(array[:1].shape, array.dtype)])

    def create_permutation(self, array):
        permutations = [jnp.flip, lambda x: x.T.reshape(x.shape), lambda x: jnp.roll(x, 2, -1)]
        return self.random.choice([*permutations, lambda x: jnp.roll(x, self.draw_index(5), 0)])(array)

    def create_slice_update(self, array):
        starts, shape = self.draw_window(array)
        return lax.dynamic_update_slice(array, self.draw_operand(shape, array.dtype), starts)

    def create_static_update(self, array):
        return array.at[self.random.randrange(len(array))].set(self.draw_operand(array.shape[1:], array.dtype))

    def create_scatter(self, array):
        indices = self.draw_index(len(array), self.random.choice([(), (3,), (17,)]))
        method = self.random.choice(["set", "max", "add"] if array.dtype.kind == "i" else ["set", "max"])
        updates = self.draw_operand(indices.shape + array.shape[1:], array.dtype)
        return getattr(array.at[indices], method)(updates, mode=self.random.choice(["drop", "clip"]))

    def create_cumulative_sum(self, array):
        axis = self.random.randrange(array.ndim)
        return lax.cumsum(cast(array, "int32"), axis, reverse=self.random.random() < 0.5)

    def create_update(self, value):
        """Return an array of the same shape and dtype that depends on `value`."""
        operations = [self.create_elementwise, self.create_elementwise, self.create_selection]
        if value.ndim:
            operations += [self.create_shift, self.create_permutation, self.create_cumulative_sum]
            operations += [self.create_slice_update, self.create_static_update, self.create_scatter]
        return cast(self.random.choice(operations)(value), value.dtype)

    def add_update(self):
        return [self.create_update(self.draw_value())]

    def add_padding(self):
        array = self.draw_array()
        interior = int(array.size < 30)
        widths = [(self.random.randint(-1, 2), 1, self.random.randint(0, interior)) for _ in array.shape]
        return [lax.pad(array, self.draw_operand((), array.dtype), widths)]

    def add_reduction(self):
        array = cast(self.draw_array(), "int32")
        operation = self.random.choice([jnp.sum, jnp.sum, jnp.max, jnp.argmin])
        return [operation(array, self.random.choice([None, *range(array.ndim)]))]

    def add_dot(self):
        dtype = self.random.choice(["int32", "float32"])
        left = cast(self.draw_array(), dtype)
        right = self.draw_operand((left.shape[-1], *self.random.choice([(), (2,), (5,), (19,)])), dtype)
        return [(left @ right).astype("int32")]

    def add_dynamic_slice(self):
        array = self.draw_array()
        return [lax.dynamic_slice(array, *self.draw_window(array))]

    def add_gather(self):
        array = self.draw_array()
        indices = self.draw_index(len(array), self.random.choice([(), (3,), (17,) if array.ndim == 1 else (2,)]))
        return [array.at[indices].get(mode=self.random.choice(["fill", "clip"]), fill_value=1)]

    def draw_carries(self):
        def draw_carry():
            if self.random.random() < 0.5:
                return self.draw_value()
            return self.draw_operand(self.random.choice(SHAPES), self.random.choice(CARRY_DTYPES))

        carries = [draw_carry() for _ in range(self.random.randint(1, 2))]
        return [*carries, self.draw_operand(carries[0].shape, carries[0].dtype)]  # the two can be swapped

    def create_body(self):
        """Return a function from carries and other arguments to the next carries and one more value."""
        seed = self.random.random()

        def run_body(carries, *arguments):
            inner = ProgramGenerator(seed, [*self.values, *arguments, *carries], self.depth + 1)
            inner.add_operations(inner.random.randint(0, 3))
            updates = []
            for carry in carries:
                update = inner.draw_operand(carry.shape, carry.dtype) if inner.random.random() < 0.35 else carry
                for _ in range(inner.random.choice([0, 1, 1, 2])):
                    update = inner.create_update(update)
                    inner.values.append(update)
                updates.append(update)
            if inner.random.random() < 0.3:
                updates = [updates[-1], *updates[1:-1], updates[0]]
            return updates, inner.random.choice([inner.draw_value(), *carries])

        return run_body

    def add_scan(self):
        length = self.random.choice([1, 2, 3, 5])
        sequence = self.draw_operand((length, *self.random.choice([(), (3,), (17,)])))
        options = {"reverse": self.random.random() < 0.3, "unroll": self.random.choice([1, 1, 2])}
        carries, stacked = lax.scan(self.create_body(), self.draw_carries(), sequence, **options)
        return [stacked, *carries] if stacked.size < 400 else carries

    def add_while(self):
        trip_count = self.draw_operand(()) % 5
        exits_early = self.random.random() < 0.4
        run_body = self.create_body()

        def should_continue(state):
            counter, carries = state
            return (counter < trip_count) & (cast(carries[0], "int32").sum() % 4 != 0 if exits_early else True)

        def iterate(state):
            counter, carries = state
            return counter + 1, run_body(carries, counter)[0]

        counter, carries = lax.while_loop(should_continue, iterate, (jnp.int32(0), self.draw_carries()))
        return [counter, *carries]

    def add_switch(self):
        bodies = [self.create_body() for _ in range(self.random.randint(1, 2))]
        branches = [lambda carries, body=body: body(carries)[0] for body in bodies]
        branches.insert(self.random.randint(0, 1), lambda carries: carries)
        return lax.switch(self.draw_operand(()) % len(branches), branches, self.draw_carries())

    def add_vmap(self):
        run_body = self.create_body()
        shape = self.random.choice([(), (3,), (17,)])
        rows = [self.draw_operand((3, *shape)) for _ in range(2)]
        return jax.vmap(lambda carries: run_body(carries)[0])(rows)

    def add_control_flow(self):
        return self.random.choice([self.add_scan, self.add_while, self.add_while, self.add_switch, self.add_vmap])()

    def add_operations(self, count):
        operations = [self.add_update] * 3
        operations += [self.add_padding, self.add_reduction, self.add_dot, self.add_dynamic_slice, self.add_gather]
        for _ in range(count):
            is_nested = self.depth < MAX_DEPTH and self.random.random() < 0.3
            self.values += self.add_control_flow() if is_nested else self.random.choice(operations)()


def generate_program(seed):
    """Return a function of one run, its shared arguments and its per-run arguments."""
    generator = np.random.default_rng(seed)

    def draw_arguments(*leading_shape):
        shapes = [SHAPES[index] for index in generator.choice(len(SHAPES), 2)]
        return [generator.integers(-99, 99, (*leading_shape, *shape), np.int32) for shape in [*shapes, ()]]

    shared = draw_arguments()
    per_run = draw_arguments(RUN_COUNT)
    table = draw_arguments()[0]

    def run_program(*arguments):
        program = ProgramGenerator(seed, [jnp.asarray(table), *arguments])
        program.random.shuffle(program.values)
        program.add_operations(1)
        program.values += program.add_control_flow()
        program.add_operations(1)
        results = program.values[len(arguments) + 1 :]
        return [value for value in results[:-1] if program.random.random() < 0.7] + results[-1:]

    jaxpr = jax.make_jaxpr(run_program)(*shared, *(argument[0] for argument in per_run))
    return lambda shared, per_run: jaxpr_as_fun(jaxpr)(*shared, *per_run), shared, per_run
