"""The bootstrapping study from a fresh process, through each interface."""

import tempfile

from bench.harness import Row, format_at_most, run_cli, run_python
from bench.release import RELEASE_NAME, extract_release


def generate_rows():
    """Yield the study's cold and cached times, its report's time, and the command's start-up time."""
    with tempfile.TemporaryDirectory() as directory, extract_release() as release_directory:
        cold, warm = (
            run_cli("run", "bootstrapping", "--out", f"{directory}/{name}", cache_directory=directory) for name in "ab"
        )
        release = run_cli("run", "bootstrapping", "--out", f"{directory}/release", directory=release_directory)
        report = run_cli("report", f"{directory}/a")
    target_check = f"{format_at_most(cold.seconds / release.seconds, 1)}; {format_at_most(cold.gigabytes, 2, ' GB')}"
    yield Row("`jaxinv run bootstrapping`, cold, with its report", str(cold), f"{RELEASE_NAME} {release}", target_check)
    yield Row("The same, with its compile cache", str(warm))
    yield Row("`jaxinv report` on it", str(report), target_check=format_at_most(report.seconds, 8, " s"))
    yield Row(
        '`jaxinv.run("bootstrapping").summary`, cold',
        str(run_python("-c", "import jaxinv; jaxinv.run('bootstrapping').summary")),
    )
    yield Row("`jaxinv --help`", str(min(run_cli("--help") for _ in range(3))))
