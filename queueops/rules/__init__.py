"""Pure decisions: no database, no processes, no clock."""
