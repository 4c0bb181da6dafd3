"""Nodes, requests, jobs, sets, apps and clusters: pure functions over their records."""
