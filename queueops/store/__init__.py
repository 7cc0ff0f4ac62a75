"""The only code that writes queue tables. A transition is one transaction: a guarded update and its event."""
