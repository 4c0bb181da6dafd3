"""Prints results, tables and progress."""
