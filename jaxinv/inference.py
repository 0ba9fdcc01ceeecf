"""The statistical conventions that racing and the analysis share."""

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE_LEVEL = 0.95

# If this count or this fraction of the runs contain an event, the sample variance is reliable.
_SUFFICIENT_EVENT_COUNT = 50
_SUFFICIENT_EVENT_FRACTION = 0.5


def is_rare(event_count: ArrayLike, run_count: int) -> np.ndarray:
    """Return whether too few of `run_count` runs contain an event for the sample variance to reflect it."""
    return np.less(event_count, min(_SUFFICIENT_EVENT_COUNT, _SUFFICIENT_EVENT_FRACTION * run_count))
