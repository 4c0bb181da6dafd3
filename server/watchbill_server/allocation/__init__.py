"""Requests, nodes and the jobs that carry them."""
