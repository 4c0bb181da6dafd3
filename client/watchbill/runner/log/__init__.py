"""Keeps a node's output: its end in memory, and all of it in files."""
