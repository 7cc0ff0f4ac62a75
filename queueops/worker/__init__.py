"""Runs jobs: a coordinator that talks to the database, and executors that run the handlers."""
