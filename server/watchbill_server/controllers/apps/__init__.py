"""Keeps each app at its counts, and rolls out changed templates."""
