"""Searching a spec's values: proposing trials, pruning them, and confirming the best."""
