"""How attempts end, and what follows from that. Start reading at ``endings.py``."""
