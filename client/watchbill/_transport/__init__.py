"""Finds the service, keeps channels to its replicas, and retries calls."""
