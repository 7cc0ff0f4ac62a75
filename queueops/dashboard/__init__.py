"""The operations dashboard: one module per page, with the actions of its forms beside it."""
