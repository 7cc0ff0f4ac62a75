"""Masking, wording and JSON shapes, shared by every interface."""
