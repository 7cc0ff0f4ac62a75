"""Counts, waits and rates over many jobs."""
