"""Tables and statistics of stored runs."""
