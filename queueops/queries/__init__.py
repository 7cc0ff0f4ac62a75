"""Reads. Each fact about the queue is defined here once, as a record; the interfaces only present it."""
