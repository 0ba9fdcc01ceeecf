"""`jaxinv report` on one million and ten million runs, from many points or from many replications."""

import tempfile

import jaxinv
from bench.harness import Row, format_at_most, make_spec, run_cli
from bench.problems import P1


def make_many_points_spec(run_count):
    """Return a spec of `run_count` tuning runs, with 50 replications per grid point."""
    levels = {
        "reorder_point": {"low": 0, "high": 300, "count": 100},
        "order_up_to": {"low": 50, "high": 450, "count": run_count // 5000},
    }
    return make_spec(P1, {"kind": "reorder_point"} | levels, 50, 60, confirm_replications=1000)


def make_many_replications_spec(run_count):
    """Return a spec of `run_count` confirmation runs, divided between two policies."""
    return make_spec(
        P1,
        [{"kind": "base_stock", "name": str(level), "level": level} for level in (200, 220)],
        1,
        60,
        confirm_replications=run_count // 2,
    )


def generate_rows():
    """Yield the report's time and memory at ten million runs, relative to one million."""
    for name, make_sweep in (("points", make_many_points_spec), ("replications", make_many_replications_spec)):
        reports = []
        for run_count in (10**6, 10**7):
            with tempfile.TemporaryDirectory() as directory:
                jaxinv.run(make_sweep(run_count), directory)
                reports.append(run_cli("report", directory))
        small, large = reports
        target_check = (
            f"{format_at_most(large.seconds / small.seconds, 10)}; {format_at_most(large.gigabytes, 2, ' GB')}"
        )
        yield Row(f"`jaxinv report`, 10 million runs, as many {name}", str(large), f"1 million: {small}", target_check)
