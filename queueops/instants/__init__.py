"""Lets the ORM treat a column of microseconds, an ``InstantField``, as the datetime that it stands for.

A plain filter, sort or read uses the column as it is stored, and so its indexes. Anything else converts it.
"""
