"""The table search, on both back ends, against NumPy."""

import jax
import numpy as np
import pytest

from jaxinv.kernel.table_search import search_table
from tests.kernel.differential import run_kernel, run_xla


@pytest.mark.parametrize("length", [16, 32, 64, 512])
def test_search_matches_numpy_around_every_entry(length):
    tables = np.sort(np.random.default_rng(length).integers(2**32, size=(2, length), dtype="uint32"))
    tables[1, length // 2 :] = tables[0, -1] = 2**32 - 1
    tables[1, 3:6] = tables[1, 3]
    values = np.stack([tables[0] - 1, tables[0], tables[0] + 1, tables[1]] * 5, 1)  # a run for each entry

    def search_tables(tables, values):
        return jax.vmap(search_table, (0, None))(tables, values)

    expected = np.stack([np.searchsorted(table, values) for table in tables], 1)
    np.testing.assert_array_equal(run_kernel(search_tables, tables, values), expected)
    np.testing.assert_array_equal(run_xla(search_tables, tables, values), expected)
