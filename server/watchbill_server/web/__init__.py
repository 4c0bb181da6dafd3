"""Serves HTTP: the dashboard, metrics, discovery and health. Calls are admitted as in gRPC."""
