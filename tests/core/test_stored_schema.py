"""The names in stored files do not follow Python names."""

import json

import jaxinv.replenishment.backtest
import jaxinv.spec.kinds  # these imports register every class
from jaxinv.core.registry import REGISTERED_CLASSES
from jaxinv.core.serialization import list_named_leaves, map_stored_field_names
from tests.support import REPOSITORY_ROOT

SCHEMA = json.loads((REPOSITORY_ROOT / "tests/fixtures/stored_schema.json").read_text())


def test_every_stored_identifier_and_field_name_still_exists():
    """After a rename, give `serializable` the stored name. After any other change, write a migration."""
    actual = {name: sorted(map_stored_field_names(cls)) for name, cls in REGISTERED_CLASSES.items() if name in SCHEMA}
    assert actual == SCHEMA


def test_column_names_are_stored_names():
    problem = jaxinv.make({"kind": "inventory"})[1].prepare()
    agent = REGISTERED_CLASSES["neural"]().bind_problem(problem)
    assert "learnt.coding.order_up_to" in dict(list_named_leaves(agent, "learnt"))
