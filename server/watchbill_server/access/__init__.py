"""Authenticates callers, with tokens, signed credentials and certificates."""
