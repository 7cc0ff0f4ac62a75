"""Care of the database as a whole: pruning, rollups, alerts and backups."""
