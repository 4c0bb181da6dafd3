"""Starts, signals and reaps process trees."""
