from pathlib import Path
from typing import NamedTuple

import pytest
import tomli_w

import jaxinv
from jaxinv.results import Results
from tests.support import P1, make_spec

LEARNER = {
    "kind": "sarsa",
    "learning_rate": {"low": 0.05, "high": 2, "count": 160},
    "centres": {"demand": 2, "stock": 3, "pipeline": 2, "order": 3},
}
SWEEP = make_spec(
    P1, LEARNER, replications=256, confirm_replications=128, periods=500, weights=3, paths=2, chunk_runs=1024
)


class ReferenceSweep(NamedTuple):
    spec_file: Path
    output_directory: Path
    results: Results


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A spec of 41 chunks, and the results of an uninterrupted run of it."""
    directory = tmp_path_factory.mktemp("reference")
    spec_file = directory / "sweep.toml"
    spec_file.write_text(tomli_w.dumps(SWEEP))
    return ReferenceSweep(spec_file, directory / "out", jaxinv.run(spec_file, directory / "out", workers=1))
