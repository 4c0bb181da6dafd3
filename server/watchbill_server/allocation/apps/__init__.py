"""Keeps each app at its templates' counts. Nothing in this package does I/O."""
