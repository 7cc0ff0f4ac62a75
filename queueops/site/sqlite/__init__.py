"""The database backend of the standalone site: SQLite, on a file that is provably its own."""
