"""Parsers and small rules that the client, the runner and the server share."""
