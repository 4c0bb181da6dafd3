"""Runs all calls on one background event loop, and waits for them from other threads and loops."""
