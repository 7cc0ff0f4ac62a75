"""An attempt from its claim to its ending. Start reading at ``cycle.py``."""
