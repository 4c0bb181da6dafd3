"""Submits, observes and cancels one cluster's jobs, on that cluster's leader."""
