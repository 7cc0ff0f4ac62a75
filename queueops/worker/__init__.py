"""The ``runworker`` process. It runs no handler itself. Start reading at ``main.py``."""
