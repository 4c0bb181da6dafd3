"""Runs Caddy as one address for an app's ready members."""
