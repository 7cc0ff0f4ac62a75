"""The executor processes, as their worker sees them. What runs inside one is in ``queueops.executor``."""
