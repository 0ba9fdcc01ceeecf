"""Published perishable, dual-sourcing and network instances, as problem tables built from a row of `published`."""

import numpy as np

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.network.balanced import Balanced
from jaxinv.spec import spec_file

LONG_RUN = {"periods": 1100, "warmup": 100}


def _load_study_problem(study, name=None):
    return next(table for table in spec_file.read_spec_table(study)[1]["problem"] if name in (None, table["name"]))


def solve_relaxation(source, **parameters):
    """Return the bounds and shares of `balanced`, without the fit and the validation runs."""
    problem = configure_problem(jaxinv.make(source)[1])
    return bind_problem(Balanced(**parameters), problem).solve_relaxation(problem.problem_info.periods)


def make_de_moor(life, lead_time, issue, waste_cost):
    parameters = {"life": life, "lead_time": lead_time, "issue": issue, "waste_cost": waste_cost}
    return _load_study_problem("perishable") | parameters | {"periods": 465, "warmup": 100}


def make_dual_sourcing(lead_time, expedite_cost, shortage_cost, holding_cost, max_demand):
    costs = {"expedite_cost": expedite_cost, "shortage_cost": shortage_cost, "holding_cost": holding_cost}
    demand = {"kind": "uniform", "low": 0, "high": max_demand}
    return {"kind": "dual_sourcing", "lead_time": lead_time, "demand": demand} | costs | LONG_RUN


def make_serial_system(lead_times, holding_costs, shortage_cost, demand, pays_in_transit=False):
    """Return a serial system. `lead_times` and `holding_costs` are ordered from upstream to downstream."""
    nodes = [
        {"name": f"stage {index}", "lead_time": lead_time, "holding_cost": holding_cost}
        | (
            {"supplier": f"stage {index - 1}", "transit_cost": holding_costs[index - 1] * pays_in_transit}
            if index
            else {}
        )
        for index, (lead_time, holding_cost) in enumerate(zip(lead_times, holding_costs, strict=True))
    ]
    nodes[-1] |= {"shortage_cost": shortage_cost, "demand": demand}
    return {"kind": "network", "node": nodes} | LONG_RUN


def make_shang_song(shortage_cost, echelon_costs):
    holding_costs = np.cumsum(echelon_costs[::-1]).tolist()
    return make_serial_system(
        [1, 1, 1, 0], holding_costs, shortage_cost, {"kind": "poisson", "mean": 4}, pays_in_transit=True
    )


def make_alvo_serial(lead_time, shortage_cost):
    demand = {"kind": "normal", "mean": 5, "deviation": 2}
    return make_serial_system([2, 4, 3, lead_time], [0.1, 0.2, 0.5, 1], shortage_cost, demand) | {
        "orders": "continuous"
    }


def make_warehouse(store_count):
    table = _load_study_problem("networks", "Warehouse, 50 stores")
    return table | {"node": table["node"][: store_count + 1]} | LONG_RUN


def make_transshipment(store_count, lead_time, shortage_cost):
    table = make_warehouse(store_count)
    parameters = {"lead_time": lead_time, "shortage_cost": shortage_cost, "holding_cost": 1}
    depot, *store_nodes = table["node"]
    store_nodes = [store | parameters | {"demand": store["demand"] | {"cut": False}} for store in store_nodes]
    return table | {"unmet": "backlog", "node": [depot | {"holds_stock": False}, *store_nodes]}
