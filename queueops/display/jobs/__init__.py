"""One job in words, with its secrets masked."""
