"""The deliveries of `inventory` with random lead times or a random yield."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, PyTree

from jaxinv.core import Metrics
from jaxinv.inventory.single_item.lead_times import LeadTimes
from jaxinv.inventory.stocking_point import Observation
from jaxinv.inventory.thinning import thin_quantity


class SupplyDraw(NamedTuple):
    """The random inputs of a period with random lead times or a random yield."""

    demand: PyTree
    supply: Float[Array, "row variate"]  # uniform; the rows of the lead times, and then one for the yield


class Supply(NamedTuple):
    """The distributions of the lead times and of the yield. Either may be degenerate."""

    lead_times: LeadTimes
    yield_rate: float | None

    @property
    def variate_count(self) -> int:
        """The number of rows of `SupplyDraw.supply`, which is 0 unless supply is random."""
        return self.lead_times.variate_count + (self.yield_rate is not None)

    def sample_delivery(
        self, observation: Observation, order: Array, uniforms: Float[Array, "row variate"]
    ) -> tuple[Observation, Array, Metrics]:
        """Return the observation and the order on which the plain period runs, and any `rejected` quantity.

        The plain period then delivers the usable arrivals, and ends with the pipeline of the next observation.
        """
        lead_time_uniforms = uniforms[: self.lead_times.variate_count]
        delivery, next_pipeline = self.lead_times.sample_transition(observation.pipeline, order, lead_time_uniforms)
        usable = delivery if self.yield_rate is None else thin_quantity(delivery, self.yield_rate, uniforms[-1])
        *pipeline, last_order = usable, *next_pipeline
        quantities = {} if self.yield_rate is None else {"rejected": delivery - usable}
        return observation._replace(pipeline=tuple(pipeline)), last_order, quantities


def add_rejection_cost(metrics: Metrics, quantities: Metrics, unit_cost: float) -> Metrics:
    """Charge for rejected units, which lower the position as sales do, and whose number a policy controls."""
    if "rejected" not in quantities:
        return metrics
    rejection_cost = unit_cost * quantities["rejected"]
    costs = {name: metrics[name] + rejection_cost for name in ("cost", "controllable_cost")}
    return metrics | costs | {"rejected": quantities["rejected"]}
