"""Batches, their members, and the jobs that wait for them."""
