"""What the visitors of a project may see of a job: its status as JSON, and a bar that follows that."""
