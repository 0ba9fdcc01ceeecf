"""Retraining the networks of `pretrained`, which takes about half an hour on two cores."""

import tempfile

import jaxinv
from bench.harness import Row, format_at_most, run_cli


def generate_rows():
    """Yield the cold time of the study `pretraining`, and check its networks against the optimum."""
    with tempfile.TemporaryDirectory() as directory:
        cold = run_cli("run", "pretraining", "--out", directory, "--no-report")
        assert jaxinv.load(directory).summary["gap"].max() < 0.01
    yield Row(
        "`jaxinv run pretraining`, cold",
        str(cold),
        "Temizöz et al. 16.5 hours on 960 threads",
        format_at_most(cold.seconds, 3600, " s"),
    )
