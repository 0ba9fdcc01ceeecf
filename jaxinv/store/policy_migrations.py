"""Convert the JSON structure of a saved policy from each earlier format to the next. The file is not changed."""

from jaxtyping import PyTree

JsonNode = dict[str, PyTree]  # the JSON of one object

# Format 1 named a built-in class by its module and its name.
_FORMAT_1_IDENTIFIERS = {
    "core.protocols.Episode": "episode",
    "learning.approximators.MLP": "mlp",
    "learning.coding.PlainCoding": "generic_adapter",
    "learning.neural.Neural": "neural",
    "learning.ppo.PPO": "ppo",
    "learning.td_updates.Sarsa": "sarsa",
    "learning.td_updates.ResidualGradient": "residual_gradient",
    "inventory.adaptive.Adaptive": "adaptive",
    "inventory.adaptive_network.AdaptiveNetwork": "adaptive_network",
    "inventory.agents.Neural": "neural",
    "inventory.agents.PPO": "ppo",
    "inventory.approximators.RBF": "rbf",
    "inventory.coding.Prices": "inventory.adapter.costs",
    "inventory.coding.LevelCoding": "inventory.adapter",
    "inventory.context.Context": "demand.context",
    "inventory.context.Record": "demand.record",
    "inventory.cost_to_go.Weights": "inventory.q_weights",
    "inventory.counts.Poisson": "poisson",
    "inventory.counts.Geometric": "geometric",
    "inventory.counts.NegativeBinomial": "negative_binomial",
    "inventory.decisions.Random": "random",
    "inventory.demand.Volatility": "ar_garch.state",
    "inventory.demand.ArGarch": "ar_garch",
    "inventory.dual_sourcing.problem.DualSourcing": "dual_sourcing",
    "inventory.dual_sourcing.rules.DualIndex": "dual_index",
    "inventory.dual_sourcing.rules.SingleIndex": "single_index",
    "inventory.dual_sourcing.rules.CappedDualIndex": "capped_dual_index",
    "inventory.dual_sourcing.rules.BaseSurge": "base_surge",
    "inventory.forecasting.Forecaster": "forecaster",
    "inventory.laws.Normal": "normal",
    "inventory.laws.Gamma": "gamma",
    "inventory.laws.Uniform": "uniform",
    "inventory.learners.Centres": "rbf.centres",
    "inventory.learners.Sarsa": "sarsa",
    "inventory.learners.ResidualGradient": "residual_gradient",
    "inventory.look_ahead.Forecasts": "look_ahead.forecasts",
    "inventory.look_ahead.LookAhead": "look_ahead",
    "inventory.nearby_rollout.Rollout": "rollout",
    "inventory.network.market.Market": "network.demand",
    "inventory.network.outline.Outline": "network.info",
    "inventory.network.outline.Observation": "network.observation",
    "inventory.network.problem.Node": "network.node",
    "inventory.network.problem.Prices": "network.costs",
    "inventory.network.problem.Network": "network",
    "inventory.network.rules.EchelonBaseStock": "echelon_base_stock",
    "inventory.network.rules.LocalBaseStock": "local_base_stock",
    "inventory.network.tree.Tree": "network.tree",
    "inventory.observed.Bootstrap": "bootstrap",
    "inventory.observed.Autoregression": "autoregression",
    "inventory.observed.Resumed": "resumed_demand",
    "inventory.observed.Replay": "replay",
    "inventory.optimum.backlog.Levels": "inventory.solver.levels",
    "inventory.optimum.balanced.Shares": "balanced.shares",
    "inventory.optimum.balanced.Relaxed": "balanced.relaxation",
    "inventory.optimum.balanced.Balanced": "balanced",
    "inventory.optimum.echelons.Levels": "network.solver.levels",
    "inventory.optimum.iteration.Value": "solver.value",
    "inventory.optimum.iteration.Solved": "solver.result",
    "inventory.optimum.lost_sales.Orders": "inventory.solver.orders",
    "inventory.optimum.policy.Optimal": "inventory.solver",
    "inventory.optimum.shelf_life.Orders": "perishable.solver.orders",
    "inventory.optimum.tables.Table": "solver.table",
    "inventory.optimum.two_suppliers.Grid": "dual_sourcing.solver.grid",
    "inventory.optimum.two_suppliers.Orders": "dual_sourcing.solver.orders",
    "inventory.perishable.problem.Perishable": "perishable",
    "inventory.perishable.problem.Observation": "perishable.observation",
    "inventory.perishable.rules.WasteAwareBaseStock": "waste_aware_base_stock",
    "inventory.problem.Inventory": "inventory",
    "inventory.rollout.Rollout": "rollout",
    "inventory.rules.BaseStock": "base_stock",
    "inventory.rules.CappedBaseStock": "capped_base_stock",
    "inventory.rules.ReorderPoint": "reorder_point",
    "inventory.stocking.Outline": "inventory.info",
    "inventory.stocking.Observation": "inventory.observation",
    "inventory.supply.State": "inventory.state",
    "inventory.terms.Terms": "item.parameters",
    "inventory.terms.Item": "item",
    "inventory.textbook_agents.Neural": "neural",
    "inventory.textbook_agents.PPO": "ppo",
    "inventory.textbook_codings.OneLevel": "perishable.adapter",
    "inventory.textbook_codings.TwoLevels": "dual_sourcing.adapter",
    "inventory.textbook_codings.EchelonLevels": "network.adapter",
    "bayes.finite_mdp.FiniteMdp": "finite_mdp",
    "bayes.finite_mdp.Chain": "chain",
    "bayes.newsvendor.Newsvendor": "newsvendor",
    "bayes.policies.Exploit": "exploit",
    "bayes.policies.KnowledgeGradient": "knowledge_gradient",
    "bayes.policies.LocalBandit": "local_bandit",
    "bayes.policies.ValueOfInformation": "value_of_information",
    "bayes.policies.PosteriorSampling": "posterior_sampling",
    "bayes.policies.Optimal": "bayes.solver",
    "bayes.problem.Rules": "bayes.info",
    "bayes.problem.Belief": "bayes.belief",
}


# A field that tells which problem a solver is for, since a user's subclass has no identifier.
_SOLVERS_BY_FIELD = {"life": "perishable.solver", "expedite_cost": "dual_sourcing.solver", "node": "network.solver"}
_EMPTY_TUPLE: JsonNode = {"tuple": []}  # format 1 stored it in place of a problem that a bound policy no longer needed


def _migrate_format_1(node: PyTree) -> PyTree:
    if isinstance(node, list):
        return [_migrate_format_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "class" not in node:
        return {name: _migrate_format_1(item) for name, item in node.items()}
    fields = {name: _migrate_format_1(item) for name, item in node["fields"].items()}
    if {"problem", "prepared"} <= fields.keys():
        _migrate_policy(fields)
    package, _, class_path = ".".join(node["class"]).partition(".")
    if package != "jaxinv":
        return node | {"fields": fields}
    identifier = _FORMAT_1_IDENTIFIERS[class_path]
    if identifier == "random":
        fields["sampler"] = _create_node("inventory.sampler")
    elif identifier == "rollout":
        _migrate_rollout(fields)
    elif identifier == "inventory.solver" and fields["problem"]:
        solvers = (solver for name, solver in _SOLVERS_BY_FIELD.items() if name in fields["problem"]["fields"])
        identifier = next(solvers, identifier)
    return _create_node(identifier, **fields)


def _migrate_policy(fields: JsonNode) -> None:
    """Convert the fields that a policy inherits from a built-in class."""
    fields["is_bound"] = fields["problem"] is not None
    if fields["problem"] == _EMPTY_TUPLE:
        fields["problem"] = None
    if {"featured", "actions", "episodes"} <= fields.keys():
        _migrate_td_learner(fields)
    if {"coding", "stretch", "hidden"} <= fields.keys():
        _migrate_network_agent(fields)


def _migrate_td_learner(fields: JsonNode) -> None:
    problem = fields.pop("featured")
    action_count = fields.pop("actions")
    if "pipeline_range" in fields:
        fields["initial_values"] = "zero"
        fields["adapter"] = _create_node("inventory.td_adapter")
    else:
        fields["adapter"] = _create_node("td_adapter.online", problem=problem, action_count=action_count)


def _migrate_network_agent(fields: JsonNode) -> None:
    """Move the settings of training into the adapter."""
    new_names = {
        "stretch": "episode_length",
        "reach": "settling_horizon",
        "layout": "layout",
        "charged_ahead": "charged_ahead",
    }
    settings = {new_name: fields.pop(name) for name, new_name in new_names.items() if name in fields}
    if fields["coding"]:
        fields["coding"]["fields"] |= settings | {"uses_gradients": "clip" not in fields}
    if fields["prepared"] == _EMPTY_TUPLE:
        fields["prepared"] = None


def _migrate_rollout(fields: JsonNode) -> None:
    if "usual_horizon" in fields:
        fields["planner"] = _create_node("inventory.rollout_planner", default_horizon=fields.pop("usual_horizon"))
    elif fields["problem"]:
        problem_fields = fields["problem"]["fields"]
        info_fields = problem_fields["measured"]["fields"]
        if "node" in problem_fields:
            tree_fields = info_fields["tree"]["fields"]
            lead_time = _find_longest_path(tree_fields["suppliers"]["tuple"], tree_fields["lead_times"]["tuple"])
            identifier = "network.rollout_planner"
            action_size = len(tree_fields["suppliers"]["tuple"])
        else:
            lead_time = info_fields["lead_time"]
            identifier = "rollout.neighbourhood_planner"
            action_size = 1 if "life" in problem_fields else 2
        fields["planner"] = _create_node(identifier, default_horizon=2 * lead_time + 8, action_size=action_size)


def _find_longest_path(suppliers: list[int], lead_times: list[int]) -> int:
    """Return the longest total lead time from the outside supplier, whose index is negative, to a node."""
    totals = []
    for node in range(len(suppliers)):
        total = 0
        while node >= 0:
            total += lead_times[node]
            node = suppliers[node]
        totals.append(total)
    return max(totals)


def _create_node(identifier: str, /, **fields: PyTree) -> JsonNode:
    return {"identifier": identifier, "fields": fields}


POLICY_MIGRATIONS = {1: _migrate_format_1}
