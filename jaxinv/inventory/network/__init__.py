"""A tree of stocking points."""
