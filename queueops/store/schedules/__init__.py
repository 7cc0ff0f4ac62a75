"""Schedules, and the ticks that turn them into jobs."""
