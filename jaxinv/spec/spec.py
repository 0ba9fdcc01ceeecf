"""Build a validated spec: its settings, its scenarios and its policies' grids."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import jax

from jaxinv.core import Component, Episode, Policy, Problem
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.parameters import get_parameters
from jaxinv.errors import InputError, format_suggestions
from jaxinv.objective import Objective
from jaxinv.spec import plugins, spec_file
from jaxinv.spec.components import validate_component
from jaxinv.spec.entries import split_entry
from jaxinv.spec.family_scenario import FamilyScenario
from jaxinv.spec.grid import ParameterGrid, build_component
from jaxinv.spec.kinds import find_class, find_kind
from jaxinv.spec.objective_spec import parse_objective
from jaxinv.spec.policy_grid import PolicyGrid
from jaxinv.spec.report_spec import parse_report
from jaxinv.spec.sampling import SampledAxis
from jaxinv.spec.saved import Saved
from jaxinv.spec.scenarios import ProblemBlock, Scenario, build_scenarios, find_scenario, select_scenarios
from jaxinv.spec.settings import CommonPolicyKeys, CommonProblemKeys, SweepSettings
from jaxinv.spec.tables import SpecTable, to_table
from jaxinv.spec.training_distribution import TrainingDistribution, list_distribution, parse_distribution

ComponentT = TypeVar("ComponentT", bound=Component)

MAX_PROBLEMS = 100_000
MAX_RUNS = 10**11
MAX_SHAPES = 500  # each compiled program retains about 7 MB and 82 memory maps, of the 65,530 that Linux allows


@dataclass(frozen=True)
class Spec:
    """A validated specification of a sweep.

    Attributes:
        name: The name of the spec's file without `.toml`, or "sweep" for a dictionary.
        settings: The top-level keys.
        scenarios: The points of all problem grids.
        policy_grids: One entry for each `[[policy]]`.
        resolved: An equivalent table with every default filled in.
        classes: Every class that its problems and policies are built from.
        problem_grids: The grid of each `[[problem]]`, by name.
        family_scenarios: The training distribution of each generalist. Their indices follow those of `scenarios`.
    """

    name: str
    settings: SweepSettings
    scenarios: list[Scenario]
    policy_grids: list[PolicyGrid]
    resolved: SpecTable
    classes: set[type]
    problem_grids: dict[str, ParameterGrid[Problem]]
    family_scenarios: list[FamilyScenario]

    def get_scenario(self, name: str) -> Scenario:
        """Return the scenario called `name`, or raise an `InputError`."""
        return find_scenario(self.scenarios, name, self.name)


def load_spec(source: spec_file.SpecSource, problems_only: bool = False) -> Spec:
    """Read and validate a spec, without compiling anything.

    >>> spec = load_spec({"problem": {"kind": "inventory", "lead_time": [0, 2]}, "policy": {"kind": "base_stock"}})
    >>> [scenario.name for scenario in spec.scenarios]
    ['inventory (lead_time=0)', 'inventory (lead_time=2)']

    Args:
        source: A dictionary, a TOML file, the name of a bundled study, or a results directory.
        problems_only: Whether to ignore the policies and the report.

    Raises:
        InputError: If the spec is invalid or exceeds a size limit.
    """
    name, table = spec_file.read_spec_table(source)
    return build_spec(name, table, problems_only)


def build_spec(name: str, table: SpecTable, problems_only: bool = False) -> Spec:
    """Validate a table from `read_spec_table`. See `load_spec`."""
    table = dict(table)
    objective = parse_objective(table.pop("objective", {}), name)
    sections = {section: table.pop(section) for section in ("problem", "policy")}
    report = table.pop("report", {})
    if problems_only:
        del sections["policy"]
        report = {}
    for key in table.keys() - get_parameters(SweepSettings).keys():
        valid_keys = [*get_parameters(SweepSettings), *sections, "extends", "objective", "report"]
        raise InputError(f"{name}: unknown key {key!r}; {format_suggestions(key, valid_keys)}")
    builder = _SpecBuilder(build_component(SweepSettings, table, name), objective)
    for section, entries in sections.items():
        if not entries:
            raise InputError(f"{name}: there is no [[{section}]]; a spec needs at least one")
        add_entry = builder.add_problem if section == "problem" else builder.add_policy
        for position, entry in enumerate(entries, 1):
            add_entry(entry, f"{name}, {section} {entry.get('name', position)!r}")
    return builder.build(name, report)


class _SpecBuilder:
    """Accumulates a spec's problems, and then its policies."""

    def __init__(self, settings: SweepSettings, objective: SpecTable) -> None:
        self._settings = settings
        self._resolved: SpecTable = to_table(settings) | {"objective": objective, "problem": [], "policy": []}
        self._scenarios: list[Scenario] = []
        self._family_scenarios: list[FamilyScenario] = []
        self._problem_grids: dict[str, ParameterGrid[Problem]] = {}
        self._policy_grids: list[PolicyGrid] = []
        self._classes: set[type] = set()
        self._shapes: set[tuple[Hashable, Hashable]] = set()  # of a problem and a policy

    def add_problem(self, entry: SpecTable, location: str) -> None:
        cls: type[Problem] = find_class(Problem, entry.get("kind"), location)
        common_keys, table = split_entry(CommonProblemKeys, cls, entry, location)
        grid = ParameterGrid(cls, table, location, zip_groups=common_keys.zip or ())
        problem_count = len(self._scenarios) + grid.size
        if problem_count > MAX_PROBLEMS:
            raise InputError(f"{location}: the spec has {problem_count:,} problems, and the limit is {MAX_PROBLEMS:,}")
        periods = common_keys.periods or self._settings.periods or grid.base.max_periods or cls.default_periods
        warmup = self._settings.warmup if common_keys.warmup is None else common_keys.warmup
        if warmup >= periods:
            raise InputError(f"{location}: warmup must be less than periods; got warmup={warmup}, periods={periods}")
        self._scenarios += build_scenarios(grid, str(common_keys.name), Episode(periods, warmup), len(self._scenarios))
        self._problem_grids[str(common_keys.name)] = grid
        self._record_entry("problem", common_keys.replace(periods=periods, warmup=warmup), grid)

    def add_policy(self, entry: SpecTable, location: str) -> None:
        cls: type[Policy] = find_class(Policy, entry.get("kind"), location)
        common_keys, table = split_entry(CommonPolicyKeys, cls, entry | {"trained_on": None}, location)
        scenarios = self._select_scenarios(common_keys.problems, location)
        sampling = None
        if common_keys.samples:
            sampling = SampledAxis(common_keys.samples, common_keys.sampling, self._settings.seed)
        grid = ParameterGrid(cls, table, location, sampling, common_keys.zip or ())
        trained_on = entry.get("trained_on")
        training_scenario = None
        if isinstance(trained_on, str):
            training_scenario = next((scenario for scenario in self._scenarios if scenario.name == trained_on), None)
        if trained_on is not None and training_scenario is None:
            distribution = self._parse_distribution(trained_on, scenarios[0].block.episode, f"{location}, trained_on")
            training_scenario = self._add_family_scenario(distribution, grid, str(common_keys.name))
            trained_on = distribution.resolved
        policy_grid = PolicyGrid(
            str(common_keys.name),
            grid,
            common_keys.stream,
            scenarios,
            training_scenario,
            len(self._policy_grids),
            Objective.from_spec(self._resolved),
            common_keys.population,
            self._settings.racing,
        )
        self._validate_policy(policy_grid, location)
        self._policy_grids.append(policy_grid)
        self._record_entry("policy", replace_unvalidated(common_keys, trained_on=trained_on), grid)

    def build(self, name: str, report: object) -> Spec:
        settings = self._settings
        policy_names = [policy_grid.name for policy_grid in self._policy_grids]
        _validate_unique_names(name, "problems", [entry["name"] for entry in self._resolved["problem"]])
        _validate_unique_names(
            name, "problems", [scenario.name for scenario in self._scenarios + self._family_scenarios]
        )
        _validate_unique_names(name, "policies", policy_names)
        run_count = settings.tunings * sum(
            len(policy_grid.get_scenarios("tune")) * policy_grid.grid.size * settings.replications
            + len(policy_grid.scenarios) * settings.confirm_replications
            for policy_grid in self._policy_grids
        )
        if run_count > MAX_RUNS:
            raise InputError(f"{name}: the spec has {run_count:,} runs, and the limit is {MAX_RUNS:,}")
        resolved = self._resolved | {"report": parse_report(report, name, self._scenarios, policy_names)}
        return Spec(
            name.removesuffix(".toml"),
            settings,
            self._scenarios,
            self._policy_grids,
            resolved,
            self._classes,
            self._problem_grids,
            self._family_scenarios,
        )

    def _record_entry(self, section: str, common_keys: Component, grid: ParameterGrid[ComponentT]) -> None:
        kind = find_kind(type(grid.base))
        self._resolved[section].append(to_table(common_keys) | {"kind": kind} | grid.resolved)
        self._classes |= grid.classes

    def _select_scenarios(self, names: Sequence[str] | None, location: str) -> list[Scenario]:
        if names is None:
            return list(self._scenarios)
        if not names:
            raise InputError(f"{location}: problems is empty; name at least one, or omit the key to select all")
        return select_scenarios(self._scenarios, names, location)

    def _parse_distribution(self, trained_on: object, default_episode: Episode, location: str) -> TrainingDistribution:
        """Return the distribution of a `trained_on` that is a table, a grid's name or a list of names."""
        if isinstance(trained_on, dict):
            return parse_distribution(trained_on, default_episode, self._settings.seed, location)
        names = [trained_on] if isinstance(trained_on, str) else trained_on
        if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
            raise InputError(
                f"{location}: must be a problem's name, a list of such names, or a problem's table; got {trained_on!r}"
            )
        sources = select_scenarios(self._scenarios, names, location)
        episode = max(source.block.episode for source in sources)
        distribution = list_distribution([source.problem for source in sources], episode, location)
        classes = distribution.classes.union(*(source.classes for source in sources))
        identity = repr(self._resolved["problem"]), tuple(names), frozenset(classes)
        return replace(distribution, classes=classes, identity=identity, resolved=trained_on, sources=sources)

    def _add_family_scenario(
        self, distribution: TrainingDistribution, grid: ParameterGrid[Policy], policy_name: str
    ) -> FamilyScenario:
        for variant in range(grid.variant_count):
            distribution.validate_agent(grid.build_point(variant * grid.inner_size), grid.location)
        grid.classes |= distribution.classes  # the policy's runs depend on their code
        index = len(self._scenarios) + len(self._family_scenarios)
        scenario = FamilyScenario.from_distribution(distribution, grid.base, policy_name, index)
        self._family_scenarios.append(scenario)
        return scenario

    def _validate_policy(self, policy_grid: PolicyGrid, location: str) -> None:
        """Validate each variant, alone and on each scenario, and count the shapes that it adds."""
        grid = policy_grid.grid
        cls = type(grid.base)
        blocks = {scenario.block for scenario in policy_grid.scenarios}
        problem_shapes = {_get_shape(block.first_problem) for block in blocks}
        validated_blocks: set[ProblemBlock] = set()
        for policy in grid.iterate_meshes():
            self._shapes.update((problem_shape, _get_shape(policy)) for problem_shape in problem_shapes)
            if len(self._shapes) > MAX_SHAPES:
                raise InputError(
                    f"{location}: the spec has more than {MAX_SHAPES:,} shapes, which is the limit because each is "
                    "compiled separately; sweep fewer static parameters (marked * in the reference)"
                )
            validate_component(policy, location)
            for scenario in filter(None, [*policy_grid.scenarios, policy_grid.trained_on]):
                if scenario.block not in validated_blocks:  # all scenarios of a block have the same class
                    _validate_problem_class(cls, scenario, location)
                    validated_blocks.add(scenario.block)
                if cls.suits is not Policy.suits:
                    scenario_location = f"{location}, on problem {scenario.name!r}"
                    with plugins.add_error_context(scenario_location, [cls, *scenario.classes]):
                        policy.suits(scenario.problem)
            if isinstance(policy, Saved):
                grid.classes.add(type(policy.loaded))


def _validate_problem_class(policy_class: type[Policy], scenario: Scenario, location: str) -> None:
    problem = scenario.block.first_problem
    if not isinstance(problem, policy_class.fits):
        policy_kind = find_kind(policy_class)
        problem_kind = find_kind(type(problem))
        raise InputError(
            f"{location}: {policy_kind} does not fit problem {scenario.name!r}, of kind {problem_kind}; "
            "list the problems that it supports under `problems`"
        )


def _get_shape(component: Component) -> Hashable:
    """Return the classes and static parameters of `component`. A list of numbers, such as a history, is one leaf."""
    return jax.tree.structure(component, is_leaf=lambda value: isinstance(value, list))


def _validate_unique_names(location: str, plural_noun: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{location}: {count} {plural_noun} are named {name!r}; names and swept values must be unique"
            )
