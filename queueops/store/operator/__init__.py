"""What a person does. ``one_job`` and ``many_jobs`` check an action, and ``orders`` carries it out."""
