"""Bayesian policies: decision times against those in the slides, and memory on the largest newsvendor problem."""

import tempfile

import numpy as np

from bench.harness import Row, format_at_most, format_duration, make_spec, run_cli, write_spec
from bench.knowledge_gradient import make_newsvendor, measure_horizons, measure_warm_decision

PUBLISHED_SECONDS = {
    4: (0.068, 0.010, 0.019),
    8: (0.164, 0.057, 0.054),
    16: (0.613, 0.185, 0.170),
    32: (2.688, 0.755, 0.610),
    64: (15.432, 3.784, 1.977),
    128: (122, 26.131, 8.041),
    256: (1171, 229, 222),
    512: (16_200, 2808, 2625),
}
MAX_BIASES_BY_POLICY = {
    "exploit": 512,
    "local_bandit": 512,
    "value_of_information": 128,
    "posterior_sampling": 256,
    "optimal": 512,
}


def generate_rows():
    """Yield the cold command, the first three knowledge gradient decisions, and the other policies' warm decisions."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_spec(make_spec(make_newsvendor(512), {"kind": "knowledge_gradient"}, 1, 3), directory)
        cold_run = run_cli("run", path, "--out", f"{directory}/out", "--no-report")
    yield Row(
        "`jaxinv run`, cold, three decisions at 262,656 states",
        str(cold_run),
        target_check=format_at_most(cold_run.gigabytes, 4, " GB"),
    )
    for biases, published_seconds in PUBLISHED_SECONDS.items():
        replications = max(1, 2**18 // biases**3)
        rounds = 5 if biases <= 128 else 1
        decision_seconds = np.diff(
            measure_horizons("knowledge_gradient", make_newsvendor(biases), replications, (1, 2, 3), rounds, workers=1),
            prepend=0,
        )
        yield Row(
            f"KG, n = 0, 1, 2, {biases * (biases + 1):,} states",
            ", ".join(map(format_duration, decision_seconds)),
            "Slides " + ", ".join(map(format_duration, published_seconds)),
        )
    for kind, max_biases in MAX_BIASES_BY_POLICY.items():
        times = {
            biases: measure_warm_decision(
                kind,
                biases,
                periods=41 if biases < 64 or (kind in ("optimal", "posterior_sampling") and biases < 256) else 3,
            )
            for biases in (4, 16, max_biases)
        }
        yield Row(f"`{kind}`, warm decision, K = 4, 16, {max_biases}", ", ".join(map(format_duration, times.values())))
