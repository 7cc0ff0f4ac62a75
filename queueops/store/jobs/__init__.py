"""A job outside its attempts: enqueuing it, its moves while it waits, and deleting it."""
