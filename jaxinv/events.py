"""The events that a running sweep passes to its callbacks."""

from collections.abc import Callable
from typing import NamedTuple

ParameterValues = dict[str, int | float | str]  # the swept parameters of a grid point, by dotted name


class ProgressEvent(NamedTuple):
    """More runs of a phase, or more training steps, are complete.

    Attributes:
        task: The name of the round ("tune", "tune2", ...), "confirm" or "training".
        unit: "runs" or "steps".
        completed: The number of complete units, including those that were stored before a resumption.
        total: The number of planned units. For a race, it is an upper bound until the round ends.
    """

    task: str
    unit: str
    completed: int
    total: int


class ValidationEvent(NamedTuple):
    """One training has been validated. The first six fields identify it. A resumed training may repeat an event.

    Attributes:
        problem: The problem that it trains on.
        policy: The policy's name.
        stage: "tune" or "confirm".
        tuning: The index of the tuning.
        point: The index of the grid point.
        seed: The index of the training seed.
        parameters: The point's swept parameters.
        step: The number of completed training steps.
        periods: The number of periods that those steps simulated.
        cost: The mean cost per period of the validation runs. It is infinite if one failed.
    """

    problem: str
    policy: str
    stage: str
    tuning: int
    point: int
    seed: int
    parameters: ParameterValues
    step: int
    periods: int
    cost: float


class SearchEvent(NamedTuple):
    """A phase of the tune stage has ranked one policy's points on one problem, in one tuning.

    Attributes:
        problem: The problem whose runs rank the points.
        policy: The policy's name.
        tuning: The index of the tuning.
        phase: The name of the phase.
        runs: The number of runs of this search so far.
        point: The index of the best point so far.
        parameters: Its swept parameters.
        metric: The name of the objective's metric.
        value: The mean of that metric over the best point's runs so far.
    """

    problem: str
    policy: str
    tuning: int
    phase: str
    runs: int
    point: int
    parameters: ParameterValues
    metric: str
    value: float


Event = ProgressEvent | ValidationEvent | SearchEvent
Callback = Callable[[Event], object]
