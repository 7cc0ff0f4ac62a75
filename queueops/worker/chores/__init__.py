"""Housekeeping. ``duties`` lists the chores, and ``maintenance`` runs them."""
