"""Plug-ins for other frameworks. Each module needs its framework installed."""
