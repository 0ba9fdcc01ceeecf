"""Extending a stored sweep of a million runs by 10%. The `scale` group does the same at fifty million."""

import tempfile
from functools import partial

import jaxinv
from bench.harness import Row, format_at_most, format_duration, measure_seconds
from bench.scale import make_sweep, measure_stored_sweep

POINT_COUNT = 20_000


def generate_rows():
    """Yield the time to extend a sweep, relative to the time of its first run."""
    initial_spec = make_sweep(POINT_COUNT, confirm_replications=1000)
    jaxinv.run(make_sweep(1000, confirm_replications=1000))
    for name, extended_spec in (
        ("points", initial_spec | {"policy": make_sweep(POINT_COUNT * 11 // 10)["policy"]}),
        ("replications", initial_spec | {"replications": 55}),
    ):
        with tempfile.TemporaryDirectory() as directory:
            first_run, extension = (
                measure_seconds(partial(jaxinv.run, spec_table, directory))
                for spec_table in (initial_spec, extended_spec)
            )
        yield Row(
            f"`jaxinv.run`, warm, a tenth more {name} than 20,000 x 50",
            format_duration(extension),
            f"The first run: {format_duration(first_run)}",
            format_at_most(extension / first_run, 0.2),
        )
    first_run, extension = measure_stored_sweep(POINT_COUNT)
    yield Row(
        "`jaxinv run`, a tenth more points",
        str(extension),
        f"The first run: {first_run}",
        format_at_most(extension.seconds / first_run.seconds, 0.2),
    )
