"""Carries out callers' requests, releases and restarts, on whichever replica was called."""
