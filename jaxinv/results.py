"""The results of `jaxinv.run` and `jaxinv.load`. The report and JAX are slow to import, so they are imported lazily."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jaxinv.analysis.tables import Tables
from jaxinv.errors import InputError
from jaxinv.files import expand_path
from jaxinv.store.store import Store

if TYPE_CHECKING:
    from jaxinv.core import Policy
    from jaxinv.report.gap_table import GapTable
    from jaxinv.report.plot_registry import PlotRegistry

_MIN_BEST_POINTS_FOR_BACKGROUND_RENDERING = 50


class Results(Tables):
    """The runs of one or more sweeps: their tables, their report, and their best policies.

    Args:
        stores: The store of each sweep.
        trusted: Whether this process has already executed the code that their specs name.
    """

    def __init__(self, stores: Sequence[Store], trusted: bool = False) -> None:
        super().__init__(stores)
        self._is_trusted = trusted

    @property
    def verdict(self) -> list[str]:
        """The report's opening sentences."""
        from jaxinv.report.caveats import build_caveats
        from jaxinv.report.verdict import build_findings

        return build_findings(self) + build_caveats(self)

    @cached_property
    def figures(self) -> PlotRegistry:
        """The report's plots by name, as matplotlib figures."""
        from jaxinv.report.plot_registry import PlotRegistry

        return PlotRegistry(self)

    def table(
        self, baseline: str | None = None, problems: list[str] | None = None, policies: list[str] | None = None
    ) -> GapTable:
        """Return the gaps of policies by problems, with a mean row, as a `frame`, `latex` and `markdown`.

        Args:
            baseline: The policy that gaps are relative to. By default the optimum, or else each problem's best policy.
            problems: The rows, in their order. By default all.
            policies: The columns. By default all but a baseline that every gap is relative to.
        """
        from jaxinv.report.gap_table import GapTable

        return GapTable(self, baseline, problems, policies)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write `report.html`, `figures/` and `tables/` into the directory `folder`, and return the page's path.

        If that would overwrite a file that the user created or edited, everything goes into a subdirectory `report-2`.
        """
        from jaxinv.report import contents, page, plot_registry, render_pool

        best_point_count = len(self.result_index.problems) * len(self.result_index.policies)
        is_large = best_point_count >= _MIN_BEST_POINTS_FOR_BACKGROUND_RENDERING
        rendering = render_pool.start_rendering(plot_registry.generate_plots(self)) if is_large else None
        return page.write_report(contents.build_page(self), expand_path(folder), started=rendering)

    def policy(self, problem: str, policy: str, seed: int = 0, tuning: int = 0, allow_code: bool = False) -> Policy:
        """Return a policy's best point on a problem, ready to act, as it was scored.

        Args:
            problem: The problem's name, as in the tables.
            policy: The policy's name.
            seed: The index of the training, if the policy is trained.
            tuning: The index of the tuning.
            allow_code: Whether to import the classes that the spec of a loaded directory names.

        Raises:
            InputError: If there is no such best point, or it needs code that is not allowed.
        """
        from jaxinv.engine import stored_policies

        self.validate_names([problem], [policy])
        best = self.best_points.query("problem == @problem and policy == @policy and tuning == @tuning")
        if best.empty:
            raise InputError(f"policy {policy!r} has no best point on problem {problem!r} in tuning {tuning}")
        store, stored_name = self.result_index.get_policy_source(policy)
        row = self.best_point_means.query("stage == @self.stage").merge(best).iloc[0].dropna()
        fitted = {key.removeprefix("fitted_"): value for key, value in row.items() if key.startswith("fitted_")}
        best_point = stored_policies.StoredPolicyKey(
            problem, stored_name, self.stage, tuning, int(row["point"]), seed, fitted
        )
        return stored_policies.load_stored_policy(store, best_point, allow_code or self._is_trusted)
