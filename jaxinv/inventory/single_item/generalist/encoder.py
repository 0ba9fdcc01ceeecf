"""Convert the observations of one `inventory` problem to those of a single-item generalist."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import PyTree
from typing_extensions import override

from jaxinv.core import Problem, derived
from jaxinv.core.component import replace_unvalidated
from jaxinv.core.registry import serializable
from jaxinv.inventory.cycles import get_observed_phase
from jaxinv.inventory.single_item.generalist.adapter import ItemObservation, observe_item
from jaxinv.inventory.single_item.generalist.item import SingleItem
from jaxinv.inventory.single_item.generalist.profile import AGES, ItemProfile, build_profile
from jaxinv.learning.family.base import InstanceEncoder


@serializable("inventory.item_encoder")
class ItemEncoder(InstanceEncoder):
    """Presents an `inventory` problem to a network that was trained on an `ItemFamily`."""

    profiles: ItemProfile = derived()  # by phase

    @override
    def bind_instance(self, problem: Problem) -> Self:
        return replace_unvalidated(self, profiles=build_profile(SingleItem.from_problem(problem)))

    @override
    def encode_observation(self, observation: PyTree) -> ItemObservation:
        phase = get_observed_phase(observation) if len(self.profiles.levels) > 1 else 0
        profile = jax.tree.map(lambda rows: jnp.asarray(rows)[phase], self.profiles)
        stock = sum(observation.pipeline[:1], observation.stock)
        open_orders = observation.pipeline[:0:-1]
        padding = [jnp.zeros(())] * (len(AGES) - len(open_orders))
        return observe_item(profile, stock, jnp.stack([*open_orders, *padding]))
