"""Flow control: the gates, unique jobs and expiry."""
