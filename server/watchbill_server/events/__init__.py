"""Reads and trims events. Each is written in the transaction of the change that it reports."""
