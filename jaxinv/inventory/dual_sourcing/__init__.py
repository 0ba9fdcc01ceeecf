"""An item with a regular and an expedited supplier."""
