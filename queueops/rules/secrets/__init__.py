"""Which values are secrets, and how they are hidden."""
