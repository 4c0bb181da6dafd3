"""Tracks which supervisors and workers are registered in each app."""
