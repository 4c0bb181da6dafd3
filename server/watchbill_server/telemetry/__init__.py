"""Metrics, the log's format, and the warnings of failing loops."""
