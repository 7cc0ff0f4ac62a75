"""Claiming jobs, and storing what comes of them."""
