"""Turns callers' arguments and files into messages, and messages into results."""
