"""Reads and forgets events. They are written with the changes that they tell of."""
