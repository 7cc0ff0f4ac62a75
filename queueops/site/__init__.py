"""The standalone project: a dashboard, an admin and a worker for people who have no Django project."""
