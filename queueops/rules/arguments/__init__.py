"""A job's arguments, meta and result, between Python and JSON."""
