"""Log a running sweep to experiment trackers: events become records, which a thread for each tracker writes."""
