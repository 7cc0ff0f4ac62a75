"""Batches and workflows."""
