"""The jobs of another library. ``rules/foreign.py`` explains the words."""
