"""Serves gRPC: authorizes, validates and translates calls. services.py lists every RPC."""
