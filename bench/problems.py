"""The problems that several groups share."""

P1 = {"kind": "inventory", "setup_cost": 100, "unit_cost": 100, "shortage_cost": 200, "initial_stock": 10}


def make_lost_sales(lead_time, shortage_cost=4, demand="poisson"):
    """Return the problem table of a lost-sales instance."""
    return {
        "kind": "inventory",
        "unmet": "lost",
        "lead_time": lead_time,
        "shortage_cost": shortage_cost,
        "demand": demand,
    }


def make_dynaplex_lost_sales(lead_time, shortage_cost=4, demand="poisson"):
    """Return the instance of `make_lost_sales` as a DynaPlex model, with its default bounds."""
    from dynaplex.modelling import DiscreteDist
    from dynaplex.models.lost_sales import LostSalesMDP

    distribution = DiscreteDist.poisson(5.0) if demand == "poisson" else DiscreteDist.geometric(5.0)
    return LostSalesMDP(p=float(shortage_cost), h=1.0, leadtime=lead_time, demand_dist=distribution)
