"""Starts one server process, and joins its parts."""
