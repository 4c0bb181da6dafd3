"""Serves the ready members to stock gRPC clients, by xDS."""
