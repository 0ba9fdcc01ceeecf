"""Several items that share the set-up cost of an order."""
