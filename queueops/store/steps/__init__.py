"""The named calls of a handler, and the waits among them."""
