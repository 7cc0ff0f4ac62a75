"""An app with a user model that has no username."""
