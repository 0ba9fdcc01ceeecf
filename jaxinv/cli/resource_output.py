"""The terminal output on a sweep's resources: estimates, benchmarks and status."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from rich.filesize import decimal as format_bytes

from jaxinv.cli.console import print_paragraphs, print_text

if TYPE_CHECKING:
    from jaxinv.engine.device_benchmark import DeviceBenchmarkResult
    from jaxinv.engine.estimate import ResourceEstimate
    from jaxinv.engine.time_estimate import TimeEstimate
    from jaxinv.spec.spec import Spec
    from jaxinv.store.store import Store

_TIME_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


def print_point_counts(spec: Spec) -> None:
    """Print the number of grid points, in total and for each policy."""
    counts = {policy_grid.name: policy_grid.grid.size for policy_grid in spec.policy_grids}
    counts_by_policy = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    print_text(f"Points    {sum(counts.values()):,} ({counts_by_policy})")


def print_time_estimate(estimate: TimeEstimate) -> None:
    """Print the estimated duration of a sweep, and why it may be too low or too high."""
    qualifier = "more than" if estimate.untimed_policies else "about"
    duration = _format_duration(estimate.seconds)
    print_text(f"Time      {qualifier} {duration}, estimated from samples on this machine, without the report")
    if estimate.untimed_policies:
        print_text(f"          The samples did not finish in time for {', '.join(estimate.untimed_policies)}")
    if estimate.has_races:
        print_text("          That assumes that no race drops a point; racing usually takes less")


def print_estimate(estimate: ResourceEstimate) -> None:
    """Print the runs, compilations, memory, disk space and back ends that a sweep requires."""
    runs_by_phase = ", ".join(f"{phase} {run_count:,}" for phase, run_count in estimate.run_counts.items())
    workers = "1 worker" if estimate.worker_count == 1 else f"{estimate.worker_count} workers"
    compilation_count = estimate.compilation_count
    memory = format_bytes(int(estimate.memory_bytes))
    disk_space = format_bytes(int(estimate.disk_bytes))
    print_text(f"Runs      {sum(estimate.run_counts.values()):,} ({runs_by_phase})")
    print_text(f"Compiles  at most {compilation_count:,}")
    print_text(f"Memory    about {memory}, with {workers}")
    print_text(f"Disk      about {disk_space}")
    for (backend, reason), policies in estimate.policies_by_backend.items():
        print_text(f"Back end  {backend} for {', '.join(policies)}: {reason}")


def print_benchmarks(benchmarks: Iterable[DeviceBenchmarkResult], has_gpu: bool) -> bool:
    """Print each benchmark as it finishes, and return whether the GPU's costs match the CPU's in all of them."""
    gpu_headings = f"{'GPU':>14}  Costs" if has_gpu else ""
    print_text(f"{'Thousand steps/s':24}{'Back end':8}{'CPU':>12}{gpu_headings}")
    mismatches = []
    for kind, cpu_speed, gpu_speed, backend, comparison in benchmarks:
        line = f"{kind:24}{backend:8}"
        for speed, width in ((cpu_speed, 12), (gpu_speed, 14)):
            if speed:
                line += f"{speed / 1e3:{width},.0f}"
        if comparison is not None:
            line += "  match" if comparison.passed else "  DIFFER"
            if not comparison.passed:
                mismatches.append(f"{kind} {comparison.message}")
        print_text(line)
    print_paragraphs(*mismatches)
    return not mismatches


def print_status(store: Store) -> None:
    """Print the progress of each round, and of the confirm stage."""
    for name, round_phases in groupby(store.phases_by_name.values(), attrgetter("round_name")):
        phases = [phase.name for phase in round_phases]
        run_count = sum(map(store.count_stored_runs, phases))
        planned_count = sum(store.manifest["runs"][phase] for phase in phases)
        if all(map(store.is_phase_finished, phases)):
            print_text(f"{name:9}{run_count:,} runs, finished")
        else:
            print_text(f"{name:9}{run_count:,} of {planned_count:,} runs ({run_count / planned_count:.0%})")
    print_text("Complete." if store.is_complete else "Incomplete. Run the same command to resume.")


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in _TIME_UNITS.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 2 else f"{max(seconds, 0.1):.1f} seconds"
