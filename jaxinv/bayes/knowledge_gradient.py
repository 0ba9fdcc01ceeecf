"""The knowledge gradient (Ryzhov, Valdez-Vivas and Powell), from a few MDP solves in place of K |X|.

The value of decision x in state s is the expectation, over outcomes k, of its cost plus the value of the next state
once k has been added to the counts:

    sum_k rho[s, k] (C(s, x, k) + gamma V(s'; alpha + e_k))

Those updated MDPs differ from the current one in state s alone. So their solutions all lie on one curve W(z): the
values of the MDP in which s is a terminal state of cost z. W is concave and piecewise linear, and its slope is the
discounted probability of reaching s. At a knot we solve for W and its slope; the tangent bounds W from above, and
the chord between two knots from below. Along either line, Bellman's equation in s is one linear equation for each
action. Knots are added until the two bounds meet.

Arrays over the updated MDPs are [group, outcome, ...], where a group is a set of actions that share their counts.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxinv.bayes.mdp import Mdp, MdpSolution, compute_discounted_visits, run_value_iteration

MAX_KNOTS = 256


class DecisionBounds(NamedTuple):
    """Each decision's value, less the current solution's `offset`, lies between `low` and `high`."""

    low: Array
    high: Array
    knot_count: Array
    converged: Array


class _CurvePoint(NamedTuple):
    """A point of W, or a direction along it, in each updated MDP.

    `q_excess` and `outcome_excess` are relative to z, so that they stay small however far z moves.
    """

    state_value: Float[Array, "group outcome"]  # z, less the current solution's `offset`
    q_excess: Float[Array, "group outcome action"]  # Q in s, under the updated counts
    outcome_excess: Float[Array, "group outcome action"]  # the cost and the next state's value, for that same outcome

    def solve_along(self, direction: "_CurvePoint") -> "_CurvePoint":
        """Return the point on the line in `direction` at which z equals the minimum Q."""
        distances = (self.q_excess / -direction.q_excess).min(-1)
        return jax.tree.map(lambda value, rate: value + _append_axes(distances, value) * rate, self, direction)

    @property
    def outcome_values(self) -> Array:
        """The cost plus the next state's value, less the current solution's `offset`."""
        return self.state_value[..., None] + self.outcome_excess


class _ValueCurve:
    """Builds the knots, tangents and chords of W in one state."""

    def __init__(self, mdp: Mdp, counts: Array, state: Array, offset: Array) -> None:
        self._mdp = mdp
        self._state = state
        self._offset = offset
        self._probabilities = mdp.probabilities[state]
        membership = jnp.eye(len(counts))  # [group, action]; with one group, it broadcasts over the actions
        self._update_rates = (membership / (counts.sum(1, keepdims=True) + 1))[:, None]
        self.weights = self._probabilities[..., None] * membership[:, None]  # of each MDP in each decision's value

    def build_knot(self, solution: MdpSolution) -> _CurvePoint:
        """Return the point of W that `solution` lies on."""
        state_value = solution.relative_values[self._state]
        outcome_values = self._mdp.compute_outcome_values(self._state, solution.relative_values)
        excess = outcome_values - state_value - (1 - self._mdp.discount) * solution.offset
        return self._build_point(state_value + (solution.offset - self._offset), excess)

    def build_tangent(self, visits: MdpSolution) -> _CurvePoint:
        """Return the slope of W: the discounted visits to s from each state, divided by those from s itself."""
        state_visits = visits.relative_values[self._state]
        slope_excess = (visits.relative_values - state_visits) / (state_visits + visits.offset)
        next_slopes = self._mdp.compute_next_values(self._state, slope_excess)
        return self._build_point(1, next_slopes + (self._mdp.discount - 1))

    def build_chord(self, left: _CurvePoint, right: _CurvePoint) -> _CurvePoint:
        """Return the slope between two knots: conservatively 0 if `right` is missing, or the discount if `left` is."""
        min_slope = self._build_point(1, -1.0)
        max_slope = self._build_point(1, self._mdp.discount - 1)
        width = right.state_value - left.state_value
        slope = jax.tree.map(lambda high, low: (high - low) / _append_axes(width, low), right, left)
        slope = jax.tree.map(jnp.clip, slope, min_slope, max_slope)
        fallback = _select_points(jnp.isfinite(left.state_value), min_slope, max_slope)
        return _select_points(jnp.isfinite(width) & (width > 0), slope, fallback)

    def _build_point(self, state_value: ArrayLike, outcome_excess: ArrayLike) -> _CurvePoint:
        """One more count moves Q toward that outcome's value, by the share 1 / (the total count + 1)."""
        excess = jnp.broadcast_to(outcome_excess, self._mdp.costs.shape[1:])
        current_q = (self._probabilities * excess).sum(1)
        updated_q = current_q[None, None] + self._update_rates * (excess.T - current_q[None])[None]
        state_values = jnp.full(updated_q.shape[:2], state_value, float)
        return _CurvePoint(state_values, updated_q, jnp.broadcast_to(excess.T, updated_q.shape))


class _KnotSearch(NamedTuple):
    """The state of the loop that adds knots."""

    left: _CurvePoint  # the nearest knot on each side of each updated MDP's solution, or infinity
    right: _CurvePoint
    upper_state_value: Array  # the minimum over the solutions on all tangents
    upper_outcome_values: Array
    bounds: DecisionBounds
    solution: MdpSolution  # at the newest knot
    visits: MdpSolution  # to s, at the newest knot
    cost_shift: Array  # in s, which gave the newest knot
    next_step: Array  # the distance in z to the next knot


def compute_decision_bounds(
    mdp: Mdp, counts: Float[Array, "group outcome"], state: Array, solution: MdpSolution, tolerance: float
) -> DecisionBounds:
    """Return bounds on the knowledge gradient's value of each decision.

    Args:
        mdp: The MDP of the posterior mean.
        counts: The Dirichlet counts of `state`.
        state: The index of the current state, s.
        solution: The solution of `mdp`.
        tolerance: The maximum error of either bound, unless rounding prevents it.
    """
    curve = _ValueCurve(mdp, counts, state, solution.offset)
    is_current_state = jnp.arange(len(solution.relative_values)) == state
    origin = curve.build_knot(solution)
    max_residual = abs(origin.q_excess.min(-1)).max()  # about the largest cost shift that an updated MDP equals

    def tighten_bounds(search: _KnotSearch) -> _KnotSearch:
        """Use the newest knot, and choose the next."""
        knot = curve.build_knot(search.solution)
        visit_tolerance = tolerance / 16 / (max_residual + abs(search.cost_shift))
        visits = compute_discounted_visits(
            mdp, search.solution.policy, state, search.visits.relative_values, visit_tolerance
        )
        upper = knot.solve_along(curve.build_tangent(visits))
        upper_state_value = jnp.minimum(search.upper_state_value, upper.state_value)
        upper_values = jnp.minimum(search.upper_outcome_values, upper.outcome_values)

        is_left = knot.q_excess.min(-1) >= 0
        left = _select_points(is_left & (knot.state_value > search.left.state_value), knot, search.left)
        right = _select_points(~is_left & (knot.state_value < search.right.state_value), knot, search.right)
        lower = _select_points(jnp.isfinite(left.state_value), left, right).solve_along(curve.build_chord(left, right))

        low, high = ((curve.weights * values).sum((0, 1)) for values in (lower.outcome_values, upper_values))
        rounding_error = 8 * jnp.finfo(high.dtype).eps * abs(high)  # which matters only for a decision of huge cost
        is_tight = (high - low - rounding_error).max() <= jnp.maximum(tolerance / 2, 2 * search.solution.rounding_error)
        converged = is_tight & search.solution.converged & visits.converged
        gaps = curve.weights * (upper_values - lower.outcome_values)
        next_knot = _choose_next_knot(gaps, left, right, upper_state_value, origin.state_value)
        return search._replace(
            left=left,
            right=right,
            upper_state_value=upper_state_value,
            upper_outcome_values=upper_values,
            bounds=DecisionBounds(low, high, search.bounds.knot_count + 1, converged),
            visits=visits,
            next_step=next_knot - knot.state_value[0, 0],
        )

    def add_knot(search: _KnotSearch) -> _KnotSearch:
        """A shift of the costs in s moves along W. The tangent gives its size, and a warm start for the solve."""
        shift_change = search.next_step / (search.visits.relative_values[state] + search.visits.offset)
        initial_values = search.solution.relative_values + shift_change * search.visits.relative_values
        cost_shift = search.cost_shift + shift_change
        shifted_solution = run_value_iteration(mdp, initial_values, tolerance / 8, cost_shift * is_current_state)
        return tighten_bounds(search._replace(solution=shifted_solution, cost_shift=cost_shift))

    def should_continue(search: _KnotSearch) -> Array:
        is_solvable = search.solution.converged & search.visits.converged
        return ~search.bounds.converged & is_solvable & (search.bounds.knot_count < MAX_KNOTS)

    infinite_point = jax.tree.map(lambda leaf: jnp.full_like(leaf, jnp.inf), origin)
    zero = jnp.zeros(())
    initial_search = _KnotSearch(
        left=infinite_point._replace(state_value=-infinite_point.state_value),
        right=infinite_point,
        upper_state_value=infinite_point.state_value,
        upper_outcome_values=infinite_point.outcome_values,
        bounds=DecisionBounds(zero, zero, jnp.int32(0), zero),
        solution=solution,
        visits=solution._replace(relative_values=jnp.zeros(len(is_current_state))),
        cost_shift=zero,
        next_step=zero,
    )
    return lax.while_loop(should_continue, add_knot, tighten_bounds(initial_search)).bounds


def _choose_next_knot(gaps: Array, left: _CurvePoint, right: _CurvePoint, estimates: Array, origin: Array) -> Array:
    """Return the estimate of z with the widest gap or, if it has no knot on one side, a z beyond all on that side."""
    widest = jnp.unravel_index(gaps.argmax(), gaps.shape)[:2]
    extrapolated = origin + 1.25 * (estimates - origin)
    is_missing = [jnp.isinf(left.state_value[widest]), jnp.isinf(right.state_value[widest])]
    return jnp.select(is_missing, [extrapolated.min(), extrapolated.max()], estimates[widest])


def _select_points(condition: Bool[Array, "group outcome"], on_true: _CurvePoint, on_false: _CurvePoint) -> _CurvePoint:
    return jax.tree.map(lambda true, false: jnp.where(_append_axes(condition, true), true, false), on_true, on_false)


def _append_axes(values: Array, reference: Array) -> Array:
    return values.reshape(values.shape + (1,) * (reference.ndim - values.ndim))
