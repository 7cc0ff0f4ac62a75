"""What a worker does differently on a developer's machine: ``--reload`` and ``--inline``."""
