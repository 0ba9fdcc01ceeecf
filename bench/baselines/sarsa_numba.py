"""The learners' speed baseline: Sarsa(lambda) on scenario P1, hand-optimised in Numba.

A normalised Gaussian grid of 5 x 9 x 5 x 7 = 1,575 weights, 101 order levels, a replacing
trace, 10% random orders, float32, one thread per core.
"""

import numba
import numpy as np

DEMAND_CENTRES = 5
STOCK_CENTRES = 9
PIPELINE_CENTRES = 5
ORDER_CENTRES = 7
STATE_FEATURES = DEMAND_CENTRES * STOCK_CENTRES * PIPELINE_CENTRES
ORDER_LEVELS = 101
ORDER_STEP = 2.0
PERIODS = 60
WARMUP = 12
EXPLORATION = 0.1
HALF_AT_MIDPOINT = 4 * np.log(2)
f32 = np.float32


@numba.njit(fastmath=True, inline="always")
def fill_basis(value, low, high, out):
    """Write to `out` the normalised Gaussian basis of `value`, with centres evenly spaced from `low` to `high`."""
    position = (min(max(value, low), high) - low) / (high - low) * (len(out) - 1)
    total = f32(0)
    for i in range(len(out)):
        out[i] = np.exp(f32(-HALF_AT_MIDPOINT * (position - i) ** 2))
        total += out[i]
    for i in range(len(out)):
        out[i] /= total


@numba.njit(fastmath=True, inline="always")
def fill_features(demand, stock, pipeline, demand_basis, stock_basis, pipeline_basis, out):
    """Write to `out` the outer product of the three state bases. The `*_basis` arguments are scratch buffers."""
    fill_basis(demand, 0.0, 160.0, demand_basis)
    fill_basis(stock, -200.0, 400.0, stock_basis)
    fill_basis(pipeline, 0.0, 200.0, pipeline_basis)
    feature_index = 0
    for i in range(DEMAND_CENTRES):
        for j in range(STOCK_CENTRES):
            for k in range(PIPELINE_CENTRES):
                out[feature_index] = demand_basis[i] * stock_basis[j] * pipeline_basis[k]
                feature_index += 1


@numba.njit(fastmath=True, parallel=True)
def simulate_runs(learning_rate, trace_decay, normals, uniforms):
    """Return each run's cash cost after the warm-up."""
    order_basis = np.zeros((ORDER_LEVELS, ORDER_CENTRES), f32)
    for level in range(ORDER_LEVELS):
        fill_basis(level * ORDER_STEP, 0.0, 200.0, order_basis[level])
    order_basis_transposed = order_basis.T.copy()
    total_costs = np.zeros(len(learning_rate))
    for run in numba.prange(len(learning_rate)):
        weights = np.zeros((ORDER_CENTRES, STATE_FEATURES), f32)
        trace = np.zeros((ORDER_CENTRES, STATE_FEATURES), f32)
        features = np.zeros(STATE_FEATURES, f32)
        next_features = np.zeros(STATE_FEATURES, f32)
        demand_basis = np.zeros(DEMAND_CENTRES, f32)
        stock_basis = np.zeros(STOCK_CENTRES, f32)
        pipeline_basis = np.zeros(PIPELINE_CENTRES, f32)
        next_q = np.zeros(ORDER_LEVELS, f32)
        demand = 50.0
        shock = 10.0
        variance = 400.0
        stock = 10.0
        pipeline = 0.0
        level = 0
        decay = trace_decay[run]
        fill_features(demand, stock, pipeline, demand_basis, stock_basis, pipeline_basis, features)
        for period in range(PERIODS):
            order = level * ORDER_STEP
            variance = 70 + 0.1 * shock * shock + 0.8 * variance
            shock = normals[run, period] * np.sqrt(variance)
            demand = max(0.0, np.rint(2 + 0.8 * demand + shock))
            stock += pipeline - demand
            pipeline = order
            cost = 100 * (order > 0) + 100 * order + max(stock, 0.0) + 200 * max(-stock, 0.0)
            if period >= WARMUP:
                total_costs[run] += cost

            fill_features(demand, stock, pipeline, demand_basis, stock_basis, pipeline_basis, next_features)
            next_q[:] = 0
            q = f32(0)
            for j in range(ORDER_CENTRES):
                current_sum = f32(0)
                next_sum = f32(0)
                for feature_index in range(STATE_FEATURES):
                    current_sum += weights[j, feature_index] * features[feature_index]
                    next_sum += weights[j, feature_index] * next_features[feature_index]
                q += current_sum * order_basis[level, j]
                for i in range(ORDER_LEVELS):
                    next_q[i] += next_sum * order_basis_transposed[j, i]
            draw = uniforms[run, period]
            is_exploring = draw < EXPLORATION
            next_level = int(draw / EXPLORATION * ORDER_LEVELS) if is_exploring else np.argmin(next_q)

            step = f32(learning_rate[run] * (cost + next_q[next_level] - q))
            for j in range(ORDER_CENTRES):
                order_activation = order_basis[level, j]
                for feature_index in range(STATE_FEATURES):
                    eligibility = max(decay * trace[j, feature_index], order_activation * features[feature_index])
                    trace[j, feature_index] = eligibility
                    weights[j, feature_index] += step * eligibility
            features[:] = next_features
            level = next_level
    return total_costs


def make_job(run_count):
    """Return a job that simulates `run_count` runs. Its random numbers are drawn beforehand, untimed."""
    rng = np.random.default_rng(0)
    half = np.full(run_count, 0.5, f32)
    inputs = half, half, rng.normal(size=(run_count, PERIODS)).astype(f32), rng.random((run_count, PERIODS), f32)
    return lambda: simulate_runs(*inputs)
