"""The operations dashboard: one module per page, with its read queries and actions beside it."""
