"""The TD learners in float64 NumPy with explicit feature vectors, from the equations of Katanyukul, Chong and Duff."""

import itertools

import numpy as np


class RBFGrid:
    """Normalized Gaussians over (previous demand, stock, pipeline, decision)."""

    def __init__(self, counts, ranges, sharpness=1):
        self.low, self.high = np.array(ranges, float).T
        self.centres = np.array(list(itertools.product(*(np.linspace(0, 1, count) for count in counts))))
        self.half_widths = np.array([0.5 / (count - 1) if count > 1 else np.inf for count in counts]) / sharpness**0.5

    def features(self, *point):
        scaled = np.clip((np.array(point) - self.low) / (self.high - self.low), 0, 1)
        activations = 0.5 ** (((scaled - self.centres) / self.half_widths) ** 2).sum(1)
        return activations / activations.sum()


def compute_credit_back_gradient(weights, features, costs, discount, credit_back):
    """Return the sum in equation 5. features[-1] is the newest point, and costs[-1] led to it."""
    values = [weights @ point for point in features]
    gradient = 0
    td_error = 0
    for age in range(min(len(costs) - 1, credit_back) + 1):
        period = len(costs) - 1 - age
        td_error = costs[period] + discount * (td_error + values[period + 1]) - values[period]  # equations 1 and 4
        gradient = gradient + td_error * (discount ** (age + 1) * features[-1] - features[period])
    return gradient


def list_choices(policy, grid, previous_demand, stock, pipeline):
    """Return each choice's order, and its features."""
    state = previous_demand, stock, sum(pipeline)
    position = stock + sum(pipeline)
    if policy["decision"] == "order":
        quantities = np.linspace(0, policy["max_order"], policy["order_levels"])
        return np.round(quantities), np.array([grid.features(*state, quantity) for quantity in quantities])
    levels = np.linspace(*policy["level_range"], policy["order_levels"])
    levels = np.minimum(levels, position + policy.get("max_order", np.inf))
    orders = np.maximum(np.round(levels - position), 0)
    features = [
        [*grid.features(*state, level if order else position), 0.5 if order else 0]
        for level, order in zip(levels, orders, strict=True)
    ]
    return orders, np.array(features)


def limit_step(step, weights, features, costs, policy):
    """Truncate `step` where the squared TD errors are least. features[-1] is the newest point."""
    ages = range(min(len(costs), policy.get("credit_back", 0) + 1))

    def compute_td_errors(new_weights):
        next_value = features[-1] @ (weights if policy["kind"] == "sarsa" else new_weights)
        returns = [np.polyval([next_value, *costs[::-1][: age + 1]], policy["discount"]) for age in ages]
        return np.array(returns) - [features[-2 - age] @ new_weights for age in ages]

    td_errors = compute_td_errors(weights)
    changes = compute_td_errors(weights + step) - td_errors
    return step * (np.clip(-td_errors @ changes / (changes @ changes), 0, 1) if changes.any() else 1)


def simulate_learner(problem, policy, demands, uniforms):
    """Return the orders, the cash costs, and the weights after each period."""
    uses_levels = policy["decision"] == "level"
    lead_time = problem["lead_time"]
    counts = [policy["centres"][name] for name in ("demand", "stock", "pipeline", "order")]
    counts[2] = counts[2] if lead_time else 1
    ranges = [policy[name] for name in ("demand_range", "stock_range", "pipeline_range")]
    ranges.append(policy["level_range"] if uses_levels else (0, policy["max_order"]))
    grid = RBFGrid(counts, ranges, 1 - uses_levels / 2)
    delay = lead_time if policy.get("credit", "arrival" if uses_levels else "period") == "arrival" else 0
    discount = policy["discount"]
    weights = np.zeros(len(grid.centres) + uses_levels)
    trace = np.zeros_like(weights)
    previous_demand = 50
    stock = problem["initial_stock"]
    pipeline = [0] * lead_time
    feature_history = []
    assigned_costs = []
    cash_costs = []
    orders = []
    weight_history = []
    for period, (demand, uniform) in enumerate(zip(demands, uniforms, strict=True)):
        decay_factor = (1 + period / policy.get("cooling", np.inf)) ** -0.5
        quantities, choice_features = list_choices(policy, grid, previous_demand, stock, pipeline)
        exploration_decay = decay_factor * policy.get("exploration_decay", 1) ** period
        choice = sample_choice(policy, choice_features @ weights, uniform, exploration_decay)
        choice = int(uniform * len(quantities)) if 1 < period <= delay else choice
        feature_history.append(choice_features[choice])
        order = quantities[choice]
        orders.append(order)

        pipeline.append(order)
        stock += pipeline.pop(0) - demand
        shortage = max(-stock, 0)
        setup_cost = problem["setup_cost"] * (order > 0)
        purchase_cost = problem["unit_cost"] * order
        stock_cost = problem["holding_cost"] * max(stock, 0) + problem["shortage_cost"] * shortage
        cash_costs.append(setup_cost + purchase_cost + stock_cost)
        if problem.get("unmet") == "lost":
            stock += shortage
            stock_cost -= uses_levels * problem["unit_cost"] * shortage
        previous_demand = demand
        assigned_costs.append(setup_cost if uses_levels else setup_cost + purchase_cost)
        if period >= delay:
            assigned_costs[period - delay] += stock_cost

        complete_count = period + 1 - max(delay, 1)  # of the decisions with complete costs and a successor
        if complete_count > 0:
            features = feature_history[: complete_count + 1]
            costs = np.array(assigned_costs[:complete_count])
            costs = costs - policy.get("centring", 0) * costs.mean()
            if policy["kind"] == "sarsa":
                td_error = costs[-1] + discount * weights @ features[-1] - weights @ features[-2]
                decayed_trace = discount * policy["trace_decay"] * trace
                trace = update_trace(policy.get("trace"), decayed_trace, features[-2], counts)
                direction = td_error * trace
            else:
                direction = -compute_credit_back_gradient(weights, features, costs, discount, policy["credit_back"])
            step = decay_factor * policy["learning_rate"] * direction
            weights = weights + (limit_step(step, weights, features, costs, policy) if uses_levels else step)
        weight_history.append(weights)
    return np.array(orders), np.array(cash_costs), np.array(weight_history)


def sample_choice(policy, q_values, uniform, decay):
    if policy.get("choice") == "softmax":
        weights = np.exp(-(q_values - q_values.min()) / (policy["temperature"] * decay))
        return np.searchsorted(np.cumsum(weights / weights.sum()), uniform, side="right")
    epsilon = policy["exploration"] * decay
    return int(uniform / epsilon * len(q_values)) if uniform < epsilon else q_values.argmin()


def update_trace(trace_type, decayed_trace, features, counts):
    if trace_type == "accumulating":
        return decayed_trace + features
    if trace_type == "clearing":
        size = np.prod(counts)
        decayed_trace[:size] *= 1 - features[:size].reshape(-1, counts[3]).sum(1).repeat(counts[3])
    return np.maximum(decayed_trace, features)
