"""One job, and lists of jobs."""
